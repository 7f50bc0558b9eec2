"""Kubernetes' Job controller, as far as admission can tell it from the real one."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from math import inf

from gangline_kube.cluster import Object
from gangline_kube.objects import time_ms
from gangline_kube.resources import JOBS, PODS
from gangline_ledger.wording import timestamp
from gangline_sim.objects import condition_holds, merged
from gangline_sim.pod_failure_policy import action_for, waits_for_pods_to_end
from gangline_sim.store import Key, Store, key_of
from gangline_stack.pod_status import restarts_of

INDEX = "batch.kubernetes.io/job-completion-index"
_FIRST_BACKOFF_MS = 10_000
_LAST_BACKOFF_MS = 600_000


@dataclass(slots=True)
class _Tally:
    """One Job's pods. Each is counted once, as it leaves `uncounted`."""

    key: Key
    uncounted: set[str] = field(default_factory=set)
    active: dict[str, Object] = field(default_factory=dict)
    terminating: set[str] = field(default_factory=set)
    succeeded: int = 0
    failed: int = 0
    done_indexes: set[int] = field(default_factory=set)
    index_failures: Counter[int | None] = field(default_factory=Counter)
    # Of the active pods that have any.
    restarts: Counter[str] = field(default_factory=Counter)
    failures_in_a_row: int = 0
    failed_by_policy: bool = False
    replace_at_ms: int = 0
    queued: bool = False
    timer: asyncio.TimerHandle | None = None


class JobController:
    """Makes and counts the pods of simulated Jobs."""

    def __init__(self, store: Store, lag_ms: int = 0) -> None:
        self.lag_ms = lag_ms
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._tallies: dict[str, _Tally] = {}
        store.observe(JOBS, self._job_changed)
        store.observe(PODS, self._pod_changed)

    def timed_jobs(self) -> Iterator[str]:
        """The uids of the Jobs that await a deadline or a replacement pod."""
        return (uid for uid, tally in self._tallies.items() if tally.timer)

    def _job_changed(self, old: Object | None, job: Object | None) -> None:
        if job is not None:
            uid = job["metadata"]["uid"]
            self._enqueue(uid, self._tallies.setdefault(uid, _Tally(key_of(job))))
        elif old is not None and (timer := self._tallies.pop(old["metadata"]["uid"]).timer):
            timer.cancel()

    def _pod_changed(self, old: Object | None, pod: Object | None) -> None:
        metadata = (old or pod or {})["metadata"]
        owner = _owner(old or pod or {})
        if (tally := self._tallies.get(owner)) is None:
            return
        uid = metadata["uid"]
        phase = pod["status"]["phase"] if pod else "Gone"
        live = phase in ("Pending", "Running")
        tally.terminating.discard(uid)
        # Our pods carry no finalizer, so an empty list stands for the removal of the controller's.
        untracked = pod and pod["metadata"].get("finalizers") == []
        del tally.restarts[uid]
        if pod and _owner(pod) != owner:
            # An orphan is neither waited for nor counted.
            tally.active.pop(uid, None)
            tally.uncounted.discard(uid)
        elif pod and live and "deletionTimestamp" not in pod["metadata"]:
            tally.active[uid] = pod
            (tally.uncounted.discard if untracked else tally.uncounted.add)(uid)
            if restarts := restarts_of(pod):
                tally.restarts[uid] = restarts
        else:
            tally.active.pop(uid, None)
            if live:
                tally.terminating.add(uid)
            spec = self._store.get(JOBS, *tally.key)["spec"]
            if uid in tally.uncounted and not (live and waits_for_pods_to_end(spec)):
                tally.uncounted.remove(uid)
                self._count(tally, spec, pod or old or {})
        self._enqueue(owner, tally)

    def _count(self, tally: _Tally, spec: Object, pod: Object) -> None:
        if pod["status"]["phase"] == "Succeeded":
            tally.succeeded += 1
            tally.failures_in_a_row = tally.replace_at_ms = 0
            if (index := _index(pod)) is not None:
                tally.done_indexes.add(index)
            return
        # Even a failure that is ignored puts off the replacement.
        backoff_ms = min(_FIRST_BACKOFF_MS * 2**tally.failures_in_a_row, _LAST_BACKOFF_MS)
        tally.failures_in_a_row += 1
        tally.replace_at_ms = self._store.clock.now_ms() + backoff_ms
        if (action := action_for(spec, pod)) != "Ignore":
            tally.failed += 1
            tally.failed_by_policy |= action == "FailJob"
            spent = spec["backoffLimitPerIndex"] if action == "FailIndex" else 0
            tally.index_failures[_index(pod)] += 1 + spent

    def _enqueue(self, uid: str, tally: _Tally) -> None:
        if not tally.queued:
            tally.queued = True
            self._loop.call_later(self.lag_ms / 1000, self._sync, uid)

    def _sync(self, uid: str) -> None:
        if (tally := self._tallies.get(uid)) is None:
            return
        tally.queued = False
        if tally.timer:
            tally.timer.cancel()
            tally.timer = None
        job = self._store.get(JOBS, *tally.key)
        spec, now_ms = job["spec"], self._store.clock.now_ms()
        ours = spec.get("managedBy", "kubernetes.io/job-controller")
        if ours != "kubernetes.io/job-controller" or has_ended(job):
            return
        status = dict(job["status"])
        failure = _failure(job, tally, now_ms)
        if failure:
            _set_condition(status, "FailureTarget", True, failure, now_ms)
        elif spec["suspend"]:
            _set_condition(status, "Suspended", True, "JobSuspended", now_ms)
        elif condition_holds(job, "Suspended") or "startTime" not in status:
            status["startTime"] = timestamp(now_ms)
            if condition_holds(job, "Suspended"):
                _set_condition(status, "Suspended", False, "JobResumed", now_ms)
        self._resize(job, tally, 0 if failure or spec["suspend"] else _wanted(spec, tally))
        succeeded = not (failure or tally.active) and tally.succeeded >= spec.get("completions", 1)
        if succeeded:
            _set_condition(status, "SuccessCriteriaMet", True, "CompletionsReached", now_ms)
        job = self._store.put(job, job | {"status": merged(status, _counts(spec, tally))})
        if (failure or succeeded) and not tally.active and not tally.terminating:
            job = self._store.put(job, job | {"status": _ended(job["status"], failure, now_ms)})
        self._wake_later(job, tally, now_ms)

    def _resize(self, job: Object, tally: _Tally, wanted: int) -> None:
        for uid in _surplus(tally.active, wanted):
            # Taken out first, since a pod that we stop counts as no failure.
            tally.uncounted.discard(uid)
            self._store.delete(tally.active.pop(uid))
        spec = job["spec"]
        missing = wanted - len(tally.active)
        if waits_for_pods_to_end(spec):
            missing -= len(tally.terminating)
        if missing <= 0 or self._store.clock.now_ms() < tally.replace_at_ms:
            return
        taken = {*tally.done_indexes, *_lost(spec, tally), *map(_index, tally.active.values())}
        for index in islice((i for i in count() if i not in taken), missing):
            indexed = spec["completionMode"] == "Indexed"
            self._store.create(PODS, _pod(job, index if indexed else None))

    def _wake_later(self, job: Object, tally: _Tally, now_ms: int) -> None:
        times = [due for due in (tally.replace_at_ms, _deadline_ms(job)) if due and due > now_ms]
        if times and not has_ended(job):
            delay_s = (min(times) - now_ms) / 1000
            uid = job["metadata"]["uid"]
            tally.timer = self._loop.call_later(delay_s, self._enqueue, uid, tally)


def _surplus(active: dict[str, Object], wanted: int) -> list[str]:
    """The pods that have come least far go first, and among equals the newest."""

    def lag(uid: str) -> tuple[bool, bool, bool]:
        pod = active[uid]
        pending = pod["status"]["phase"] == "Pending"
        return not pod["spec"].get("nodeName"), pending, not condition_holds(pod, "Ready")

    return sorted(active, key=lag)[wanted:] if len(active) > wanted else []


def has_ended(job: Object) -> bool:
    return condition_holds(job, "Complete") or condition_holds(job, "Failed")


def _ended(status: Object, failure: str | None, now_ms: int) -> Object:
    """The second step of an ending, which is a write of its own once the pods are gone."""
    status = dict(status)
    if failure:
        _set_condition(status, "Failed", True, failure, now_ms)
    else:
        _set_condition(status, "Complete", True, "CompletionsReached", now_ms)
        status["completionTime"] = timestamp(now_ms)
    return status


def _wanted(spec: Object, tally: _Tally) -> int:
    if "completions" not in spec:
        return len(tally.active) if tally.succeeded else int(spec["parallelism"])
    left = spec["completions"] - tally.succeeded - len(_lost(spec, tally))
    return int(max(0, min(spec["parallelism"], left)))


def _lost(spec: Object, tally: _Tally) -> list[int]:
    """The indexes that have failed for good."""
    limit = spec.get("backoffLimitPerIndex", inf)
    return sorted(i for i, n in tally.index_failures.items() if i is not None and n > limit)


def _deadline_ms(job: Object) -> int | None:
    limit_s = job["spec"].get("activeDeadlineSeconds")
    if limit_s is None or job["spec"]["suspend"] or condition_holds(job, "Suspended"):
        return None
    started_ms = time_ms(job["status"].get("startTime"))
    return None if started_ms is None else started_ms + int(limit_s) * 1000


def _failure(job: Object, tally: _Tally, now_ms: int) -> str | None:
    for condition in job["status"].get("conditions", ()):
        if condition["type"] == "FailureTarget":
            return str(condition["reason"])
    if tally.failed_by_policy:
        return "PodFailurePolicy"
    limit = job["spec"]["backoffLimit"]
    if tally.failed > limit or tally.restarts.total() >= max(limit, 1):
        return "BackoffLimitExceeded"
    if _lost(job["spec"], tally) and not _wanted(job["spec"], tally):
        return "FailedIndexes"
    deadline_ms = _deadline_ms(job)
    unfinished = tally.active or tally.succeeded < job["spec"].get("completions", 1)
    return "DeadlineExceeded" if deadline_ms and deadline_ms <= now_ms and unfinished else None


def _counts(spec: Object, tally: _Tally) -> Object:
    return {
        "active": len(tally.active) or None,
        "ready": sum(condition_holds(pod, "Ready") for pod in tally.active.values()),
        "terminating": len(tally.terminating),
        "succeeded": tally.succeeded or None,
        "failed": tally.failed or None,
        "completedIndexes": ",".join(map(str, sorted(tally.done_indexes))) or None,
        "failedIndexes": ",".join(map(str, _lost(spec, tally))) or None,
        "uncountedTerminatedPods": {},
    }


def _set_condition(status: Object, kind: str, holds: bool, reason: str, now_ms: int) -> None:
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    if conditions.get(kind, {}).get("status") != str(holds):
        changed = {"status": str(holds), "reason": reason, "lastTransitionTime": timestamp(now_ms)}
        status["conditions"] = [*(conditions | {kind: {"type": kind, **changed}}).values()]


def _owner(pod: Object) -> str:
    return next((str(each["uid"]) for each in pod["metadata"].get("ownerReferences", ())), "")


def _index(pod: Object) -> int | None:
    text = pod["metadata"].get("labels", {}).get(INDEX)
    return None if text is None else int(text)


def _pod(job: Object, index: int | None) -> Object:
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": True}
    metadata = {
        "generateName": f"{name}-" if index is None else f"{name}-{index}-",
        "name": None,
        "namespace": job["metadata"]["namespace"],
        "ownerReferences": [owner],
    }
    if index is not None:
        metadata |= {"labels": {INDEX: str(index)}, "annotations": {INDEX: str(index)}}
    pod: Object = merged(job["spec"]["template"], {"metadata": metadata})
    return pod
