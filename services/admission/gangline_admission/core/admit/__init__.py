"""Who starts next, on what, and at whose expense."""
