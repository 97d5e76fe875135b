"""Lets `python -m elsewhere` run the command."""

from elsewhere.cli import main

if __name__ == "__main__":
    main()
