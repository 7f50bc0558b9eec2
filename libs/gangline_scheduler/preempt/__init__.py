"""Choosing preemption targets. `queue_policy` has Kueue's rules, and `victims` the search."""
