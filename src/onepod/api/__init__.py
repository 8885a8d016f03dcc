"""The Python API. The command line calls the same code."""
