"""Audit records, quota use and usage, folded from the journal."""
