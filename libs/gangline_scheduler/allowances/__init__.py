"""The limits that hold for a time: budgets, and boosts of quota."""
