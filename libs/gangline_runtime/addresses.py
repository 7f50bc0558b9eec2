"""Where a server listens."""

import re
from typing import NamedTuple

from gangline_schemas.errors import GanglineError

LOOPBACK = "127.0.0.1"
_FORM = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):(\d{1,5})", re.ASCII)


class Address(NamedTuple):
    """A host and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str, flag: str) -> Address:
    """An omitted host is loopback."""
    match = _FORM.fullmatch(text.strip())
    if not match or int(match[3]) >= 2**16:
        raise GanglineError(f"{flag} must be HOST:PORT, such as {LOOPBACK}:8080, not {text!r}.")
    return Address(match[1] or match[2] or LOOPBACK, int(match[3]))
