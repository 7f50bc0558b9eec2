"""Wakes a memory log's readers when a topic that they follow has changed."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gangline_schemas.topics import Topic


class Wakeups:
    """The readers that wait on each topic."""

    def __init__(self) -> None:
        self._events: dict[Topic, list[asyncio.Event]] = {topic: [] for topic in Topic}

    @contextmanager
    def subscribe(self, topics: Iterable[Topic]) -> Iterator[asyncio.Event]:
        """An event that starts set, since records may be there already."""
        changed = asyncio.Event()
        changed.set()
        lists = [self._events[topic] for topic in topics]
        for events in lists:
            events.append(changed)
        try:
            yield changed
        finally:
            for events in lists:
                events.remove(changed)

    def wake(self, topic: Topic) -> None:
        for changed in self._events[topic]:
            changed.set()
