"""Finds what is wrong: with this machine, in the cloud, on hosts, or in a log."""
