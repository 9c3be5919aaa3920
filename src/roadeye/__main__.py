"""`python -m roadeye`."""

from roadeye.cli import main

if __name__ == "__main__":
    main()
