"""Putting Gangline's objects into a cluster, taking over from Kueue, and leaving again."""
