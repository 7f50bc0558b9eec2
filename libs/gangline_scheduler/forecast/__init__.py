"""The real scheduler, run forward on a copy of the state. No decision depends on it."""
