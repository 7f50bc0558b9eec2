"""Admission: decides, journals, and makes Kubernetes match the ledger."""
