"""Sees a job through from outside the pod: gets a pod, replaces it, and deletes it at the end."""
