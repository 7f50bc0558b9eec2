"""The cluster and the gangs that a seed picks."""

from dataclasses import dataclass
from typing import NamedTuple

from gangline_schemas import keys
from gangline_sim.objects import merged
from gangline_workloads.kinds.pod_members import GROUP_NAME, GROUP_SIZE
from tests.support import scenario_manifests as build

NODE_GPUS = 4
TIMEOUT_S = 40
_UNSCHEDULED_S = 30
PRIORITIES = (1, 5, 9)
_FAIR_STRATEGIES = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
_BEHAVIOURS = {
    "healthy": {},
    "never-ready": {"ready-after": "never"},
    "late": {"ready-after": f"{TIMEOUT_S}s"},
    "failing": {"fail-after": "15s"},
    "sickening": {"unready-after": "20s"},
}


class Quota(NamedTuple):
    nominal: int
    borrowing: int | None
    lending: int | None


@dataclass
class Queue:
    name: str
    cohort: str | None
    quotas: dict[str, Quota]
    options: dict


class Plan:
    """Each flavor has nodes of its own. The flavor `pool` is a pool's, and `fixed` is fixed."""

    def __init__(self, random):
        self.random = random
        self.flavors = random.sample(["elastic", "spare", "fixed", "pool"], random.randint(1, 2))
        self.nodes = {f"{f}-{n}": f for f in self.flavors for n in range(_node_count(random, f))}
        machines = self.node_count("pool")
        first = random.randint(1, machines) if machines else 0
        self.partitions = {"first": first, "second": machines - first}
        cohort = random.choice([None, "all", "all"])
        self.queues = {name: self._queue(name, cohort) for name in "ab"[: random.randint(1, 2)]}
        self.elastic_share = random.choice([0, 0.2, 0.8])
        self.views = random.random() < 0.25
        self.shortest_timeout_s = random.choice([TIMEOUT_S, TIMEOUT_S, _UNSCHEDULED_S])

    def node_count(self, flavor):
        return list(self.nodes.values()).count(flavor)

    def _queue(self, name, cohort):
        pick = self.random.choice
        quotas = {}
        for flavor in self.flavors:
            limits = (pick([None, None, 2]), pick([None, None, 2])) if cohort else (None, None)
            quotas[flavor] = Quota(pick([4, 6, 8]), *limits)
        options = {
            "within": pick(["Never", "LowerPriority", "LowerPriority"]),
            "reclaim": pick(["Never", "Any", "LowerPriority"]) if cohort else "Never",
            "queueingStrategy": pick(["BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"]),
            "backfill": self.random.random() < 0.15,
        }
        return Queue(name, cohort, quotas, options)

    def manifests(self):
        pick = self.random.choice
        readiness = {
            "timeout": f"{TIMEOUT_S}s",
            "recoveryTimeout": f"{TIMEOUT_S}s",
            "blockAdmission": pick([True, False]),
            "requeuingStrategy": {"backoffBaseSeconds": 5, "backoffLimitCount": 1},
        }
        if self.shortest_timeout_s == _UNSCHEDULED_S:
            readiness["unscheduledTimeout"] = f"{_UNSCHEDULED_S}s"
        history = pick([{}, {"gangline": {"history": "20s"}}])
        fair = pick([{}, {}, {"fairSharing": {"preemptionStrategies": _FAIR_STRATEGIES}}])
        yield build.configuration(waitForPodsReady=readiness, **history, **fair)
        for value in PRIORITIES:
            yield build.manifest("WorkloadPriorityClass", f"p{value}", value=value)
        for name in self.flavors:
            yield build.flavor(name, fixed=name == "fixed", nodeLabels={"flavor": name})
        yield from map(self.node, self.nodes)
        if "pool" in self.flavors:
            yield self._pool()
        for queue in self.queues.values():
            flavors = {name: {"gpus": _quota(quota)} for name, quota in queue.quotas.items()}
            fields = {"flavors": flavors, "cohortName": queue.cohort, **queue.options}
            min_runtime = {
                "metadata": {"annotations": pick([{}, {}, {}, {keys.MIN_RUNTIME: "20s"}])}
            }
            yield merged(build.cluster_queue(queue.name, **fields), min_runtime)
            yield build.manifest("LocalQueue", queue.name, spec={"clusterQueue": queue.name})

    def node(self, name):
        return build.node(name, labels={"flavor": self.nodes[name]}, gpus=NODE_GPUS)

    def _pool(self):
        def rules(favourite):
            return [{"selector": f"workload-type in ({favourite})", "priority": 9}, {"priority": 1}]

        partitions = [
            {"name": name, "size": size, "rules": rules(favourite)}
            for (name, size), favourite in zip(
                self.partitions.items(), ("service", "job"), strict=True
            )
        ]
        kind = {"name": "machine", "flavor": "pool", "partitions": partitions}
        return build.manifest("MachinePool", "pool", spec={"machineTypes": [kind]})

    def gang(self, name):
        """Its manifests."""
        pick, chance = self.random.choice, self.random.random
        health = "healthy" if chance() < 0.82 else pick(list(_BEHAVIOURS))
        fields = {
            "ready-after": pick(["0s", "2s"]),
            "run-for": pick(["5s", "30s", "60s", "never", "never"]),
            "terminate-after": pick(["0s", "0s", "3s", "20s", "150s", "never"]),
        } | _BEHAVIOURS[health]
        pods, kind = self.random.randint(1, 3), pick(["Job"] * 4 + ["PodGroup", "PyTorchJob"])
        job = build.job(
            name,
            pick(list(self.queues)),
            pods,
            pick(PRIORITIES),
            gpus=pick([1, 2, 2, 4]),
            annotations={keys.WORKLOAD_TYPE: pick(["job", "job", "service"])},
            job={"backoffLimit": pick([0, 2])},
            **fields,
        )
        if len(self.flavors) > 1 and chance() < 0.3:
            job = merged(job, {"metadata": {"annotations": {keys.REPLACE_AFTER: "10s"}}})
        if kind == "Job" and chance() < self.elastic_share:
            return [merged(job, self._elastic(pods))]
        if kind == "Job":
            return [merged(job, self._variant(pods))]
        return pod_group(job) if kind == "PodGroup" else [_pytorch(job)]

    def _elastic(self, pods):
        pick, marks = self.random.choice, {keys.ELASTIC: "true"}
        if self.random.random() < 0.7:
            marks[keys.MIN_PARALLELISM] = pick("112")
        if len(self.flavors) > 1 and self.random.random() < 0.2:
            marks[keys.FLAVOR_ORDER] = ",".join(self.flavors)
        spec = {"completions": pick([None, 6, 6]), "parallelism": pods + pick([0, 2])}
        return {"metadata": {"annotations": marks}, "spec": spec}

    def _variant(self, pods):
        def annotated(key, value):
            return {"metadata": {"annotations": {key: value}}}

        variants = [{}, {}, {"spec": {"completions": pods + 2}}, {"spec": {"completions": None}}]
        variants.append({"spec": {"activeDeadlineSeconds": 25}})
        if pods > 1:
            variants.append(annotated(keys.MIN_PARALLELISM, "1"))
        if len(self.flavors) > 1:
            variants.append(annotated(keys.FLAVOR_ORDER, ",".join(self.flavors)))
        return self.random.choice(variants)


def _node_count(random, flavor):
    """An elastic flavor mostly has nodes for its quota, or its every timeout would be excused."""
    return random.randint(2, 4) if flavor in ("fixed", "pool") else random.choice([2, 4, 6, 6])


def _quota(quota):
    return dict(zip(("nominalQuota", "borrowingLimit", "lendingLimit"), quota, strict=True))


def pod_group(job):
    name, size = job["metadata"]["name"], job["spec"]["parallelism"]
    pod = merged(job["spec"]["template"], {"apiVersion": "v1", "kind": "Pod"})
    pod = merged(pod, {"metadata": job["metadata"]})
    marks = {"labels": {GROUP_NAME: name}, "annotations": {GROUP_SIZE: str(size)}}
    return [merged(pod, {"metadata": marks | {"name": None, "generateName": f"{name}-"}})] * size


def _pytorch(job):
    template = job["spec"]["template"]
    small = [{"name": "main", "resources": {"requests": {build.GPU: "1"}}}]
    roles = {
        "Master": {"replicas": 1, "template": merged(template, {"spec": {"containers": small}})},
        "Worker": {"replicas": min(2, job["spec"]["parallelism"]), "template": template},
    }
    head = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": job["metadata"]}
    return head | {"spec": {"pytorchReplicaSpecs": roles, "runPolicy": {}}}
