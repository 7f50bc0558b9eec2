"""Admission's read side: audit records, quota use and usage, folded from the journal."""
