"""A simulated cluster with the real watcher, admission and evictor running on it.

async def story():
    async with World() as world:
        await world.apply(manifests)
        await world.advance(60_000)
        return world.facts

facts = gangline_sim.loop.run(story())
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Literal, NamedTuple, Self

from gangline_admission.journal_writer import Deposed
from gangline_admission.main import Admitter
from gangline_admission.service import Admission
from gangline_evictor.main import evict
from gangline_kube.cluster import Cluster, Object
from gangline_kube.resources import JOBS, NODES
from gangline_ledger.wording import timestamp
from gangline_log.log import Log
from gangline_log.memory import MemoryLog
from gangline_process.process import Process
from gangline_runtime.clock import Clock
from gangline_schemas import keys
from gangline_schemas.facts import Fact, PolicyChanged
from gangline_schemas.journal import Step
from gangline_schemas.policy import Settings
from gangline_sim.cluster import MemoryCluster
from gangline_sim.hold import held
from gangline_sim.job_controller import JobController
from gangline_sim.kubelet import Kubelet
from gangline_sim.loop import START_MS, Stalled, VirtualClock, running_loop
from gangline_sim.objects import address, deliverable, resource_of, with_removals
from gangline_sim.scheduler import Scheduler
from gangline_sim.store import Store
from gangline_watcher.main import WatcherOptions, new_watcher, watch

Service = Literal["watcher", "admission", "evictor"]
SERVICES: tuple[Service, ...] = ("watcher", "admission", "evictor")
NAMESPACES = ("default", "kube-system", keys.SYSTEM_NAMESPACE)
_SETTLE_ROUNDS = 1000


class Timed(NamedTuple):
    """A fact, and when it was decided."""

    at_ms: int  # Since the simulation began.
    fact: Fact


class Handles(NamedTuple):
    """One process's ways to the world."""

    log: Log
    cluster: Cluster
    clock: Clock


class World:
    """Without `job_controller` there are no pods, and Jobs get no status.

    `cluster` is a user's connection, which passes the hold. Writes to `store` pass nothing.
    With `bookmark_s` a quiet watch gets bookmarks, so the log has heartbeats and never rests.
    """

    admission: Admission  # The one that was started last.

    def __init__(
        self,
        *,
        job_controller: bool = True,
        job_lag_ms: int = 0,
        views: bool = True,
        keep_facts: bool = True,
        bookmark_s: float | None = None,
    ) -> None:
        self.clock = VirtualClock()
        self.store = Store(self.clock)
        self.cluster = MemoryCluster(self.store, self._review)
        self.log = MemoryLog()
        self.facts: list[Timed] = []
        # Each is called once with every accepted step.
        self.listeners: list[Callable[[Step], None]] = [self._keep_facts] if keep_facts else []
        self._loop = running_loop()
        self._views, self._bookmark_s = views, bookmark_s
        self._settings = Settings()
        self._steps = -1
        self._tasks: dict[tuple[Service, int], asyncio.Task[None]] = {}
        self._starts: Counter[Service] = Counter()
        self._applied: dict[str, Object] = {}
        for name in NAMESPACES:
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            self.store.create(resource_of(namespace), namespace)
        self.job_controller = JobController(self.store, job_lag_ms) if job_controller else None
        Scheduler(self.store)
        self.kubelet = Kubelet(self.store)

    async def __aenter__(self) -> Self:
        for service in SERVICES:
            self.start(service)
        await self.advance(0)
        return self

    async def __aexit__(self, *_: object) -> None:
        for service, replica in list(self._tasks):
            await self.kill(service, replica)

    @property
    def elapsed_ms(self) -> int:
        return self._loop.elapsed_ms

    def handles(self, service: Service, replica: int) -> Handles:
        """Called at each start. Override it to put faults between a process and the world."""
        return Handles(self.log, MemoryCluster(self.store, bookmark_s=self._bookmark_s), self.clock)

    def start(self, service: Service, replica: int = 0, turn: asyncio.Event | None = None) -> None:
        """Given a `turn`, admission stands by until it is set."""
        assert (service, replica) not in self._tasks, f"The {service} runs already."
        self._starts[service] += 1
        process = self._process(service, self.handles(service, replica), turn)
        task = self._tasks[service, replica] = asyncio.create_task(process, name=service)
        task.add_done_callback(self._ended)

    async def kill(self, service: Service, replica: int = 0) -> None:
        task = self._tasks.pop((service, replica))
        task.cancel()
        await asyncio.wait([task])

    async def restart(self, service: Service, replica: int = 0) -> None:
        await self.kill(service, replica)
        self.start(service, replica)

    async def advance(self, duration_ms: int) -> None:
        """Let this much time pass, and whatever then falls due happen."""
        await asyncio.sleep(duration_ms / 1000)
        await self._loop.idle()

    async def settle(self, quiet_ms: int = 0) -> None:
        """Wait until nothing has been written or decided for this long."""
        await self.advance(0)
        for _ in range(_SETTLE_ROUNDS):
            before = self.store.version, self._steps
            await self.advance(quiet_ms)
            if before == (self.store.version, self._steps):
                return
        raise Stalled(f"The services are never quiet for {quiet_ms} ms.")

    async def apply(self, manifests: Iterable[Object]) -> list[Object]:
        """As kubectl apply, which also takes a Configuration and a Node's status."""
        return [await self._apply(deliverable(manifest)) for manifest in manifests]

    def job(self, name: str, namespace: str = "default") -> Object:
        return self.store.get(JOBS, namespace, name)

    def finish(self, name: str, namespace: str = "default") -> None:
        """Mark a Job Complete, whether it runs or not."""
        now = timestamp(self.clock.now_ms())
        complete = {"type": "Complete", "status": "True", "lastTransitionTime": now}
        status = {"conditions": [complete], "completionTime": now}
        self.store.patch(self.job(name, namespace), {"status": status}, status=True)

    async def _apply(self, manifest: Object) -> Object:
        resource = resource_of(manifest)
        namespace, name = address(resource, manifest)
        if (old := self.store.find(resource, namespace, name)) is None:
            item = await self.cluster.create(resource, manifest)
        else:
            patch = with_removals(self._applied.get(old["metadata"]["uid"]), manifest)
            item = await self.cluster.patch(resource, namespace, name, patch)
            if resource == NODES:
                item = await self.cluster.patch(resource, namespace, name, patch, status=True)
        self._applied[item["metadata"]["uid"]] = manifest
        return item

    def _process(
        self, service: Service, handles: Handles, turn: asyncio.Event | None
    ) -> Coroutine[Any, Any, None]:
        log, cluster, clock = handles
        process = Process("memory", clock)
        if service == "watcher":
            options = WatcherOptions()
            return watch(process, new_watcher(process, log, cluster, options), options)
        if service == "evictor":
            return evict(process, log, behind_s=0)
        admitter = Admitter(process, log, cluster, "leader")
        nonce = f"a{self._starts[service]}"
        self.admission = admitter.begin(nonce, turn, self._stepped, self._views)
        return self.admission.run(turn)

    def _ended(self, task: asyncio.Task[None]) -> None:
        """A leader that finds itself deposed exits, as it should. Any other exit is a crash."""
        if not task.cancelled() and not isinstance(task.exception(), Deposed):
            problem = {"message": f"The {task.get_name()} returned.", "exception": task.exception()}
            self._loop.call_exception_handler(problem)

    def _stepped(self, step: Step) -> None:
        if step.number <= self._steps:
            return
        self._steps = step.number
        for fact in step.facts:
            if isinstance(fact, PolicyChanged) and Settings in (type(fact.old), type(fact.new)):
                self._settings = fact.new if isinstance(fact.new, Settings) else Settings()
        for listener in self.listeners:
            listener(step)

    def _keep_facts(self, step: Step) -> None:
        self.facts += (Timed(step.time_ms - START_MS, fact) for fact in step.facts)

    def _review(self, old: Object | None, new: Object) -> Object:
        return held(self.store, self._settings, old, new)
