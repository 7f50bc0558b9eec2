"""The pure fold of the journal: every gang's state and charges."""
