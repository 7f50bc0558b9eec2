"""The configuration in force: from a file, else from the ConfigMap, else the defaults."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from gangline_kube.cluster import Change, Cluster, Object, Page
from gangline_kube.objects import version_of
from gangline_kube.resources import CONFIG_MAPS
from gangline_kube.watching import Listed, follow
from gangline_schemas.api.configuration import parse_configuration
from gangline_schemas.errors import GanglineError
from gangline_schemas.inputs import Edit, PolicySeen
from gangline_schemas.keys import CONFIG_KEY, CONFIG_MAP, SYSTEM_NAMESPACE
from gangline_schemas.policy import Settings
from gangline_watcher.feed import Feed
from gangline_watcher.policy import edit_of

logger = structlog.get_logger()

SOURCE = "Configuration"
POLL_S = 1.0
_UID = "gangline"
_MAP_NAME = f"ConfigMap {SYSTEM_NAMESPACE}/{CONFIG_MAP}"
_MAX_PROBLEM = 2_000


class Configuration:
    """There is always exactly one record, and a bad document makes one with only a problem."""

    def __init__(self, feed: Feed, observe: bool, tell: Callable[[Settings | None], None]) -> None:
        self._feed, self._observe, self._tell = feed, observe, tell
        self._ever_good = False
        self._edit: Edit | None = None

    async def follow_file(self, path: Path, session: int) -> None:
        last = _read(path)
        await self._list(_parse(last, str(path)), session)
        candidate = last
        while True:
            await asyncio.sleep(POLL_S)
            previous, candidate = candidate, _read(path)
            # A file caught halfway through being saved can be valid, so it must read twice alike.
            if candidate == previous != last:
                last = candidate
                await self._send(_parse(last, str(path)), session)

    async def follow_config_map(self, cluster: Cluster, session: int) -> None:
        found: Object | None = None
        by_name = f"metadata.name={CONFIG_MAP}"
        async for event in follow(cluster, CONFIG_MAPS, SYSTEM_NAMESPACE, fields=by_name):
            if isinstance(event, Page):
                found = next(iter(event.items), None)
            elif not isinstance(event, Change):
                version = event.version if isinstance(event, Listed) else session
                self._edit = edit_of(found) if found else None
                await self._list(_from_config_map(found), version)
            elif event.type != "BOOKMARK":
                found = None if event.type == "DELETED" else event.object
                self._edit = edit_of(found) if found else None
                await self._send(_from_config_map(found), version_of(event.object))

    async def _list(self, outcome: Settings | str, version: int) -> None:
        self._feed.begin_listing()
        await self._send(outcome, version)
        await self._feed.end_listing(version)

    async def _send(self, outcome: Settings | str, version: int) -> None:
        if isinstance(outcome, Settings):
            settings = outcome.model_copy(update={"observe": True}) if self._observe else outcome
            record = PolicySeen(
                source=SOURCE, uid=_UID, version=version, policy=settings, edit=self._edit
            )
            try:
                await self._feed.send(record)
            except ValueError as error:
                await self._send(f"{outcome.source}: {error}", version)
                return
            self._ever_good = True
            self._tell(settings)
            return
        logger.warning("bad configuration, keeping the last good one", problem=outcome)
        if self._observe and not self._ever_good:
            await self._send(Settings(), version)  # An observer must never fall back to deciding.
        problem = outcome[:_MAX_PROBLEM]
        await self._feed.send(PolicySeen(source=SOURCE, uid=_UID, version=version, problem=problem))
        self._tell(None)


def _read(path: Path) -> bytes | str:
    """The content, or why there is none."""
    try:
        return path.read_bytes()
    except OSError as error:
        return f"Cannot read {path}: {error.strerror}."


def _parse(content: bytes | str, source: str) -> Settings | str:
    try:
        return content if isinstance(content, str) else parse_configuration(content, source)
    except GanglineError as error:
        return str(error)


def _from_config_map(config_map: Object | None) -> Settings | str:
    if config_map is None:
        return Settings()
    if (text := (config_map.get("data") or {}).get(CONFIG_KEY)) is None:
        return f"{_MAP_NAME} has no key {CONFIG_KEY}; put the Configuration under that key."
    return _parse(text.encode(), _MAP_NAME)
