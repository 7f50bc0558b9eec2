"""Namespaces' rules and Jobs, each with the words of its refusal, or None if it is accepted."""

from tests.check.manifests import job

GPU = "nvidia.com/gpu"


def limit_range(type="Container", name="cap", **rule):
    spec = {"limits": [{"type": type, **rule}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": name}, "spec": spec}


def quota(hard, **scopes):
    spec = {"hard": hard, **scopes}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cap"}, "spec": spec}


def gang(request=None, limit=None, pods=1, *, name="cpu", spec=None, **more):
    sides = {"requests": request, "limits": limit}
    made = job({side: {name: n} for side, n in sides.items() if n is not None}, **more)
    made["spec"] |= {"parallelism": pods, **(spec or {})}
    return made


def _scope(name, operator, *values):
    term = {"scopeName": name, "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [term]}}


def _init(cpu, **fields):
    resources = {"limits": {"cpu": cpu}}
    return {"initContainers": [{"name": "init", "image": "i", "resources": resources, **fields}]}


CPU_4, RATIO_2, NONE = {"cpu": 4}, {"maxLimitRequestRatio": {"cpu": 2}}, {"pods": 0}
CRITICAL = "system-cluster-critical"
_ELSEWHERE = {"topologyKey": "zone", "namespaces": ["other"], "labelSelector": {}}
_PREFERRED = [{"weight": 1, "podAffinityTerm": _ELSEWHERE}]
_AFFINITY = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": _PREFERRED}}
_CROSS = _scope("CrossNamespacePodAffinity", "Exists")

CASES = [
    (limit_range(max=CPU_4), gang(1, 6), "limit of 6 cpu is above the 4"),
    (limit_range(max=CPU_4), gang(1, 4), None),
    (limit_range(max=CPU_4), gang(), None),
    (limit_range(max=CPU_4), gang(5), "above its own limit of 4"),
    (limit_range(max=CPU_4), gang(1, 1, **_init(5)), "limit of 5 cpu is above"),
    (limit_range(max=CPU_4), gang(1, 6, pods=0), None),
    (limit_range(min=CPU_4), gang(limit=2), "below the 4"),
    (limit_range(min=CPU_4), gang(), None),
    (limit_range(**RATIO_2), gang(1, 3), "over 2 times its request"),
    (limit_range(**RATIO_2), gang(1, 2), None),
    (limit_range(**RATIO_2), gang(1), "has no cpu limit"),
    (limit_range("Pod", max=CPU_4), gang(1, 3, **_init(3)), None),
    (limit_range("Pod", max=CPU_4), gang(1, 3, **_init(3, restartPolicy="Always")), "of 6 cpu"),
    (limit_range("Pod", max=CPU_4), gang(1), "a pod has no cpu limit"),
    (limit_range("Pod", min=CPU_4), gang(1), "a pod's request of 1 cpu is below"),
    (limit_range("Pod", min=CPU_4), gang(), "a pod has no cpu request"),
    (limit_range("Pod", **RATIO_2), gang(1, 3), "over 2 times"),
    (quota(CPU_4), gang(2, pods=3), "requests come to 6 cpu"),
    (quota(CPU_4), gang(2, pods=2), None),
    (quota(CPU_4), gang(2, pods=3, spec={"completions": 2}), None),
    (quota(CPU_4), gang(), "has no cpu request"),
    (quota({"limits.cpu": 4}), gang(1), "has no cpu limit"),
    (quota({"limits.cpu": 4}), gang(1, 3, pods=2), "limits come to 6 cpu"),
    (quota({"count/pods": 1}), gang(pods=2), "count of pods, 2"),
    (quota({f"requests.{GPU}": 1}), gang(limit=2, name=GPU), f"come to 2 {GPU}"),
    (quota({f"limits.{GPU}": 1}), gang(limit=2, name=GPU), None),
    (quota(NONE, scopes=["BestEffort"]), gang(), "count of pods"),
    (quota(NONE, scopes=["BestEffort"]), gang(1), None),
    (quota(NONE, scopes=["Terminating"]), gang(activeDeadlineSeconds=900), "count of pods"),
    (quota(NONE, scopes=["Terminating"]), gang(spec={"activeDeadlineSeconds": 900}), None),
    (quota(NONE, **_scope("PriorityClass", "In", CRITICAL)), gang(), None),
    (quota(NONE, **_scope("PriorityClass", "NotIn", CRITICAL)), gang(), "count of pods"),
    (quota(NONE, **_scope("PriorityClass", "Exists")), gang(priorityClassName=CRITICAL), "count"),
    (quota(NONE, **_CROSS), gang(affinity=_AFFINITY), "count of pods"),
    (quota(NONE, **_CROSS), gang(), None),
]
