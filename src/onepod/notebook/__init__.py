"""IPython's prompt and Jupyter in front of the pod's kernel. They need the extra `notebook`."""
