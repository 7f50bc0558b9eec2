"""Which gangs may wait in which queue, and in what order."""
