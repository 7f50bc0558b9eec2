"""Runs bound pods as their `sim.gangline.io/` annotations say, like the local stack's kubelet."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from gangline_kube.cluster import Object
from gangline_kube.resources import NODES, PODS
from gangline_sim.store import Key, Store, key_of
from gangline_stack.pod_behaviour import next_step, node_lost_step
from gangline_stack.pod_status import restarts_of

# A Job's default `backoffLimit`.
_RESTARTS_SHOWN = 6


@dataclass(slots=True)
class _Run:
    key: Key
    node: str
    started_ms: int
    deleted_ms: int | None = None
    lost: bool = False
    timer: asyncio.Handle | None = None


class Kubelet:
    """Starts and ends simulated pods."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._runs: dict[str, _Run] = {}
        store.observe(PODS, self._pod_changed)
        store.observe(NODES, self._node_changed)

    def timed_pods(self) -> Iterator[Object]:
        """The pods that will yet change by themselves, but for crash loops that never end."""
        pods = (self._store.get(PODS, *run.key) for run in self._runs.values() if run.timer)
        return (pod for pod in pods if restarts_of(pod) <= _RESTARTS_SHOWN)

    def _pod_changed(self, old: Object | None, pod: Object | None) -> None:
        uid = (pod or old or {})["metadata"]["uid"]
        if pod is None:
            if (gone := self._runs.pop(uid, None)) and gone.timer:
                gone.timer.cancel()
        elif node := pod["spec"].get("nodeName"):
            now_ms = self._store.clock.now_ms()
            run = self._runs.setdefault(uid, _Run(key_of(pod), node, now_ms))
            if "deletionTimestamp" in pod["metadata"] and run.deleted_ms is None:
                run.deleted_ms = now_ms
            self._look_in(0, run)

    def _node_changed(self, old: Object | None, node: Object | None) -> None:
        if old is not None and node is None:
            for run in self._runs.values():
                if run.node == old["metadata"]["name"]:
                    run.lost = True
                    self._look_in(0, run)

    def _look_in(self, delay_ms: float, run: _Run) -> None:
        if run.timer:
            run.timer.cancel()
        run.timer = self._loop.call_later(delay_ms / 1000, self._look, run)

    def _look(self, run: _Run) -> None:
        run.timer = None
        pod, now_ms = self._store.get(PODS, *run.key), self._store.clock.now_ms()
        if run.lost:
            step = node_lost_step(pod, now_ms, run.started_ms)
        else:
            step = next_step(pod, now_ms, run.started_ms, run.deleted_ms)
        if step.status:
            pod = self._store.patch(pod, {"status": step.status}, status=True)
        if step.remove:
            self._store.delete(pod, grace_s=0)
        elif step.wake_ms < inf:
            self._look_in(step.wake_ms - now_ms, run)
