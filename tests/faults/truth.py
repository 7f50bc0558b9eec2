"""What is really so in the simulated cluster, read with none of the product's code."""

from collections import Counter, defaultdict

from gangline_kube.objects import time_ms
from gangline_kube.resources import JOBS, PODS
from gangline_schemas import keys
from gangline_sim.objects import condition_holds
from tests.faults.training_operator import PYTORCH_JOBS
from tests.support.scenario_manifests import GPU

GROUP = "kueue.x-k8s.io/pod-group-name"
GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
_STUCK_AFTER_MS = 60_000


class Truth:
    """Gangs go by name, and no name is used twice."""

    def __init__(self, store):
        self.store = store
        # By gang, the causes but timeouts for which it may be stopped, given what was done to it.
        self.excuses = defaultdict(set)
        # The uids of the pods that a user deleted, and by group, how many pods were added to it.
        self.taken_away, self.added = set(), Counter()
        # By group, its pods that have succeeded, and the uids of replacements that came too late.
        self._succeeded, self.superfluous = defaultdict(set), set()
        store.observe(PODS, self._pod_written)

    def _pod_written(self, old, new):
        if new and label(new, GROUP) and new["status"]["phase"] == "Succeeded":
            done = self._succeeded[gang_of(new)]
            done.add(new["metadata"]["uid"])
            if len(done) == int(annotation(new, GROUP_SIZE)) and is_live(old):
                self.superfluous.update(pod["metadata"]["uid"] for pod in self.pods(gang_of(new)))

    def workloads(self):
        return [*self.store.all(JOBS), *self.store.all(PYTORCH_JOBS)]

    def workload(self, name):
        return next((w for w in self.workloads() if w["metadata"]["name"] == name), None)

    def pods(self, name=None):
        return [pod for pod in self.store.all(PODS) if name in (None, gang_of(pod))]

    def has_stuck_pods(self, now_ms):
        return any(is_live(pod) and _is_stuck(pod, now_ms) for pod in self.pods())

    def holders(self, name, now_ms):
        """The pods that quota must be held for."""
        return [
            pod
            for pod in self.pods(name)
            if is_live(pod) and label(pod, keys.ATTEMPT) and not _is_stuck(pod, now_ms)
        ]


def gang_of(item):
    name = item["metadata"]["name"]
    return name.partition("-")[0]


def label(item, key):
    return item["metadata"].get("labels", {}).get(key)


def annotation(item, key):
    return item["metadata"].get("annotations", {}).get(key)


def stamp(item):
    """Its own, as the attempt and whether that is stopped."""
    uid, _, rest = (annotation(item, keys.STAMP) or "").partition("/")
    attempt, _, phase = rest.partition("/")
    return (int(attempt), phase == "stop") if uid == item["metadata"]["uid"] else (0, True)


def is_elastic(workload):
    return annotation(workload, keys.ELASTIC) == "true"


def is_gated(pod):
    return bool(pod["spec"].get("schedulingGates"))


def is_live(pod):
    return pod["status"]["phase"] in ("Pending", "Running")


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_staying(pod):
    return is_live(pod) and not is_leaving(pod)


def _is_stuck(pod, now_ms):
    gone_by = pod["metadata"].get("deletionTimestamp")
    return bool(gone_by) and time_ms(gone_by) + _STUCK_AFTER_MS <= now_ms


def is_suspended(workload):
    return bool(workload["spec"].get("runPolicy", workload["spec"]).get("suspend"))


def has_ended(workload):
    ends = ("SuccessCriteriaMet", "FailureTarget", "Succeeded", "Failed")
    return any(condition_holds(workload, end) for end in ends)


def gpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"][GPU])


def wanted(workload):
    """The GPUs of each pod that it would run now."""
    spec, status = workload["spec"], workload.get("status", {})
    if workload["kind"] == "Job":
        left = spec.get("completions", spec["parallelism"]) - status.get("succeeded", 0)
        return [gpus(spec["template"])] * min(spec["parallelism"], left)
    done = Counter({r: s["succeeded"] for r, s in status.get("replicaStatuses", {}).items()})
    roles = spec["pytorchReplicaSpecs"].items()
    return [gpus(r["template"]) for name, r in roles for _ in range(r["replicas"] - done[name])]


def is_ready(workload):
    spec, status = workload["spec"], workload.get("status", {})
    if workload["kind"] == "Job":
        # As in Kueue, a pod that has succeeded counts as ready.
        up = status.get("ready", 0) + status.get("succeeded", 0)
        return up >= min(spec["parallelism"], spec.get("completions", spec["parallelism"]))
    running = sum(role["active"] for role in status.get("replicaStatuses", {}).values())
    return running >= len(wanted(workload))
