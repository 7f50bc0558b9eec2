from gangline_scheduler.capacity.nodes import Need, Nodes
from gangline_scheduler.capacity.requests import pod_total
from gangline_schemas.gangs import Constraints, Container, PodShape
from gangline_schemas.inputs import Card, Membership, NodeSeen, PodSeen
from gangline_schemas.policy import Packing

GPU = "nvidia.com/gpu"
CORES = "nvidia.com/gpucores"
MEMORY = "nvidia.com/gpumem"
PACK = Packing()
SPREAD = Packing(strategy="LeastAllocated")


def node(name, gpus=8, *, has=None, **fields):
    allocatable = {"cpu": 32_000, "pods": 110} | ({GPU: gpus} if gpus else {}) | (has or {})
    return NodeSeen(
        source="nodes", uid=name, version=1, name=name, allocatable=allocatable, **fields
    )


def card(name, memory_mib=24_000, slots=10, healthy=True):
    return Card(id=name, slots=slots, memory_mib=memory_mib, cores=100, healthy=healthy)


def need(*containers, exclusive=False, **constraints):
    shape = PodShape(containers=tuple(Container(limits=c) for c in containers or [{GPU: 1}]))
    return Need(pod_total(shape), shape, Constraints(**constraints), exclusive)


def pod(name, on, like=None, gang=None, pod_set="main", attempt=1, span=None, **fields):
    return PodSeen(
        source="pods",
        uid=name,
        version=1,
        namespace="ns",
        name=name,
        created_ms=0,
        shape=(like or need()).shape,
        member=gang and Membership(gang=gang, attempt=attempt, pod_set=pod_set, span=span),
        node=on,
        **fields,
    )


def cluster(*seen):
    nodes = Nodes()
    for each in seen:
        (nodes.set_node if isinstance(each, NodeSeen) else nodes.set_pod)(each)
    return nodes


def free_gpus(nodes):
    return [report.free[GPU] for report in nodes.report()]
