"""The pod's kernel: one Python on each host, which keeps its state between cells."""
