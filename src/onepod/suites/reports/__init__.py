"""Results as files. Whatever a host or a suite wrote stays text in each of them."""
