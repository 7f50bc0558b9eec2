"""Policy manifests for tests: builders, and objects that each break one rule."""

import yaml


def kueue(kind, spec=None, name="sample", version="v1beta2", annotations=None, **fields):
    """`spec` may be YAML text."""
    metadata = {"name": name} | ({"annotations": annotations} if annotations else {})
    body = {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": kind, "metadata": metadata}
    if spec is not None:
        body["spec"] = yaml.safe_load(spec) if isinstance(spec, str) else spec
    return body | fields


def group(flavor="standard", resources=("cpu",), **quota):
    quotas = [{"name": name, "nominalQuota": 8} | quota for name in resources]
    return {"coveredResources": list(resources), "flavors": [{"name": flavor, "resources": quotas}]}


def cluster_queue(*groups, **spec):
    return kueue("ClusterQueue", {"resourceGroups": list(groups or [group()]), **spec})


def pool(*partitions, name="reserved", flavor="gpu8"):
    return {
        "apiVersion": "gangline.io/v1alpha1",
        "kind": "MachinePool",
        "metadata": {"name": name},
        "spec": {"machineTypes": [{"name": "m", "flavor": flavor, "partitions": [*partitions]}]},
    }


def _lending(nominal, lending):
    return cluster_queue(group(nominalQuota=nominal, lendingLimit=lending), cohortName="all")


_TWO = group(resources=("cpu", "memory"))
_HOST = "{nodeLabel: kubernetes.io/hostname}"

# Each object, with the field that is at fault.
BAD_OBJECTS = [
    (cluster_queue(group(nominalQuota=-1)), "nominalQuota"),
    (cluster_queue(group(nominalQuota="-1Gi")), "nominalQuota"),
    (cluster_queue(group(nominalQuota="36GB")), "nominalQuota"),
    (cluster_queue(group(nominalQuota=0.5)), "nominalQuota"),
    (cluster_queue(group(nominalQuota=None)), "nominalQuota"),
    (cluster_queue(group(borrowingLimit=1)), "borrowingLimit"),
    (cluster_queue(group(lendingLimit=1)), "lendingLimit"),
    (_lending(8, 9), "lendingLimit"),
    (_lending("1Gi", "1025Mi"), "lendingLimit"),
    (_lending("1500m", 2), "lendingLimit"),
    (_lending(1, "1001m"), "lendingLimit"),
    (cluster_queue(_TWO | {"coveredResources": ["memory", "cpu"]}), "resources"),
    (cluster_queue(_TWO | {"coveredResources": ["cpu"]}), "resources"),
    (cluster_queue(_TWO | {"flavors": []}), "flavors"),
    (cluster_queue(_TWO | {"flavors": _TWO["flavors"] * 2}), "flavors"),
    (cluster_queue(group(resources=("cpu", "cpu"))), "coveredResources"),
    (cluster_queue(group(resources=("not a name",))), "coveredResources"),
    (cluster_queue(group("a"), group("b")), "covered"),
    (cluster_queue(group("a"), group("a", ("memory",))), "flavor"),
    (cluster_queue(*(group(f"f{n}", (f"r{n}",)) for n in range(17))), "resourceGroups"),
    (cluster_queue(cohort="a", cohortName="b"), "cohort"),
    (cluster_queue(cohortName="Not_A_Name"), "cohortName"),
    (cluster_queue(queueingStrategy="FIFO"), "queueingStrategy"),
    (cluster_queue(queingStrategy="StrictFIFO"), "queingStrategy"),
    (cluster_queue(preemption={"borrowWithinCohort": {"policy": "LowerPriority"}}), "borrowWithin"),
    (cluster_queue(flavorFungibility={"preference": "PreemptionOverBorrowing"}), "preference"),
    (cluster_queue(fairSharing={"weight": "1n"}), "weight"),
    (cluster_queue(fairSharing={"weight": -1}), "weight"),
    (cluster_queue(namespaceSelector={"matchLabels": {"team": "a b"}}), "matchLabels"),
    (
        cluster_queue(namespaceSelector={"matchExpressions": [{"key": "a", "operator": "In"}]}),
        "values",
    ),
    (
        cluster_queue(
            admissionChecks=["a"], admissionChecksStrategy={"admissionChecks": [{"name": "a"}]}
        ),
        "admissionChecks",
    ),
    (kueue("Cohort", {"resourceGroups": [group(borrowingLimit=1)]}), "borrowingLimit"),
    (kueue("LocalQueue", "{}"), "clusterQueue"),
    (kueue("ResourceFlavor", "topologyName: racks"), "topologyName"),
    (kueue("ResourceFlavor", "nodeLabels: {a b: c}"), "key|nodeLabels"),
    (kueue("ResourceFlavor", "nodeTaints: [{key: a, effect: Never}]"), "effect"),
    (kueue("ResourceFlavor", "tolerations: [{value: a}]"), "operator"),
    (kueue("ResourceFlavor", "tolerations: [{key: a, operator: Exists, value: b}]"), "value"),
    (kueue("ResourceFlavor", "tolerations: [{key: a, tolerationSeconds: 5}]"), "effect"),
    (kueue("Topology", "levels: [{nodeLabel: rack}, {nodeLabel: rack}]"), "levels"),
    (kueue("Topology", f"levels: [{_HOST}, {{nodeLabel: rack}}]"), "lowest level"),
    (kueue("WorkloadPriorityClass"), "value"),
    (kueue("WorkloadPriorityClass", value=2**31), "value"),
]

GOOD_OBJECTS = [
    kueue("ClusterQueue"),
    _lending("1Gi", "1024Mi"),
    _lending(2, "1500m"),
    _lending("10", 9),
    cluster_queue(
        group("a"), group("b", ("memory", "example.com/gpu")), cohort="x", cohortName="x"
    ),
    cluster_queue(fairSharing={"weight": "0"}),
    cluster_queue(flavorFungibility={"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}),
    cluster_queue(
        flavorFungibility={
            "whenCanBorrow": "TryNextFlavor",
            "preference": "PreemptionOverBorrowing",
        }
    ),
    cluster_queue(admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}),
    kueue("Cohort", {"parentName": "root", "resourceGroups": [group(lendingLimit=99)]}),
    kueue("LocalQueue", "{clusterQueue: main, fairSharing: {weight: 2}}"),
    kueue("ResourceFlavor", "{nodeLabels: {a.io/b: c}, tolerations: [{operator: Exists}]}"),
    kueue("Topology", f"levels: [{{nodeLabel: rack}}, {_HOST}]"),
    kueue("WorkloadPriorityClass", value=-5, description="Scavengers"),
]

_HAMI_QUOTAS = {
    "cpu": 9,
    "memory": "36Gi",
    "pods": 5,
    "nvidia.com/gpualloc": "10",
    "nvidia.com/total-gpucores": "1000",
    "nvidia.com/total-gpumem": "20000",
}
_HAMI_FLAVOR = {
    "name": "shared-cards",
    "resources": [{"name": name, "nominalQuota": n} for name, n in _HAMI_QUOTAS.items()],
}
_HAMI_GROUP = {"coveredResources": list(_HAMI_QUOTAS), "flavors": [_HAMI_FLAVOR]}
HAMI_QUEUES = [
    kueue(
        "ClusterQueue",
        {"namespaceSelector": {}, "resourceGroups": [_HAMI_GROUP]},
        "hami",
        "v1beta1",
    ),
    kueue("ResourceFlavor", None, "shared-cards", "v1beta1"),
    kueue("LocalQueue", "clusterQueue: hami", "team", "v1beta1"),
]
