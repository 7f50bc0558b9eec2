"""How long each gang's pods really lived, which is what its bill must agree with."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gangline_kube.resources import JOBS, PODS
from gangline_schemas import keys
from tests.faults import truth as real
from tests.faults.processes import now_s
from tests.faults.training_operator import PYTORCH_JOBS

# At each end of a run: Kubernetes' times are in whole seconds, and its controllers lag.
_SLACK_S = 2


@dataclass
class Run:
    """One attempt, from its start until it is stopped or has ended and its last pod is gone."""

    began_s: float
    ended_s: float = 0
    # The most GPUs that it had or asked for at once.
    gpus: int = 0
    # By uid, the GPUs of each live pod. The workload is there, with none, while it is started.
    present: dict = field(default_factory=dict)
    # What its pods used between reaching a node and ending or being told to.
    used_gpu_s: float = 0


class Lives:
    def __init__(self, store):
        self._runs = defaultdict(dict)
        # By uid, the run that a pod or a workload is in, and when a pod reached its node.
        self._members, self._bound_s = {}, {}
        store.observe(PODS, self._pod_written)
        for resource in (JOBS, PYTORCH_JOBS):
            store.observe(resource, self._workload_written)

    def names(self):
        return list(self._runs)

    def bounds(self, name, since_s, skew_s, unseen_s):
        """The least and the most GPU-seconds that a log begun at `since_s` may bill.

        Quota is held for the whole gang while any pod of it lives, so that is the most. Time that
        Gangline did not see, `unseen_s` of it, may go unbilled.
        """
        total = Counter()
        for attempt, run in self._runs[name].items():
            slack = 2 * (_SLACK_S + skew_s) * run.gpus
            total["most"] += ((run.ended_s or now_s()) - run.began_s) * run.gpus + slack
            if attempt and run.began_s >= since_s:
                total["least"] += max(0, run.used_gpu_s - slack - unseen_s * run.gpus)
        return total["least"], total["most"]

    def _workload_written(self, old, new):
        runs = new and not real.is_suspended(new) and not real.has_ended(new)
        attempt, stopped = real.stamp(new or old)
        if run := self._move(new or old, (0 if stopped else attempt) if runs else None, 0):
            run.gpus = max(run.gpus, sum(real.wanted(new)))

    def _pod_written(self, old, new):
        pod = new or old
        uid, attempt = pod["metadata"]["uid"], int(real.label(pod, keys.ATTEMPT) or 0)
        if new and real.is_staying(new) and new["spec"].get("nodeName"):
            self._bound_s.setdefault(uid, now_s())
        elif uid in self._bound_s:
            self._members[uid].used_gpu_s += (now_s() - self._bound_s.pop(uid)) * real.gpus(pod)
        size = real.annotation(pod, real.GROUP_SIZE)
        lives = new and real.is_live(new) and (attempt or not size)
        if (run := self._move(pod, attempt if lives else None, real.gpus(pod))) and size:
            run.gpus = max(run.gpus, int(size) * real.gpus(pod))

    def _move(self, item, attempt, gpus):
        """Put a pod or a workload in the run of an attempt, or with None in no run."""
        uid = item["metadata"]["uid"]
        if left := self._members.pop(uid, None):
            del left.present[uid]
            left.ended_s = 0 if left.present else now_s()
        if attempt is None:
            return None
        run = self._members[uid] = self._runs[real.gang_of(item)].setdefault(attempt, Run(now_s()))
        run.present[uid], run.ended_s = gpus, 0
        run.gpus = max(run.gpus, sum(run.present.values()))
        return run
