"""A Ray cluster on a pod. It is an ordinary job, and this machine needs no Ray."""
