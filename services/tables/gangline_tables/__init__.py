"""Admission's read side: audit records, quota use, usage and trends, folded from the journal."""
