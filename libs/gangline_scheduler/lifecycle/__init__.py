"""What each gang's own observations and deadlines mean for it."""
