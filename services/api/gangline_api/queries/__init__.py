"""The functions that answer each question from a log."""
