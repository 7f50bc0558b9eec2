"""Opens the log that a URL names."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from platformdirs import user_state_path

from gangline_log.log import Log
from gangline_log.urls import parse_log_url


def default_log_url() -> str:
    return f"sqlite:///{user_state_path('gangline') / 'log.db'}"


def open_log(url: str, *, create: bool = False) -> AbstractAsyncContextManager[Log]:
    """With `create`, make the file or topics that are missing; without it, they are an error."""
    place = parse_log_url(url)
    if isinstance(place, Path):
        from gangline_log.sqlite import open_sqlite

        return open_sqlite(place, create=create)

    from gangline_log.kafka import open_kafka

    return open_kafka(place, create=create)
