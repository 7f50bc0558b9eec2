"""Passwords and tokens for Kafka, fetched at each use so that they can be renewed."""

import asyncio
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from aiokafka.abc import AbstractTokenProvider

from gangline_schemas.errors import GanglineError

_COMMAND_S = 30


@dataclass(frozen=True)
class Secret:
    """A value, or a file that is read at each use."""

    variable: str
    source: str | Path = field(repr=False)

    def reveal(self) -> str:
        if isinstance(self.source, str):
            return self.source
        # The path is left out of messages, since it is where a secret is put by mistake.
        try:
            if value := self.source.read_text(encoding="utf-8-sig").strip():
                return value
            cause: str | None = "it is empty"
        except OSError as error:
            cause = error.strerror
        except UnicodeError:
            cause = "it is not UTF-8 text"
        raise GanglineError(f"Cannot read the file that {self.variable}_FILE names: {cause}.")


@dataclass(frozen=True)
class TokenCommand:
    """A program that prints a fresh token."""

    words: tuple[str, ...] = field(repr=False)

    def reveal(self) -> str:
        try:
            return subprocess.check_output(self.words, text=True, timeout=_COMMAND_S)
        except (OSError, subprocess.SubprocessError) as error:
            cause = f"{self.words[0]} failed ({type(error).__name__})"
            raise GanglineError(f"GANGLINE_KAFKA_TOKEN_COMMAND gave no token: {cause}.") from None


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Gives aiokafka the current OAuth token, and the SASL extensions."""

    def __init__(self, token: Secret | TokenCommand, extensions: dict[str, str]) -> None:
        self._token, self._extensions = token, extensions

    async def token(self) -> str:
        try:
            return (await asyncio.to_thread(self._token.reveal)).strip()
        except GanglineError as error:
            # To aiokafka this is one failed connection; any other error would end its tasks.
            raise OSError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions
