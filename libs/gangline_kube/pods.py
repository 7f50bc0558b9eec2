"""Pods and pod specs: what they ask for, where they may run, and pinning them."""

from collections.abc import Iterable
from typing import Literal

from gangline_kube.cluster import Cluster, Object, Refused
from gangline_kube.objects import (
    MAX_LABEL,
    annotations_of,
    controller_of,
    count_in,
    dig,
    draft_of,
    labels_of,
    section,
    time_ms,
    version_of,
    write,
)
from gangline_kube.resources import PODS
from gangline_schemas import keys
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import Constraints, Container, Pin, PodShape, Slice
from gangline_schemas.inputs import CardUse, Gone, Membership, PodSeen
from gangline_schemas.matching import NodeTerm, Requirement, Toleration
from gangline_schemas.quantities import to_amounts

SOURCE = "Pod"
MAIN = "main"
ALLOCATED_CARDS = "hami.io/vgpu-devices-allocated"
# Kueue's topology gate is left on a template that it started, and nobody else would lift it.
INJECTED_GATES = (keys.PLACEMENT_GATE, "kueue.x-k8s.io/topology")
# Kueue's is on the pods that were waiting when we took over.
ADMISSION_GATES = (keys.ADMISSION_GATE, "kueue.x-k8s.io/admission")
_OUR_GATES = (*INJECTED_GATES, *ADMISSION_GATES)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NODE_NAME = "metadata.name"
_OWNER_UID_LABELS = (
    "jobset.sigs.k8s.io/jobset-uid",
    "batch.kubernetes.io/controller-uid",
    "controller-uid",
)


def shape_of(spec: Object) -> PodShape:
    containers = [
        _container(entry, "sidecar" if entry.get("restartPolicy") == "Always" else "init")
        for entry in spec.get("initContainers") or ()
    ]
    containers += [_container(entry, "main") for entry in spec["containers"]]
    return PodShape(
        containers=tuple(containers),
        pod_level=_container(spec, "main") if spec.get("resources") else None,
        overhead=_amounts(spec.get("overhead")) or None,
        runtime_class=spec.get("runtimeClassName"),
    )


def constraints_of(template: Object) -> Constraints:
    spec, annotations = template["spec"], annotations_of(template)
    return Constraints(
        node_selector=spec.get("nodeSelector") or {},
        affinity=tuple(map(_node_term, _affinity_terms(spec))) or None,
        tolerations=tuple(map(Toleration.model_validate, spec.get("tolerations") or ())),
        node_name=spec.get("nodeName") or None,
        required_topology=annotations.get(keys.REQUIRED_TOPOLOGY),
        preferred_topology=annotations.get(keys.PREFERRED_TOPOLOGY),
        unmodelled=_unmodelled(spec),
    )


def has_gate(spec: Object, *names: str) -> bool:
    return any(gate["name"] in names for gate in spec.get("schedulingGates") or ())


def awaits_pin(pod: Object) -> bool:
    """No gate can be added to a pod, so a plain pod's admission gate serves for placement too."""
    spec = pod["spec"]
    if has_gate(spec, *ADMISSION_GATES):
        stamp = annotations_of(pod).get(keys.STAMP, "")
        return stamp.startswith(pod["metadata"]["uid"]) and stamp.endswith("/start")
    return has_gate(spec, keys.PLACEMENT_GATE)


def is_finished(pod: Object) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def ended_ms(pod: Object) -> int | None:
    """When the last container of a finished pod ended."""
    status = pod.get("status") or {}
    containers = (status.get("initContainerStatuses") or []) + (
        status.get("containerStatuses") or []
    )
    times = (dig(entry, "state", "terminated", "finishedAt") for entry in containers)
    # The kubelet reports the epoch for a container whose end it did not see.
    return time_ms(max(filter(None, times), default=None)) or None


def project_pod(pod: Object) -> PodSeen | Gone | None:
    """None for a pod that does not matter yet: it is in no gang and on no node."""
    meta, spec = pod["metadata"], pod["spec"]
    if is_finished(pod):
        return Gone(source=SOURCE, uid=meta["uid"], version=version_of(pod), at_ms=ended_ms(pod))
    gated = awaits_pin(pod)
    # A pod that waits for admission holds nothing, even if it was copied from a running one.
    member = _membership(pod) if gated or not has_gate(spec, *ADMISSION_GATES) else None
    node = spec.get("nodeName") or None
    if member is None and node is None:
        return None
    return PodSeen(
        source=SOURCE,
        uid=meta["uid"],
        version=version_of(pod),
        namespace=meta["namespace"],
        name=meta["name"],
        created_ms=time_ms(meta.get("creationTimestamp")) or 0,
        shape=shape_of(spec),
        member=member,
        node=node,
        gated=gated,
        pinned_to=_pinned_to(spec) if member and not gated else None,
        cards=_cards(annotations_of(pod).get(ALLOCATED_CARDS)),
        gone_by_ms=time_ms(meta.get("deletionTimestamp")),
    )


async def pin(cluster: Cluster, live_pod: Object, pin: Pin, piece: Slice) -> None:
    """Tie a gated pod to its node or flavor, and lift our gate, in one write."""
    if not awaits_pin(live_pod):
        return
    draft = draft_of(live_pod)
    spec = draft["spec"]
    if pin.node is not None:
        _require_node(spec, pin.node)
    if pin.span is not None or has_gate(spec, *ADMISSION_GATES):
        add_selector(spec, piece.node_labels)
        add_tolerations(spec, piece.tolerations)
    if pin.span is not None:
        # A flavor's name may be too long for a label.
        where = "labels" if len(pin.span) <= MAX_LABEL else "annotations"
        draft["metadata"][where][keys.SPAN] = pin.span
    remove_gates(spec, (keys.PLACEMENT_GATE, *ADMISSION_GATES))
    await write(cluster, PODS, live_pod, draft)


def add_selector(spec: Object, node_labels: dict[str, str]) -> list[str]:
    """Returns the keys that were not there before."""
    present = spec.get("nodeSelector") or {}
    for key, value in node_labels.items():
        if present.get(key, value) != value:
            raise Refused(
                f"nodeSelector has {key}={present[key]}, but the flavor needs {key}={value}. "
                "Remove that key, or use a queue whose flavor matches it."
            )
    if added := [key for key in node_labels if key not in present]:
        spec["nodeSelector"] = present | node_labels
    return added


def add_tolerations(spec: Object, tolerations: Iterable[Toleration]) -> list[Object]:
    """Returns those that were not there before."""
    present = spec.get("tolerations") or []
    known = [Toleration.model_validate(entry) for entry in present]
    added = [
        toleration.model_dump(exclude_defaults=True) | {"operator": toleration.operator}
        for toleration in dict.fromkeys(tolerations)
        if toleration not in known
    ]
    if added:
        spec["tolerations"] = present + added
    return added


def remove_gates(spec: Object, names: tuple[str, ...]) -> None:
    gates = spec.pop("schedulingGates", None) or ()
    if others := [gate for gate in gates if gate["name"] not in names]:
        spec["schedulingGates"] = others


def _amounts(quantities: Object | None) -> Amounts:
    return to_amounts(quantities) if quantities else {}


def _container(entry: Object, role: Literal["main", "init", "sidecar"]) -> Container:
    resources = entry.get("resources") or {}
    return Container(
        role=role,
        requests=_amounts(resources.get("requests")),
        limits=_amounts(resources.get("limits")),
    )


def _affinity_terms(spec: Object) -> list[Object]:
    return dig(spec, "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms") or []


def _node_term(term: Object) -> NodeTerm:
    return NodeTerm(
        labels=tuple(map(Requirement.model_validate, term.get("matchExpressions") or ())),
        fields=tuple(map(Requirement.model_validate, term.get("matchFields") or ())),
    )


def _unmodelled(spec: Object) -> str | None:
    volumes = spec.get("volumes") or ()
    if any("persistentVolumeClaim" in volume or "ephemeral" in volume for volume in volumes):
        return "a persistent volume"
    if any(dig(spec, "affinity", kind, _REQUIRED) for kind in ("podAffinity", "podAntiAffinity")):
        return "pod affinity"
    spreads = spec.get("topologySpreadConstraints") or ()
    if any(spread.get("whenUnsatisfiable") != "ScheduleAnyway" for spread in spreads):
        return "a topology spread constraint"
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        ports = container.get("ports") or ()
        if any(port.get("hostPort") or spec.get("hostNetwork") for port in ports):
            return "a host port"
    for gate in spec.get("schedulingGates") or ():
        if gate["name"] not in _OUR_GATES:
            return f"the scheduling gate {gate['name']}"
    return None


def _membership(pod: Object) -> Membership | None:
    labels = labels_of(pod)
    gang = labels.get(keys.GANG) or _foreign_gang(pod, labels)
    if gang is None:
        return None
    return Membership(
        gang=gang,
        attempt=count_in(labels, keys.ATTEMPT),
        pod_set=labels.get(keys.POD_SET, MAIN),
        queue=labels.get(keys.LOCAL_QUEUE),
        span=labels.get(keys.SPAN) or annotations_of(pod).get(keys.SPAN),
        node_selector=pod["spec"].get("nodeSelector") or {},
    )


def _foreign_gang(pod: Object, labels: dict[str, str]) -> str | None:
    """The workload of a pod that we did not start."""
    for key in _OWNER_UID_LABELS:
        if key in labels:
            return labels[key]
    owner = controller_of(pod) if keys.POD_SET in labels else None
    return owner["uid"] if owner else None


def _require_node(spec: Object, node: str) -> None:
    field = {"key": _NODE_NAME, "operator": "In", "values": [node]}
    if not (terms := _affinity_terms(spec)):
        required = section(spec, "affinity", "nodeAffinity", _REQUIRED)
        required["nodeSelectorTerms"] = [{"matchFields": [field]}]
    for term in terms:
        if any(term.values()):  # An empty term matches nothing, and must go on doing so.
            term["matchFields"] = [*(term.get("matchFields") or ()), field]


def _pinned_to(spec: Object) -> str | None:
    last_fields = [
        (term.get("matchFields") or [{}])[-1]
        for term in _affinity_terms(spec)
        if any(term.values())
    ]
    if not last_fields or any(field != last_fields[0] for field in last_fields):
        return None
    names = last_fields[0].get("values") or []
    return names[0] if last_fields[0].get("operator") == "In" and len(names) == 1 else None


def _cards(annotation: str | None) -> tuple[CardUse, ...] | None:
    """HAMi writes `uuid,type,memory,cores:` for each card, and `;` after each container."""
    if not annotation:
        return None
    cards = [entry.split(",") for entry in annotation.replace(";", ":").split(":") if entry]
    try:
        return tuple(
            CardUse(card=card[0], memory_mib=int(card[2]), cores=int(card[3]))
            for card in cards
            if card[0]
        )
    except (IndexError, ValueError):
        return None  # The pod is then counted by its requests, as before HAMi annotated it.
