"""The kinds of workload, in one registry, and the hold that is generated from it."""
