"""What a pod's deletion needs of its hosts, and the means for it to delete itself."""
