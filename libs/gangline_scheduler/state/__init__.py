"""What the scheduler knows, and the one way in which it changes."""
