"""The real services on a simulated cluster, log and clock."""
