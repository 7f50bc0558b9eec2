"""The log as the services see it: a few topics, each one ordered list of records."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from gangline_schemas.errors import GanglineError
from gangline_schemas.topics import Topic


class Record(NamedTuple):
    """One record of a topic."""

    topic: Topic
    offset: int
    value: bytes


class Bounds(NamedTuple):
    """A topic's first offset, and the one after its last."""

    first: int
    end: int  # The offset that the next record will get.


class LogUnavailable(GanglineError):
    """The log cannot be reached or written. An append that raised this may have landed."""


class LogGap(GanglineError):
    """A position is outside what the topic holds: it was trimmed, or the topic was replaced."""


class RecordTooLarge(GanglineError):
    """A value is over `MAX_RECORD_BYTES`. Nothing of that append was written."""


class Reader(Protocol):
    """Follows some topics from given offsets."""

    async def read(self) -> list[Record]:
        """Wait for records, then return a bounded batch, in order within each topic.

        Cancelling a read loses nothing.
        """


class Log(Protocol):
    """What the services need from a log, whichever store holds it."""

    # Whether the tables service reads its journal, so that trimming must wait for that.
    has_tables: bool

    async def append(self, topic: Topic, values: Sequence[bytes]) -> None:
        """Add records in order. Journal records are durable, with all before them, on return."""

    async def bounds(self, topic: Topic) -> Bounds: ...

    def follow(self, positions: Mapping[Topic, int]) -> AbstractAsyncContextManager[Reader]:
        """Read these topics, each from its offset onwards."""

    async def trim(self, topic: Topic, before: int) -> None:
        """Drop the records below an offset. Later ones keep their offsets."""
