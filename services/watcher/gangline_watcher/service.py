"""The watcher: everything that admission needs to know about the cluster, written to the log."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from pathlib import Path

import structlog

from gangline_kube.cluster import Cluster, ClusterError, Refused, Resource
from gangline_kube.lookup import find_all
from gangline_kube.resources import (
    DEVICE_TAINT_RULES,
    LOCAL_QUEUES,
    NAMESPACES,
    NODES,
    PODS,
    REPLICA_SETS,
    WORKLOADS,
)
from gangline_kube.watching import follow
from gangline_log.log import Log, LogUnavailable
from gangline_runtime.clock import Clock, SystemClock
from gangline_runtime.retrying import persist
from gangline_runtime.tasks import run_together
from gangline_schemas import keys
from gangline_schemas.declarations import Declaration
from gangline_schemas.inputs import Watching
from gangline_schemas.kinds import POD, POD_CARRIERS, KindInfo
from gangline_schemas.policy import Settings
from gangline_schemas.topics import Topic
from gangline_watcher import (
    configuration,
    devices,
    nodes,
    other_controller,
    pod_gangs,
    policy,
    restores,
    workload_objects,
    workloads,
)
from gangline_watcher.dry_runs import Ask, DryRuns
from gangline_watcher.feed import Feed, OneToOne, Relay, relay
from gangline_watcher.outbox import Outbox
from gangline_watcher.pod_relay import PodRelay
from gangline_watcher.ray_clusters import RayOwners
from gangline_watcher.scale_ups import follow_scale_ups
from gangline_watcher.stranded import StrandedPods
from gangline_watcher.train_jobs import TrainJobs
from gangline_watcher.unqueued import unqueued_carrier
from gangline_workloads import pods
from gangline_workloads.kinds import KINDS, Kind, declared_kind, pod_gang
from gangline_workloads.kinds.kind import resource_of
from gangline_workloads.kinds.ray import RayJob
from gangline_workloads.kinds.ray_service import RayService
from gangline_workloads.kinds.trainjob import TrainJob

logger = structlog.get_logger()

_LOOK_FOR_RESTORE_S = 10
_LOOK_FOR_UPGRADE_S = 20
_ANSWERS_FOR_UPGRADE = 3
_ASK_AGAIN_S = 5
_WORKLOAD_KINDS = [kind for kind in KINDS.values() if kind.resource not in (PODS, WORKLOADS)]
_TOPICS = {
    configuration.SOURCE: Topic.POLICY,
    other_controller.SOURCE: Topic.POLICY,
    **{resource.kind: Topic.POLICY for resource in policy.RESOURCES},
    nodes.SOURCE: Topic.NODES,
    **{resource.kind: Topic.NODES for resource in devices.PROJECTIONS},
    **dict.fromkeys(map(devices.taint_rule_source, DEVICE_TAINT_RULES), Topic.NODES),
    pods.SOURCE: Topic.PODS,
    **{kind.name: Topic.JOBS for kind in _WORKLOAD_KINDS},
    pod_gang.SOURCE: Topic.JOBS,
    **{kind.kind: Topic.JOBS for kind in POD_CARRIERS},
    **dict.fromkeys(workload_objects.SOURCES, Topic.JOBS),
}


class Watcher:
    """Lists and watches every kind that admission reads, and relays each change."""

    def __init__(
        self,
        log: Log,
        cluster: Cluster,
        *,
        config_file: Path | None = None,
        observe: bool = False,
        clock: Clock | None = None,
        polls: bool = True,
        dry_run: Ask | None = None,
        minor_version: Callable[[], Awaitable[int]] | None = None,
    ) -> None:
        self._log, self._cluster = log, cluster
        self._config_file, self._observe = config_file, observe
        self._polls, self._look_for_kueue = polls, polls and not observe
        self._highest = 0
        self._minor_version = minor_version
        self._has_read_log = False
        self._dry_run = None if observe else dry_run
        self._clock = clock or SystemClock()
        self._outboxes: dict[Topic, Outbox] = {}
        self._feeds: dict[str, Feed] = {}
        self._configured = False
        self._settings: Settings | None = None
        # The declared kinds of this session, by source.
        self._declared: dict[str, Declaration] = {}
        self._default_queues: frozenset[str] | None = None
        self._changed = asyncio.Event()

    def waiting_for(self) -> list[str]:
        """What keeps the watcher from being ready."""
        if not self._has_read_log or any(outbox.failing for outbox in self._outboxes.values()):
            return ["the log"]
        if not self._feeds:
            return ["the API server"]
        return [f"a listing of {name}" for name, feed in self._feeds.items() if not feed.listed]

    async def hold_inputs(self) -> AsyncIterator[tuple[Settings, frozenset[str]]]:
        """The good settings and the namespaces with a `default` queue, now and on each change.

        A slow reader skips to the latest.
        """
        last = None
        while True:
            changed = self._changed
            if self._settings is not None and self._default_queues is not None:
                current = self._settings, self._default_queues
                if current != last:
                    yield (last := current)
            await changed.wait()

    async def run(self) -> None:
        """Until cancelled. It may be run again, which begins a new session."""
        latest = await persist(lambda: restores.latest_version(self._log), LogUnavailable)
        self._has_read_log = True
        while True:
            cluster_uid, session = await persist(self._identify, ClusterError)
            base, minor = restores.base_after(latest, session), await self._minor()
            self._highest, self._declared = session, self._declared_now()
            endings = [self._until_redeclared(), *([self._until_restored()] if self._polls else ())]
            endings += [self._until_upgraded(minor)] if minor else []
            await run_together(self._watch(cluster_uid, session, base, minor), *endings)
            latest = base + self._highest

    def _declared_now(self) -> dict[str, Declaration]:
        kinds = self._settings.kinds if self._settings else None
        return {KindInfo.of(each).qualified: each for each in kinds or ()}

    async def _until_redeclared(self) -> None:
        """A session names its sources, so that nothing is decided before each is listed."""
        while self._declared_now() == self._declared:
            await self._changed.wait()

    async def _until_restored(self) -> None:
        """A watch from a version that the cluster has yet to reach again shows nothing."""
        now = self._highest
        while now >= self._highest:
            await asyncio.sleep(_LOOK_FOR_RESTORE_S)
            served = (nodes.SOURCE, pods.SOURCE, "Job")
            self._highest = max(now, *(f.version for s, f in self._feeds.items() if s in served), 0)
            _, now = await persist(self._identify, ClusterError)

    async def _minor(self) -> int | None:
        return await persist(self._minor_version, ClusterError) if self._minor_version else None

    async def _until_upgraded(self, minor: int) -> None:
        """API servers are upgraded one at a time, so a new answer must last before it counts."""
        differing = 0
        while differing < _ANSWERS_FOR_UPGRADE:
            await asyncio.sleep(_LOOK_FOR_UPGRADE_S)
            differing = 0 if await self._minor() == minor else differing + 1

    async def _watch(self, cluster_uid: str, session: int, base: int, minor: int | None) -> None:
        self._outboxes = {topic: Outbox(self._log, topic) for topic in _TOPICS.values()}
        self._feeds, self._configured = {}, False
        topics = _TOPICS | dict.fromkeys(self._declared, Topic.JOBS)
        began = Watching(
            cluster=cluster_uid,
            session=base + session,
            sources=tuple(topics),
            kubernetes_minor=minor,
        )
        await self._outboxes[Topic.POLICY].append([began.encode()])
        logger.info("watching", cluster=cluster_uid, session=session)
        self._feeds = {
            source: Feed(source, self._outboxes[topic], session, base)
            for source, topic in topics.items()
        }
        async with asyncio.TaskGroup() as tasks:
            for outbox in self._outboxes.values():
                tasks.create_task(outbox.run())
            tasks.create_task(self._follow_configuration(session))
            tasks.create_task(self._follow_other_controller(session))
            for resource in policy.RESOURCES:
                tasks.create_task(self._follow_policy(resource))
            feed = self._feeds[nodes.SOURCE]
            node_relay = OneToOne(feed, nodes.project_node, set_aside=nodes.unusable_node)
            tasks.create_task(self._follow(NODES, node_relay))
            for resource, project in devices.PROJECTIONS.items():
                relayed = OneToOne(self._feeds[resource.kind], project)
                tasks.create_task(self._follow(resource, relayed))
            for resource in DEVICE_TAINT_RULES:
                relayed = devices.taint_rule_relay(self._feeds[devices.taint_rule_source(resource)])
                tasks.create_task(self._follow(resource, relayed))
            tasks.create_task(self._with_frameworks(POD.frameworks, self._follow_pods))
            for kind in _WORKLOAD_KINDS:
                follower = partial(self._follow_kind, kind, self._feeds[kind.name])
                tasks.create_task(self._with_frameworks((kind.framework,), follower))
            for source, declaration in self._declared.items():
                tasks.create_task(self._follow_declared(declaration, self._feeds[source]))
            for carrier in POD_CARRIERS:
                follower = partial(self._follow_carrier, carrier)
                tasks.create_task(self._with_frameworks(carrier.frameworks, follower))
            tasks.create_task(self._follow(WORKLOADS, *workload_objects.relays(self._feeds)))

    async def _identify(self) -> tuple[str, int]:
        """The uid of kube-system, which names the cluster, and the cluster's version now."""
        listing = self._cluster.list(NAMESPACES, fields="metadata.name=kube-system")
        pages = [page async for page in listing]
        uids = (item["metadata"]["uid"] for page in pages for item in page.items)
        return next(uids, ""), pages[0].version

    async def _follow(self, resource: Resource, *relays: Relay) -> None:
        await relay(follow(self._cluster, resource), *relays)

    async def _follow_configuration(self, session: int) -> None:
        feed = self._feeds[configuration.SOURCE]
        source = configuration.Configuration(feed, self._observe, self._set_settings)
        if self._config_file is not None:
            await source.follow_file(self._config_file, session)
        else:
            await source.follow_config_map(self._cluster, session)

    async def _follow_other_controller(self, session: int) -> None:
        feed = self._feeds[other_controller.SOURCE]
        if self._look_for_kueue:
            await other_controller.poll(feed, self._cluster, self._clock, session)
        else:
            await feed.list_nothing()

    async def _follow_policy(self, resource: Resource) -> None:
        relays: list[Relay] = [policy.policy_relay(self._feeds[resource.kind])]
        if resource == LOCAL_QUEUES:
            relays.append(policy.DefaultQueues(self._set_default_queues))
        labels = keys.QUEUE if resource == REPLICA_SETS else ""
        await relay(follow(self._cluster, resource, labels=labels), *relays)

    async def _follow_pods(self, gangs_on: bool) -> None:
        pod_relay = PodRelay(self._feeds[pods.SOURCE], self._clock)
        gangs = pod_gangs.PodGangs(
            self._feeds[pod_gang.SOURCE], self._log, on=gangs_on, declared=self._declared
        )
        relays: list[Relay] = [pod_relay, gangs]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(gangs.follow_parents(self._cluster))
            if not self._observe:
                tasks.create_task(follow_scale_ups(self._cluster, pod_relay))
                relays.append(stranded := StrandedPods(self._cluster, self._clock))
                tasks.create_task(stranded.free())
            await relay(pod_relay.with_heartbeats(follow(self._cluster, PODS)), *relays)

    async def _follow_carrier(self, kind: KindInfo, on: bool) -> None:
        feed = self._feeds[kind.kind]
        if on:
            await feed.list_nothing()
        else:
            events = follow(self._cluster, resource_of(kind), labels=keys.QUEUE)
            await relay(events, OneToOne(feed, partial(unqueued_carrier, kind)))

    async def _follow_declared(self, declaration: Declaration, feed: Feed) -> None:
        """The right to list a kind may come later than its declaration, and others go on."""
        kind = declared_kind(declaration)
        while not await persist(partial(self._may_list, kind.resource), ClusterError):
            if not feed.listed:
                logger.error("may not list a declared kind: see `gangline doctor`", kind=kind.name)
                await feed.end_listing(0)  # Older than anything known, so nothing is removed.
            await asyncio.sleep(_ASK_AGAIN_S)
        await self._follow_kind(kind, feed, on=True)

    async def _may_list(self, resource: Resource) -> bool:
        try:
            await find_all(self._cluster, resource, fields="metadata.name=gangline")
        except Refused:
            return False
        return True

    async def _follow_kind(self, kind: Kind, feed: Feed, on: bool) -> None:
        records = partial(
            workloads.WorkloadRelay, feed, kind, self._clock, on=on, declared=self._declared
        )
        if on and self._dry_run:
            trials = DryRuns(self._dry_run, feed, kind)
            following = self._follow_workloads(kind, trials, records(trials.amend))
            await run_together(following, trials.run())
        else:
            await self._follow_workloads(kind, records())

    async def _follow_workloads(self, kind: Kind, *relays: Relay) -> None:
        if isinstance(kind, TrainJob):
            await TrainJobs(kind, *relays).run(self._cluster)
        elif isinstance(kind, RayJob | RayService):
            await RayOwners(kind, *relays).run(self._cluster)
        else:
            await self._follow(kind.resource, *relays)

    async def _with_frameworks(
        self, names: tuple[str, ...], follower: Callable[[bool], Coroutine[None, None, None]]
    ) -> None:
        """Tell a follower whether any of the frameworks is on, and restart it when that changes."""
        while not self._configured:
            await self._changed.wait()
        while True:
            on = self._frameworks_on(names)
            async with asyncio.TaskGroup() as tasks:
                task = tasks.create_task(follower(on))
                while self._frameworks_on(names) == on:
                    await self._changed.wait()
                task.cancel()

    def _frameworks_on(self, names: tuple[str, ...]) -> bool:
        listed = self._settings.frameworks if self._settings else None
        return listed is None or any(name in listed for name in names)

    def _set_settings(self, settings: Settings | None) -> None:
        self._settings = settings or self._settings
        self._configured = self._declared_now() == self._declared
        self._announce()

    def _set_default_queues(self, namespaces: frozenset[str]) -> None:
        self._default_queues = namespaces
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
