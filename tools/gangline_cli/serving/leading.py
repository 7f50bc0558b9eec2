"""Naming a leader."""

import secrets
import socket


def identity() -> str:
    """Names the machine for people, and is never the same twice."""
    return f"{socket.gethostname()}_{secrets.token_hex(8)}"
