"""The reference lab's fio sweep, run on a mounted share. The server imports nothing from here."""
