"""What we write on a pod spec to hold it and say where it runs: gates, flavors and pins."""

from collections.abc import Iterable

from gangline_kube.cluster import Cluster, Object, Refused
from gangline_kube.objects import MAX_LABEL, annotations_of, dig, draft_of, section, write
from gangline_kube.resources import PODS
from gangline_schemas import keys
from gangline_schemas.gangs import Pin, Slice
from gangline_schemas.matching import Toleration

# Kueue's topology gate is left on a template that it started, and nobody else would lift it.
KUEUE_TOPOLOGY_GATE = "kueue.x-k8s.io/topology"
# Kueue's admission gate is on the pods that were waiting when we took over.
KUEUE_ADMISSION_GATE = "kueue.x-k8s.io/admission"
# A pod with one of these starts once it has a place in its gang's slices. The second is Kueue's.
SLOT_GATES = (keys.PLACEMENT_GATE, keys.ELASTIC)
INJECTED_GATES = (*SLOT_GATES, KUEUE_TOPOLOGY_GATE)
ADMISSION_GATES = (keys.ADMISSION_GATE, KUEUE_ADMISSION_GATE)
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def has_gate(spec: Object, *names: str) -> bool:
    return any(gate["name"] in names for gate in spec.get("schedulingGates") or ())


def remove_gates(spec: Object, names: tuple[str, ...]) -> None:
    gates = spec.pop("schedulingGates", None) or ()
    if others := [gate for gate in gates if gate["name"] not in names]:
        spec["schedulingGates"] = others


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


def awaits_pin(pod: Object) -> bool:
    """No gate can be added to a pod, so a plain pod's admission gate serves for placement too."""
    spec = pod["spec"]
    if has_gate(spec, *ADMISSION_GATES):
        stamp = annotations_of(pod).get(keys.STAMP, "")
        return stamp.startswith(pod["metadata"]["uid"]) and stamp.endswith("/start")
    return has_gate(spec, *SLOT_GATES)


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
        add_tolerations(spec, piece.pod_tolerations)
    if pin.span is not None:
        # A flavor's name may be too long for a label.
        where = "labels" if len(pin.span) <= MAX_LABEL else "annotations"
        draft["metadata"][where][keys.SPAN] = pin.span
    remove_gates(spec, (*SLOT_GATES, *ADMISSION_GATES))
    await write(cluster, PODS, live_pod, draft)


def pinned_to(spec: Object) -> str | None:
    last_fields = [
        (term.get("matchFields") or [{}])[-1] for term in affinity_terms(spec) if any(term.values())
    ]
    if not last_fields or any(field != last_fields[0] for field in last_fields):
        return None
    names = last_fields[0].get("values") or []
    return names[0] if last_fields[0].get("operator") == "In" and len(names) == 1 else None


def affinity_terms(spec: Object) -> list[Object]:
    return dig(spec, "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms") or []


def _require_node(spec: Object, node: str) -> None:
    field = {"key": "metadata.name", "operator": "In", "values": [node]}
    if not (terms := affinity_terms(spec)):
        required = section(spec, "affinity", "nodeAffinity", REQUIRED)
        required["nodeSelectorTerms"] = [{"matchFields": [field]}]
    for term in terms:
        if any(term.values()):  # An empty term matches nothing, and must go on doing so.
            term["matchFields"] = [*(term.get("matchFields") or ()), field]
