"""What runs on hosts, and the wire format. Standard library only, Python 3.8 and later."""
