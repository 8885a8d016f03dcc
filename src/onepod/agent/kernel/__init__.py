"""The pod's kernel on one host. It runs as a job, in the project's Python, with IPython."""
