"""A pod: its lifecycle, set-up, files and jobs. The Python API."""
