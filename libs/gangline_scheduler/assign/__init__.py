"""Flavor assignment: the best that one waiting gang can be given."""
