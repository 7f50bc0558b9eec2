"""Writes the status of queues, cohorts and pools, in rounds that are a second apart."""

import asyncio
from collections.abc import Iterable, Iterator
from functools import partial

from gangline_admission.committed import CommittedState
from gangline_admission.views.mirror import Mirror, identity, key_of, only
from gangline_admission.views.pace import REFUSED_RETRY_S, Pace, now_s, report
from gangline_admission.views.queue_status import PolicyKey, Tallies, status_of
from gangline_kube.cluster import Cluster, ClusterError, Object, Refused
from gangline_kube.objects import write
from gangline_kube.resources import (
    ADMISSION_CHECKS,
    BUDGETS,
    CLUSTER_QUEUES,
    COHORTS,
    LOCAL_QUEUES,
    MACHINE_POOLS,
    QUOTA_BOOSTS,
)
from gangline_ledger.gang import Gang
from gangline_runtime.clock import Clock
from gangline_runtime.tasks import run_together
from gangline_scheduler import STRUCTURAL
from gangline_schemas.policy import Pool

_BETWEEN_ROUNDS_S = 1.0
_LANES = 4

# An object as it is, and the status that it should have.
_Update = tuple[PolicyKey, Object, Object]


class Queues:
    """Keeps the status of queues, cohorts and pools up to date."""

    def __init__(
        self, cluster: Cluster, clock: Clock, committed: CommittedState, pace: Pace
    ) -> None:
        self._cluster, self._clock, self._committed, self._pace = cluster, clock, committed, pace
        self._mirrors = {
            resource.kind: Mirror(cluster, resource, _trimmed, partial(self._seen, resource.kind))
            for resource in (
                CLUSTER_QUEUES,
                LOCAL_QUEUES,
                COHORTS,
                MACHINE_POOLS,
                ADMISSION_CHECKS,
                BUDGETS,
                QUOTA_BOOSTS,
            )
        }
        self._tallies = Tallies()
        for gang in committed.gangs.values():
            self._tallies.count(gang, 1)
        self._stale: dict[PolicyKey, None] = {}
        self._stale_kinds: set[str] = set()
        self._wanted = asyncio.Event()
        self._next_round: asyncio.Future[list[_Update]] | None = None

    def follow(self, old: Gang | None, new: Gang | None) -> None:
        for gang, sign in ((old, -1), (new, 1)):
            if gang:
                self._check(self._tallies.count(gang, sign))
        self.check_pools()

    def check_policy(self, kind: str, name: str) -> None:
        if kind in STRUCTURAL or kind == QUOTA_BOOSTS.kind:
            self.check_all()
        elif kind in self._mirrors:
            self._check([(kind, name)])

    def check_pools(self) -> None:
        if any(self._committed.reports.policies.all(Pool)):
            self._stale_kinds.add(MACHINE_POOLS.kind)
            self._wanted.set()

    def check_all(self) -> None:
        self._stale_kinds.update(self._mirrors)
        self._wanted.set()

    def between_steps(self) -> None:
        """Reports can be read only now, and a busy scheduler leaves no other gap."""
        if self._next_round and not self._next_round.done():
            self._next_round.set_result(list(self._updates()))

    async def run(self) -> None:
        await run_together(self._rounds(), *(mirror.run() for mirror in self._mirrors.values()))

    def _seen(self, kind: str, obj: Object) -> None:
        self._check([(kind, _name(*key_of(obj)))])

    def _check(self, keys: Iterable[PolicyKey]) -> None:
        self._stale.update(dict.fromkeys(keys))
        self._wanted.set()

    async def _rounds(self) -> None:
        while True:
            await self._wanted.wait()
            await self._pace.turn(now_s())
            self._next_round = asyncio.get_running_loop().create_future()
            if not self._committed.in_flight:
                self.between_steps()
            if updates := await self._next_round:
                todo = iter(updates)
                await asyncio.gather(*(self._write_each(todo) for _ in range(_LANES)))
                await asyncio.sleep(_BETWEEN_ROUNDS_S)

    def _updates(self) -> Iterator[_Update]:
        reports, now_ms = self._committed.reports, self._clock.now_ms()
        for key in self._take_stale():
            namespace, _, name = key[1].rpartition("/")
            if not self._pace.silent and (live := self._mirrors[key[0]].get((namespace, name))):
                previous = live.get("status") or {}
                status = status_of(key, reports, self._tallies, previous, now_ms)
                if status and status != previous:
                    yield key, live, status

    def _take_stale(self) -> dict[PolicyKey, None]:
        stale, self._stale = self._stale, {}
        for name in [name for kind, name in stale if kind == CLUSTER_QUEUES.kind]:
            if queue := self._committed.reports.queue(name):
                stale.update(dict.fromkeys((COHORTS.kind, cohort) for cohort in queue.cohorts))
        for kind in sorted(self._stale_kinds):
            stale.update(dict.fromkeys((kind, _name(*key)) for key in self._mirrors[kind]))
        self._stale_kinds.clear()
        self._wanted.clear()
        return stale

    async def _write_each(self, todo: Iterator[_Update]) -> None:
        for key, live, status in todo:
            mirror, draft = self._mirrors[key[0]], live | {"status": status}
            try:
                mirror.wrote(await write(self._cluster, mirror.resource, live, draft, status=True))
            except ClusterError as error:
                report(" ".join(key), error)
                wait_s = REFUSED_RETRY_S if isinstance(error, Refused) else 0
                asyncio.get_running_loop().call_later(wait_s, self._check, [key])


def _trimmed(obj: Object) -> Object:
    return {"metadata": identity(obj), **only(obj, "status")}


def _name(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name
