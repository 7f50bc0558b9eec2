"""Kubernetes objects as people write them: their models, rules, CRDs and meaning."""
