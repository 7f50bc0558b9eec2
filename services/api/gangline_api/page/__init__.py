"""The web page: static files that ask the same questions as the reading commands."""
