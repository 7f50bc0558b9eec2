"""Choosing victims. `queue_policy` has Kueue's rules, and `victims` the search."""
