"""The scheduling cycle: who is asked next, and what is decided. Start at `cycle`."""
