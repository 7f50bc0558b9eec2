"""The records, API objects and configuration that every part of Gangline shares."""
