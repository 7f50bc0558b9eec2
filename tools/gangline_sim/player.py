"""Plays a scenario on the real services, until nothing new can happen."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from gangline_kube.cluster import ClusterError
from gangline_kube.resources import NODES
from gangline_ledger.deadlines import deadlines
from gangline_ledger.ledger import Ledger
from gangline_log.log import Log
from gangline_schemas import keys
from gangline_schemas.documents import InvalidDocument
from gangline_schemas.durations import format_duration
from gangline_schemas.facts import GangEnded, GangReleased
from gangline_schemas.journal import Step
from gangline_sim.manifests import check
from gangline_sim.objects import address, deliverable, merged, resource_of
from gangline_sim.scenario import Action, Scenario
from gangline_sim.world import Timed, World

Ending = Literal["Finished", "AtRest", "Retrying", "Until"]

# How often a gang with no retry limit is evicted, while nothing arrives or ends, before we stop.
RETRIES_SHOWN = 5
_MAX_RETRIES = 1000
# Longer than a stop can lag behind its deadline.
_QUIET_S = 120
_DAY_S = 86_400


@dataclass(frozen=True, slots=True)
class Played:
    """The outcome of a scenario."""

    facts: list[Timed]
    ledger: Ledger
    # The whole history, for any reader of a log. It outlives the simulation's event loop.
    log: Log
    ending: Ending
    ended_ms: int


async def play(scenario: Scenario, until_ms: int | None = None) -> Played:
    async with World(views=False) as world:
        for action in scenario.actions:
            if until_ms is not None and action.at_ms > until_ms:
                break
            if action.at_ms > world.elapsed_ms:
                await world.advance(action.at_ms - world.elapsed_ms)
            await _perform(world, action)
            await world.advance(0)
        if until_ms is None:
            ending = await _Watch(world).ending()
            until_ms = max(scenario.actions[-1].at_ms, world.facts[-1].at_ms)
        else:
            ending = "Until"
            await world.advance(until_ms - world.elapsed_ms)
        return Played(world.facts, world.admission.ledger, world.log, ending, until_ms)


async def _perform(world: World, action: Action) -> None:
    manifest, document = action.manifest, action.document
    try:
        if action.verb == "apply":
            await world.apply([manifest])
            return
        manifest = deliverable(manifest)
        resource = resource_of(manifest)
        namespace, name = address(resource, manifest)
        if action.verb == "delete":
            await world.cluster.delete(resource, namespace, name)
            return
        check(document, merged(world.store.get(resource, namespace, name), manifest))
        await world.cluster.patch(resource, namespace, name, manifest)
        if resource == NODES:
            await world.cluster.patch(resource, namespace, name, manifest, status=True)
    except ClusterError as error:
        problem = f"cannot {action.verb} this at {format_duration(action.at_ms)}: {error}"
        raise InvalidDocument(document.source, document.line_of(), problem) from None


class _Watch:
    """Tells when a simulation whose last action is done has nothing new to show."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._stepped = asyncio.Event()
        self._evictions: Counter[str] = Counter()
        world.listeners.append(self._count)

    async def ending(self) -> Ending:
        patience_s = _QUIET_S
        while self._world.admission.ledger.gangs:
            self._stepped.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stepped.wait(), patience_s)
            await self._world.advance(0)
            quiet = not self._stepped.is_set()
            if quiet and next(self._busy(), None) is None:
                return "AtRest"
            if self._evictions and self._only_retrying():
                return "Retrying"
            patience_s = min(patience_s * 2, _DAY_S) if quiet else _QUIET_S
        return "Finished"

    def _count(self, step: Step) -> None:
        self._stepped.set()
        for fact in step.facts:
            if isinstance(fact, GangReleased) and fact.evicted:
                self._evictions[fact.gang] += 1
            elif isinstance(fact, GangEnded) and fact.outcome in ("Succeeded", "Failed"):
                self._evictions.clear()

    def _busy(self) -> Iterator[str]:
        """The gangs to which something will yet happen, and "" for a pod of no gang."""
        world, now_ms = self._world, self._world.clock.now_ms()
        ledger = world.admission.ledger
        assert world.job_controller
        for pod in world.kubelet.timed_pods():
            yield pod["metadata"].get("labels", {}).get(keys.GANG, "")
        yield from world.job_controller.timed_jobs()
        for uid, gang in ledger.gangs.items():
            if any(at_ms > now_ms for at_ms in deadlines(gang, ledger.policies).values()):
                yield uid

    def _only_retrying(self) -> bool:
        limit = self._world.admission.ledger.policies.settings.readiness.backoff_limit
        enough = RETRIES_SHOWN if limit is None else _MAX_RETRIES
        retried = (self._evictions[uid] >= enough for uid in self._busy())
        return next(retried, False) and all(retried)
