"""One source's records: whole listings, and between them only what changed."""

from collections.abc import AsyncIterator, Callable
from typing import Protocol

import structlog

from gangline_kube import watching
from gangline_kube.cluster import Change, Object, Page
from gangline_kube.objects import UNREADABLE, describe, version_of
from gangline_schemas.inputs import Gone, Listed, Passed, PodHealth, Seen
from gangline_schemas.topics import MAX_RECORD_BYTES
from gangline_watcher.outbox import Outbox

logger = structlog.get_logger()

PASS_EVERY = 1_000
Event = Page | watching.Listed | watching.Absent | Change


class Feed:
    """It remembers only a digest of each live object's last record."""

    def __init__(self, source: str, outbox: Outbox, session: int, base: int = 0) -> None:
        """`base` is added to every version, so that they go on rising after a restore of etcd."""
        self.source, self._base = source, base
        self.listed = False
        self._outbox, self._session = outbox, session
        self.version = 0
        self._digests: dict[str, int] = {}
        self._deletions = 0

    def begin_listing(self) -> None:
        """What a listing leaves out counts as deleted, so it must repeat what did not change."""
        self._digests = {}

    async def end_listing(self, version: int, at_ms: int | None = None) -> None:
        self.version = max(self.version, version)
        session, version = self._base + self._session, self._base + version
        marker = Listed(source=self.source, session=session, version=version, at_ms=at_ms)
        await self._outbox.put(marker.encode())
        self.listed = True

    async def list_nothing(self) -> None:
        """For a source that is not served or is off, and so has no version of its own."""
        self.begin_listing()
        await self.end_listing(max(self._session, self.version + 1))

    async def send(self, record: Seen) -> None:
        """Raises ValueError if the record is too large for the log."""
        value = record.encode()
        if len(value) > MAX_RECORD_BYTES:
            raise ValueError(f"it takes {len(value):,} bytes; the limit is {MAX_RECORD_BYTES:,}")
        digest = hash(value.replace(b'"version":%d,' % record.version, b"", 1))
        if self._digests.get(record.uid) != digest:
            self._digests[record.uid] = digest
            self.version = max(self.version, record.version)
            raised = self._base and record.evolve(version=self._base + record.version).encode()
            await self._outbox.put(raised or value)

    async def drop(
        self, uid: str, version: int, at_ms: int | None = None, health: PodHealth | None = None
    ) -> None:
        if self._digests.pop(uid, None) is None:
            return
        await self.send_gone(uid, version, at_ms, health)
        self._deletions += 1
        if self._deletions % PASS_EVERY == 0:
            await self.send_passed(version)

    async def send_passed(self, version: int, at_ms: int | None = None) -> None:
        # One change can make two records, so this version itself may not be over yet.
        passed = Passed(source=self.source, version=self._base + version - 1, at_ms=at_ms)
        await self._outbox.put(passed.encode())

    async def send_gone(
        self, uid: str, version: int, at_ms: int | None, health: PodHealth | None = None
    ) -> None:
        self.version = max(self.version, version)
        gone = Gone(
            source=self.source, uid=uid, version=self._base + version, at_ms=at_ms, health=health
        )
        await self._outbox.put(gone.encode())


class Relay(Protocol):
    """Turns the objects of one watch into the records of one feed."""

    def begin_listing(self) -> None: ...

    async def listed(self, obj: Object, version: int) -> None:
        await self.changed(obj, deleted=False)

    async def end_listing(self, version: int | None) -> None:
        """None means that the resource is not served."""
        return

    async def changed(self, obj: Object, deleted: bool) -> None: ...


async def relay(events: AsyncIterator[Event], *relays: Relay) -> None:
    listing: int | None = None
    async for event in events:
        for target in relays:
            if isinstance(event, Change):
                if event.type != "BOOKMARK":
                    await target.changed(event.object, event.type == "DELETED")
            elif isinstance(event, Page):
                if event.version != listing:
                    target.begin_listing()
                for obj in event.items:
                    await target.listed(obj, event.version)
            elif isinstance(event, watching.Listed):
                await target.end_listing(event.version)
            else:
                target.begin_listing()
                await target.end_listing(None)
        listing = event.version if isinstance(event, Page) else None


class OneToOne:
    """The relay for objects that each make at most one record."""

    def __init__(
        self,
        feed: Feed,
        project: Callable[[Object], Seen | None],
        *,
        key: Callable[[Object], str] = lambda obj: obj["metadata"]["uid"],
        set_aside: Callable[[Object, str], Seen] | None = None,
    ) -> None:
        self._feed, self._project, self._key, self._set_aside = feed, project, key, set_aside

    def begin_listing(self) -> None:
        self._feed.begin_listing()

    async def listed(self, obj: Object, version: int) -> None:
        metadata = obj["metadata"] | {"resourceVersion": str(version)}
        await self._see(obj | {"metadata": metadata}, listing=True)

    async def end_listing(self, version: int | None) -> None:
        await (self._feed.list_nothing() if version is None else self._feed.end_listing(version))

    async def changed(self, obj: Object, deleted: bool) -> None:
        if deleted:
            await self._feed.drop(self._key(obj), version_of(obj), self.ended_ms(obj))
        else:
            await self._see(obj, listing=False)

    def ended_ms(self, obj: Object) -> int | None:
        """When an object ended that the watch has just shown to be gone."""
        return None

    async def _send(self, record: Seen) -> None:
        await self._feed.send(record)

    async def _see(self, obj: Object, *, listing: bool) -> None:
        try:
            record = self._project(obj)
            if record is None:
                await self._feed.drop(self._key(obj), version_of(obj), self.ended_ms(obj))
            elif not isinstance(record, Gone):
                await self._send(record)
            elif not listing:
                await self._feed.drop(record.uid, record.version, self.ended_ms(obj), record.health)
            elif record.at_ms is not None:
                # It may have ended while we were away, and usage is billed to that time.
                await self._feed.send_gone(record.uid, record.version, record.at_ms, record.health)
        except UNREADABLE as error:
            problem, name = describe(error), obj["metadata"].get("name")
            logger.warning("set aside", source=self._feed.source, name=name, problem=problem)
            if self._set_aside is not None:
                await self._feed.send(self._set_aside(obj, problem))
