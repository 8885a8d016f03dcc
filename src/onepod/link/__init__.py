"""The connection to a pod, and the client end of the protocol."""
