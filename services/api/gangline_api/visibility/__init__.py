"""Kueue's pending-workloads API, served behind the Kubernetes API server."""
