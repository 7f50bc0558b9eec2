"""The log and its back ends."""
