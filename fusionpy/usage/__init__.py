"""What users, clients and exports have used, kept over restarts."""
