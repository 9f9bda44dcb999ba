"""`python -m fusionpy` is the `fusionpy` command."""

from fusionpy.cli import main

if __name__ == "__main__":
    main()
