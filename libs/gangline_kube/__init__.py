"""Kubernetes: list, watch and patch, and the workload kinds."""
