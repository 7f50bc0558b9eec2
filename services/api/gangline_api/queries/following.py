"""A log that a server follows for as long as it runs, even if it is deleted and made again."""

import asyncio
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Self

from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_api.questions import A, Question
from gangline_log.connect import open_log
from gangline_log.urls import parse_log_url


class FollowedLog:
    """Answers from whichever log the URL names now. Use it with `async with`."""

    def __init__(self, url: str) -> None:
        self._url, self._place = url, parse_log_url(url)
        self._opened, self._lock = AsyncExitStack(), asyncio.Lock()
        self._source: Source | None = None
        self._file: tuple[int, int] | None = None

    async def __aenter__(self) -> Self:
        await self._current()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._opened.aclose()

    async def ask(self, question: Question[A]) -> A:
        return await ask(await self._current(), question)

    async def _current(self) -> Source:
        """A deleted file stays readable while it is open, so its path is looked at each time."""
        async with self._lock:
            file = self._identity()
            if self._source is None or file != self._file:
                self._source = None
                await self._opened.aclose()
                log = await self._opened.enter_async_context(open_log(self._url))
                self._source, self._file = await self._opened.enter_async_context(Source(log)), file
            return self._source

    def _identity(self) -> tuple[int, int] | None:
        if isinstance(self._place, Path):
            with suppress(OSError):
                found = self._place.stat()
                return found.st_dev, found.st_ino
        return None
