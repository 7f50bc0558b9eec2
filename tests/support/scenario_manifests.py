"""Manifests from keyword arguments, so that a test shows only what matters to it."""

from gangline_kube import resources as kinds
from gangline_kube.cluster import Resource
from gangline_schemas import keys
from gangline_sim.objects import merged
from gangline_stack.nodes import node_manifest
from gangline_stack.pod_behaviour import PREFIX

GPU = "nvidia.com/gpu"
_TOPOLOGY = {
    "required": keys.REQUIRED_TOPOLOGY,
    "preferred": keys.PREFERRED_TOPOLOGY,
    "unconstrained": keys.UNCONSTRAINED_TOPOLOGY,
    "slices": keys.SLICE_TOPOLOGY,
    "size": keys.SLICE_SIZE,
    "layers": keys.SLICE_LAYERS,
}
_PREEMPTION = {
    "within": "withinClusterQueue",
    "reclaim": "reclaimWithinCohort",
    "borrowWithin": "borrowWithinCohort",
}


def resource_named(kind):
    return next(r for r in vars(kinds).values() if isinstance(r, Resource) and r.kind == kind)


def manifest(kind, name, **body):
    head = {"apiVersion": resource_named(kind).api_version, "kind": kind}
    return merged(head | {"metadata": {"name": name}}, body)


def take_resources(fields):
    """Removes the fields that name a resource, and returns them under their full names."""
    names = [key for key in fields if key in ("cpu", "memory", "pods", "gpus") or {*key} & {*"./"}]
    return {GPU if name == "gpus" else name: fields.pop(name) for name in names}


def behaviour(fields):
    """Removes the fields such as `run-for`, and returns them as a pod's annotations."""
    return {PREFIX + key: fields.pop(key) for key in list(fields) if "-" in key}


def configuration(**fields):
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **fields}


def flavor(name, fixed=False, **spec):
    annotations = {keys.CAPACITY: "fixed"} if fixed else {}
    return manifest("ResourceFlavor", name, metadata={"annotations": annotations}, spec=spec)


def node(name, labels=None, taints=(), cards=None, cordoned="", **resources):
    """`cards` has the product and the memory of each of HAMi's, by id."""
    listed = "".join(
        f"{id},10,{mib},100,{kind},0,true:" for id, (kind, mib) in (cards or {}).items()
    )
    marks = {keys.HAMI_CARDS: listed, keys.HAMI_CORDON: cordoned} if cards else {}
    amounts = take_resources(resources)
    return node_manifest(
        name, gpus=0, labels=labels, taints=taints, allocatable=amounts, annotations=marks
    )


def pool(name, machines, **partitions):
    """A pool, its flavor and its nodes. A partition is a size, then rules as lists."""
    fields = ("selector", "priority", "quota")
    listed = [
        {"name": key, "size": size, "rules": [dict(zip(fields, r, strict=False)) for r in rules]}
        for key, (size, *rules) in partitions.items()
    ]
    kind = {"name": "gpu8", "flavor": name, "partitions": listed}
    return [
        flavor(name, nodeLabels={"tier": name}),
        *(node(f"{name}-{n + 1}", {"tier": name}, gpus=8) for n in range(machines)),
        manifest("MachinePool", name, spec={"machineTypes": [kind]}),
    ]


def racks(**blocks):
    """A Topology, its flavor and its nodes. The second node of rack `a` is `a2`."""
    levels = [{"nodeLabel": label} for label in ("block", "rack", "kubernetes.io/hostname")]
    return [
        manifest("Topology", "dc", spec={"levels": levels}),
        flavor("default", nodeLabels={"tier": "gpu"}, topologyName="dc"),
        *(
            node(f"{rack}{n + 1}", {"tier": "gpu", "block": block, "rack": rack}, gpus=8)
            for block, sizes in blocks.items()
            for rack, size in sizes.items()
            for n in range(size)
        ),
    ]


def cohort(name, **fields):
    return manifest("Cohort", name, spec=_with_quotas(fields))


def cluster_queue(name, backfill=False, **fields):
    preemption = {full: fields.pop(short) for short, full in _PREEMPTION.items() if short in fields}
    annotations = fields.pop("annotations", {}) | ({keys.BACKFILL: "true"} if backfill else {})
    spec = {"namespaceSelector": {}, "preemption": preemption, **_with_quotas(fields)}
    return manifest("ClusterQueue", name, metadata={"annotations": annotations}, spec=spec)


def _with_quotas(fields):
    by_flavor = fields.pop("flavors", None) or {"default": take_resources(fields)}
    flavors = [
        {"name": name, "resources": [_quota(*each) for each in take_resources({**quotas}).items()]}
        for name, quotas in by_flavor.items()
    ]
    covered = [quota["name"] for quota in flavors[0]["resources"]]
    group = {"coveredResources": covered, "flavors": flavors}
    return fields | ({"resourceGroups": [group]} if covered else {})


def _quota(name, quota):
    return {"name": name} | (quota if isinstance(quota, dict) else {"nominalQuota": quota})


def job(name, queue, pods=1, priority=0, **fields):
    """`pod` and `job` are merged into the two specs, and `marks` annotate the template.

    A priority needs the class `pN`.
    """
    requests = {resource: str(amount) for resource, amount in take_resources(fields).items()}
    labels = {keys.QUEUE: queue, **fields.pop("labels", {})}
    if "type" in fields:
        labels[keys.WORKLOAD_TYPE] = fields.pop("type")
    if priority:
        labels[keys.PRIORITY_CLASS] = f"p{priority}"
    container = {"name": "main", "resources": fields.pop("resources", {"requests": requests})}
    pod = {"restartPolicy": "Never", "containers": [container], **fields.pop("pod", {})}
    if "claim" in fields:
        pod["resourceClaims"] = [{"name": "c", "resourceClaimTemplateName": fields.pop("claim")}]
    if "node" in fields:
        pod["nodeSelector"] = {"kubernetes.io/hostname": fields.pop("node")}
    metadata = {"labels": labels, "annotations": fields.pop("annotations", {})}
    if fields.pop("elastic", False):
        metadata["annotations"][keys.ELASTIC] = "true"
        fields.setdefault("completions", 1000)
    if "least" in fields:
        metadata["annotations"][keys.MIN_PARALLELISM] = str(fields.pop("least"))
    marks = dict(fields.pop("marks", {}))
    marks |= {key: str(fields.pop(name)) for name, key in _TOPOLOGY.items() if name in fields}
    if fields.pop("indexed", False):
        fields["job"] = {"completionMode": "Indexed"} | fields.get("job", {})
    spec = {
        "parallelism": pods,
        "completions": fields.pop("completions", pods),
        "template": {"metadata": {"annotations": marks | behaviour(fields)}, "spec": pod},
        **fields.pop("job", {}),
    }
    assert not fields, f"A job has no {', '.join(fields)}."
    return manifest("Job", name, metadata=metadata, spec=spec)
