"""Makes Kubernetes match the ledger: starts, stops and pins."""
