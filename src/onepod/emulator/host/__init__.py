"""One emulated VM: its files, environment, servers and processes."""
