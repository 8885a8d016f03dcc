"""Small programs that take the place of real ones. Standard library only, run by path."""
