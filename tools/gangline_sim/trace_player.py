"""Plays a trace through the real services: one queue, quota only, and instant starts and stops."""

import asyncio
from collections.abc import Callable, Sequence
from math import ceil
from typing import Literal, NamedTuple

from gangline_kube.cluster import Object
from gangline_kube.resources import JOBS, KUEUE_VERSION
from gangline_schemas import keys
from gangline_schemas.durations import format_duration
from gangline_schemas.errors import GanglineError
from gangline_sim.loop import Stalled, running_loop
from gangline_sim.trace import YEAR_S, TraceJob
from gangline_sim.world import World

Strategy = Literal["StrictFIFO", "BestEffortFIFO", "Backfill", "ShortestFirst"]

# The strategies that go by time limits, and the annotation that turns each on.
WITH_LIMITS = {"Backfill": keys.BACKFILL, "ShortestFirst": keys.SHORTEST_FIRST}
GPU = "nvidia.com/gpu"
_NAME = "trace"
_DAY_MS = 86_400_000
# The simulated clock must stay within the calendar.
_MAX_YEARS = 500


class Run(NamedTuple):
    """What became of one job. Times count from the first submission."""

    job: TraceJob
    submitted_ms: int
    started_ms: int

    @property
    def wait_ms(self) -> int:
        return self.started_ms - self.submitted_ms

    @property
    def ended_ms(self) -> int:
        return self.started_ms + self.job.duration_ms


async def play_trace(
    jobs: Sequence[TraceJob],
    gpus: int,
    strategy: Strategy,
    limit_factor: float = 1,
    on_finish: Callable[[], object] = lambda: None,
    on_world: Callable[[World], object] = lambda _: None,
    *,
    round_to_ms: Sequence[int] = (),
    max_wait_ms: int | None = None,
) -> list[Run]:
    """`jobs` are in order of submission, and none needs more than `gpus`.

    A job's time limit is its duration times `limit_factor`, rounded up to one of `round_to_ms`.
    """

    def limit_of(job: TraceJob) -> float | None:
        limit_ms = job.duration_ms * limit_factor
        rounded_ms = min((each for each in round_to_ms if each >= limit_ms), default=limit_ms)
        return rounded_ms if strategy in WITH_LIMITS else None

    async with World(job_controller=False, views=False, keep_facts=False) as world:
        await world.apply(_policy(gpus, strategy, max_wait_ms))
        await world.advance(1000)
        on_world(world)
        player = _Player(world, on_finish)
        for job in jobs:
            if (wait_ms := job.submitted_ms - jobs[0].submitted_ms - player.now_ms) > 0:
                await asyncio.sleep(wait_ms / 1000)
            player.submit(job, limit_of(job))
        while player.waiting or player.running:
            await world.advance(_DAY_MS)
            if player.now_ms > _MAX_YEARS * YEAR_S * 1000:
                raise GanglineError(
                    f"The trace has not ended after {_MAX_YEARS} years. "
                    "Check that its durations are in seconds, or raise --gpus."
                )
            if player.waiting and not player.running:
                raise Stalled(f"{len(player.waiting)} jobs wait on an idle cluster.")
        return player.runs


class _Player:
    """Stands in for the Job controller, with no pods: a started Job ends after its duration."""

    def __init__(self, world: World, on_finish: Callable[[], object]) -> None:
        self.waiting: dict[str, tuple[TraceJob, int]] = {}
        self.running = 0
        self.runs: list[Run] = []
        self._world = world
        self._began_ms = world.elapsed_ms
        self._on_finish = on_finish
        world.store.observe(JOBS, self._changed)

    @property
    def now_ms(self) -> int:
        return self._world.elapsed_ms - self._began_ms

    def submit(self, job: TraceJob, limit_ms: float | None) -> None:
        name = f"line-{job.line}"
        container = {"name": "main", "resources": {"limits": {GPU: str(job.gpus)}}}
        spec: Object = {"suspend": True, "template": {"spec": {"containers": [container]}}}
        if limit_ms is not None:
            spec["activeDeadlineSeconds"] = max(1, ceil(limit_ms / 1000))
        self.waiting[name] = job, self.now_ms
        metadata = {"name": name, "labels": {keys.QUEUE: _NAME}}
        self._world.store.create(JOBS, {"metadata": metadata, "spec": spec})

    def _changed(self, old: Object | None, job: Object | None) -> None:
        if old is None or job is None or old["spec"]["suspend"] == job["spec"]["suspend"]:
            return
        name = job["metadata"]["name"]
        assert name in self.waiting, f"Nothing may stop {name} in a trace."
        self.runs.append(Run(*self.waiting.pop(name), self.now_ms))
        self.running += 1
        running_loop().call_later(self.runs[-1].job.duration_ms / 1000, self._finish, name)

    def _finish(self, name: str) -> None:
        self._world.finish(name)
        self._world.store.delete(self._world.job(name))
        self.running -= 1
        self._on_finish()


def _policy(gpus: int, strategy: Strategy, max_wait_ms: int | None) -> list[Object]:
    def kueue(kind: str, spec: Object, **metadata: object) -> Object:
        named = {"name": _NAME, **metadata}
        return {"apiVersion": KUEUE_VERSION, "kind": kind, "metadata": named, "spec": spec}

    flavor = {"name": _NAME, "resources": [{"name": GPU, "nominalQuota": gpus}]}
    annotations = {WITH_LIMITS[strategy]: "true"} if strategy in WITH_LIMITS else {}
    if max_wait_ms is not None:
        annotations[keys.MAX_WAIT] = format_duration(max_wait_ms)
    queue: Object = {
        "namespaceSelector": {},
        "queueingStrategy": "StrictFIFO" if strategy in WITH_LIMITS else strategy,
        "resourceGroups": [{"coveredResources": [GPU], "flavors": [flavor]}],
    }
    configuration = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "waitForPodsReady": {"enable": False},
        "integrations": {"frameworks": ["batch/job"]},
        # The log is in memory, and nobody reads it afterwards.
        "gangline": {"history": "1h"},
    }
    return [
        configuration,
        kueue("ResourceFlavor", {}),
        kueue("ClusterQueue", queue, annotations=annotations),
        kueue("LocalQueue", {"clusterQueue": _NAME}),
    ]
