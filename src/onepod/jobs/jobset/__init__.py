"""The backend for pods on Kubernetes: each job is a JobSet, and the cluster supervises it."""
