"""Example workloads, grants for them, and what their operators would report."""

from pathlib import Path

import yaml

from gangline_schemas.api.configuration import parse_configuration
from gangline_schemas.gangs import Grant, Slice
from gangline_schemas.kinds import REGISTRY
from gangline_schemas.matching import Toleration
from gangline_sim.objects import merged
from gangline_workloads.kinds import KINDS, declared_kind
from gangline_workloads.kinds.pod_members import LWS_PREFIX
from gangline_workloads.kinds.training_runtimes import RUNTIMES

EXAMPLES = Path(__file__).parents[2] / "examples" / "kinds"
CUSTOM_KINDS = tuple(kind.kind for kind in REGISTRY if "." in kind.group)
DECLARING = (EXAMPLES.parent / "declared-kind.yaml").read_text()
[SWEEP] = parse_configuration(DECLARING).kinds
EVERY_KIND = KINDS | {"Sweep": declared_kind(SWEEP)}
SPOT = Toleration(key="spot", operator="Exists", effect="NoSchedule")
ENDED = "2026-01-01T00:00:00Z"


def examples(kind, namespace="default"):
    return [obj for obj in everything_in(kind, namespace) if obj["kind"] != "TrainingRuntime"]


def everything_in(kind, namespace="default"):
    objects = list(yaml.safe_load_all((EXAMPLES / f"{kind.lower()}.yaml").read_text()))
    for obj in objects:
        obj["metadata"]["namespace"] = namespace
    return objects


def example(kind, *, annotations=None, labels=None, status=None, **spec):
    """As if the API server had stored it."""
    [obj] = examples(kind)
    obj["metadata"] |= {"uid": "u1", "resourceVersion": "1", "annotations": annotations or {}}
    obj["metadata"]["labels"] |= labels or {}
    if kind == "TrainJob":
        obj["runtime"] = everything_in(kind)[0]["spec"]
    return obj | {"spec": obj["spec"] | spec, "status": status or {}}


def grant_for(seen, reduced=None, **overrides):
    given = {"node_labels": {"pool": "a"}, "tolerations": (SPOT,)} | overrides
    slices = tuple(
        Slice(pod_set=each.name, count=each.count, flavors={"cpu": "a"}, amounts={}, **given)
        for each in seen.spec.pod_sets
    )
    return Grant(cluster_queue="research", slices=slices, reduced=reduced or {})


def minimal_crds():
    workloads = (EVERY_KIND[kind].resource for kind in (*CUSTOM_KINDS, "Sweep"))
    return list(map(minimal_crd, (*workloads, *RUNTIMES, KINDS["LeaderWorkerSet"].parents)))


def stateful_sets_of(lws):
    """Those that the operator would make for a LeaderWorkerSet's first replica."""
    name, group = lws["metadata"]["name"], lws["spec"]["leaderWorkerTemplate"]

    def stateful_set(own, role, first, count, marks):
        labels = {f"{LWS_PREFIX}name": name, "role": role}
        marks = marks | {f"{LWS_PREFIX}size": str(group["size"])}
        metadata = {"labels": labels, "annotations": marks}
        owner = {key: lws[key] for key in ("apiVersion", "kind")} | {"controller": True}
        owner |= {key: lws["metadata"][key] for key in ("name", "uid")}
        spec = {
            "replicas": count,
            "ordinals": {"start": first},
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": merged(group[f"{role}Template"], {"metadata": metadata}),
        }
        where = {"name": own, "namespace": lws["metadata"]["namespace"], "ownerReferences": [owner]}
        return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": where, "spec": spec}

    led = {f"{LWS_PREFIX}leader-name": f"{name}-0"}
    workers = stateful_set(f"{name}-0", "worker", 1, group["size"] - 1, led)
    return [stateful_set(name, "leader", 0, 1, {}), workers]


def minimal_crd(resource):
    group, version = resource.api_version.split("/")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{resource.plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def conditions(*names):
    return {
        "conditions": [{"type": n, "status": "True", "lastTransitionTime": ENDED} for n in names]
    }


def _kubeflow(first):
    def report(count, *names):
        replicas = {first: {"active": min(count, 1)}, "Worker": {"active": max(count - 1, 0)}}
        return conditions(*names) | {"replicaStatuses": replicas}

    return {
        "partial": report(2, "Running"),
        "ready": report(3, "Running"),
        "halted": report(0, "Suspended"),
        "finished": report(0, "Succeeded"),
    }


def _jobset(leader, workers, *names):
    jobs = [{"name": "leader", "ready": leader}, {"name": "workers", "ready": workers}]
    return conditions(*names) | {"replicatedJobsStatus": jobs}


def _ray(state, workers):
    return {"state": state, "desiredWorkerReplicas": 2, "readyWorkerReplicas": workers}


def _ray_job(stage, cluster=None, **rest):
    return {"jobDeploymentStatus": stage, "rayClusterStatus": cluster} | rest


def _train_job(prepare, node, *names):
    jobs = [{"name": "prepare", "ready": prepare}, {"name": "node", "ready": node}]
    return conditions(*names) | {"jobsStatus": jobs}


def _spark(state, *executors, **rest):
    states = dict(zip("ab", executors, strict=False)) or None
    return {"applicationState": {"state": state}, "executorState": states} | rest


REPORTS = {
    "Sweep": {
        "partial": {"phase": "Starting"},
        "ready": {"phase": "Running"},
        "halted": {"phase": "Paused"},
        "finished": conditions("Succeeded"),
    },
    "TrainJob": {
        "partial": _train_job(1, 0),
        "ready": _train_job(1, 1),
        "halted": _train_job(0, 0, "Suspended"),
        "finished": _train_job(0, 0, "Complete"),
    },
    "RayService": {"partial": conditions(), "ready": conditions("Ready"), "halted": {}},
    "AppWrapper": {
        "partial": conditions("ResourcesDeployed") | {"phase": "Running"},
        "ready": conditions("ResourcesDeployed", "PodsReady") | {"phase": "Running"},
        "halted": conditions() | {"phase": "Suspended"},
        "finished": conditions("ResourcesDeployed") | {"phase": "Succeeded"},
    },
    "SparkApplication": {
        "partial": _spark("RUNNING", "RUNNING", "PENDING"),
        "ready": _spark("RUNNING", "RUNNING", "COMPLETED"),
        "halted": _spark("SUSPENDED"),
        "finished": _spark("COMPLETED", terminationTime=ENDED),
    },
    "JobSet": {
        "partial": _jobset(1, 0),
        "ready": _jobset(1, 1),
        "halted": _jobset(0, 0, "Suspended"),
        "finished": _jobset(0, 0, "Completed"),
    },
    "RayCluster": {
        "partial": _ray("ready", 1),
        "ready": _ray("ready", 2),
        "halted": _ray("suspended", 0),
    },
    "RayJob": {
        "partial": _ray_job("Running", _ray("ready", 1)),
        "ready": _ray_job("Running", _ray("ready", 2)),
        "halted": _ray_job("Suspended"),
        "finished": _ray_job("Complete", jobStatus="SUCCEEDED", endTime=ENDED),
    },
    "PyTorchJob": _kubeflow("Master"),
    "TFJob": _kubeflow("Chief"),
    "XGBoostJob": _kubeflow("Master"),
    "JAXJob": _kubeflow("Master"),
    "PaddleJob": _kubeflow("Master"),
    "MPIJob": _kubeflow("Launcher"),
}
