"""When a timeout is the gang's own bad luck, and so no fault of Gangline's.

An excuse belongs to one attempt. Its period opens when the attempt has had trouble and has lasted
as long as the shortest timeout, and it closes once the gang is whole again or the attempt is over.
"""

import asyncio
from collections import Counter
from math import inf

from gangline_kube.objects import dig, time_ms
from gangline_kube.resources import JOBS, NODES, PODS
from gangline_schemas import keys
from gangline_sim.objects import condition_holds
from gangline_stack.pod_behaviour import behaviour_of
from tests.faults import truth as real
from tests.faults.plan import TIMEOUT_S
from tests.faults.processes import now_s
from tests.faults.training_operator import PYTORCH_JOBS

# Kubernetes' times are in whole seconds.
_ROUNDING_S = 1
_FIRST_BACKOFF_S = 10


class Excuses:
    def __init__(self, plan, truth):
        self._plan, self._truth = plan, truth
        # By gang and attempt. An attempt that Gangline did not start is number 0.
        self._started_s, self._troubled = {}, set()
        # By Job, how many of its pods have failed, and when its controller's backoff ends.
        self._failures, self._backoff_until_s = Counter(), {}
        # Pods that a write in flight let go after their workload was deleted.
        self._let_go_late = set()
        # The gangs that had an excuse at any time.
        self.excused = set()
        truth.store.observe(PODS, self._pod_written)
        truth.store.observe(NODES, self._node_written)
        for resource in (JOBS, PYTORCH_JOBS):
            truth.store.observe(resource, self._workload_written)

    def covers(self, name, attempt):
        """Whether this attempt may be stopped for a timeout at this moment."""
        return any(self._wait_s(run) <= 0 for run in self._troubled & {(name, attempt), (name, 0)})

    def _wait_s(self, run):
        shortest_s = self._plan.shortest_timeout_s - _ROUNDING_S
        return self._started_s.get(run, -inf) + shortest_s - now_s()

    def _workload_written(self, old, new):
        name = real.gang_of(new or old)
        if new is None or real.has_ended(new):
            self._close(name)
        elif old:
            self._follow_stamp(name, old, new)
            self._notice_only_old_pods(name)
            if old["spec"].get("parallelism", 0) < new["spec"].get("parallelism", 0):
                # It was whole at its smaller size, but a pod that was sick may be there still.
                for pod in filter(real.is_staying, self._truth.pods(name)):
                    self._pod_written(pod, pod)

    def _notice_only_old_pods(self, name):
        """An elastic Job makes no pod in place of one that has yet to die, so none may run."""
        job, pods = self._truth.workload(name), list(filter(real.is_live, self._truth.pods(name)))
        if not (job and pods and real.is_elastic(job) and all(map(real.is_leaving, pods))):
            return
        if real.wanted(job) and not (real.is_suspended(job) or real.has_ended(job)):
            self._open_run((name, real.stamp(job)[0]))

    def _follow_stamp(self, name, old, new):
        attempt, stopped = real.stamp(new)
        if real.stamp(old) != (attempt, stopped):
            if stopped:
                self._troubled -= {(name, attempt), (name, 0)}
            else:
                self._started_s.setdefault((name, attempt), now_s())
        if self._is_whole(name):
            self._close(name)
        elif not stopped and self._backoff_until_s.get(name, -inf) > now_s():
            # The Job controller's backoff outlasts an attempt, and a scaling to zero.
            self._open_run((name, attempt))

    def _pod_written(self, old, new):
        let_go = old and new and real.is_gated(old) and not real.is_gated(new)
        if let_go and not (real.label(new, real.GROUP) or self._truth.workload(real.gang_of(new))):
            self._let_go_late.add(new["metadata"]["uid"])
        if old and real.is_staying(old) and self._has_trouble(old, new):
            self._open(old)
            if new and new["status"]["phase"] == "Failed":
                self._notice_failure(real.gang_of(old))
        elif old and new:
            self._follow_stamp(real.gang_of(new), old, new)
        self._notice_lack_of_room()

    def _notice_failure(self, name):
        if dig(self._truth.workload(name) or {}, "kind") == "Job":
            self._backoff_until_s[name] = now_s() + _FIRST_BACKOFF_S * 2 ** self._failures[name]
            self._failures[name] += 1

    def _node_written(self, old, new):
        self._notice_lack_of_room()

    def _has_trouble(self, old, new):
        """Whether the pod crashed, was taken away, found no node or is sick."""
        if new is None or real.is_leaving(new):
            # A suspension that is undone before it is seen has still cost the gang its pods.
            workload = self._truth.workload(real.gang_of(old))
            by_user = workload and real.is_suspended(workload) and not real.stamp(workload)[1]
            return by_user or old["metadata"]["uid"] in self._truth.taken_away
        status = new["status"]
        if status["phase"] == "Running" and not condition_holds(new, "Ready"):
            if dig(status["containerStatuses"][0], "state", "terminated", "exitCode") == 0:
                return False
            behaviour = behaviour_of(new)
            slow = behaviour.ready_after_ms >= TIMEOUT_S * 1000
            # After an API outage, its first report can come once it has already sickened.
            age_ms = self._truth.store.clock.now_ms() - time_ms(status["startTime"])
            return slow or age_ms >= behaviour.unready_after_ms or condition_holds(old, "Ready")
        reasons = [each.get("reason") for each in status.get("conditions", ())]
        return status["phase"] == "Failed" or "Unschedulable" in reasons

    def _notice_lack_of_room(self):
        """A gated pod may find no room while a node is lost, or is used past the queue."""
        pods = [pod for pod in self._truth.pods() if real.is_live(pod)]
        gated = [pod for pod in pods if pod["spec"].get("schedulingGates") and _attempt(pod)]
        if gated and (
            len(self._truth.store.all(NODES)) < len(self._plan.nodes)
            or any(pod["spec"].get("nodeName") and not _attempt(pod) for pod in pods)
            or any(pod["metadata"]["uid"] in self._let_go_late for pod in pods)
        ):
            for pod in gated:
                self._open(pod)

    def _is_whole(self, name):
        pods = [pod for pod in self._truth.pods(name) if not real.is_leaving(pod)]
        ready = sum(condition_holds(pod, "Ready") for pod in pods)
        if workload := self._truth.workload(name):
            return real.is_ready(workload) and ready >= len(real.wanted(workload))
        done = sum(pod["status"]["phase"] == "Succeeded" for pod in pods)
        return any(ready + done >= int(real.annotation(p, real.GROUP_SIZE) or 0) for p in pods)

    def _open(self, pod):
        self._open_run((real.gang_of(pod), _attempt(pod)))

    def _open_run(self, run):
        if run not in self._troubled:
            self._troubled.add(run)
            asyncio.get_running_loop().call_later(max(0, self._wait_s(run)), self._count, run)

    def _count(self, run):
        if run in self._troubled:
            self.excused.add(run[0])

    def _close(self, name):
        self._troubled = {run for run in self._troubled if run[0] != name}


def _attempt(pod):
    return int(real.label(pod, keys.ATTEMPT) or 0)
