"""What a pod spec asks for, and where it may run."""

from typing import Literal

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, dig
from gangline_schemas.gangs import Constraints, Container, PodShape, Template
from gangline_schemas.matching import NodeTerm, Requirement, Toleration
from gangline_schemas.quantities import to_amounts
from gangline_workloads.hami import card_filter
from gangline_workloads.steering import ADMISSION_GATES, INJECTED_GATES, REQUIRED, affinity_terms
from gangline_workloads.topology import read_topology

MAIN = "main"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_OUR_GATES = (*INJECTED_GATES, *ADMISSION_GATES)


def shape_of(spec: Object) -> PodShape:
    containers = [
        _container(entry, "sidecar" if entry.get("restartPolicy") == "Always" else "init")
        for entry in spec.get("initContainers") or ()
    ]
    containers += [_container(entry, "main") for entry in spec["containers"]]
    claims = (each.get("resourceClaimTemplateName") for each in spec.get("resourceClaims") or ())
    return PodShape(
        containers=tuple(containers),
        pod_level=_container(spec, "main") if spec.get("resources") else None,
        overhead=to_amounts(spec.get("overhead")) or None,
        runtime_class=spec.get("runtimeClassName"),
        claims=tuple(filter(None, claims)) or None,
    )


def constraints_of(template: Object) -> Constraints:
    spec, annotations = template["spec"], annotations_of(template)
    return Constraints(
        node_selector=spec.get("nodeSelector") or {},
        affinity=tuple(map(_node_term, affinity_terms(spec))) or None,
        tolerations=tuple(map(Toleration.model_validate, spec.get("tolerations") or ())),
        node_name=spec.get("nodeName") or None,
        cards=card_filter(annotations),
        unmodelled=_unmodelled(spec),
        **read_topology(annotations).fields,
    )


def template_of(spec: Object, *, late: bool) -> Template:
    affinities = [dig(spec, "affinity", kind) or {} for kind in ("podAffinity", "podAntiAffinity")]
    terms = [term for each in affinities for term in each.get(REQUIRED) or ()]
    terms += [w["podAffinityTerm"] for each in affinities for w in each.get(_PREFERRED) or ()]
    return Template(
        priority_class=spec.get("priorityClassName") or None,
        terminating=spec.get("activeDeadlineSeconds") is not None,
        cross_namespace_affinity=any(
            term.get("namespaces") or term.get("namespaceSelector") is not None for term in terms
        ),
        late=late,
    )


def _container(entry: Object, role: Literal["main", "init", "sidecar"]) -> Container:
    resources = entry.get("resources") or {}
    requests, limits = to_amounts(resources.get("requests")), to_amounts(resources.get("limits"))
    return Container(role=role, requests=requests, limits=limits)


def _node_term(term: Object) -> NodeTerm:
    return NodeTerm(
        labels=tuple(map(Requirement.model_validate, term.get("matchExpressions") or ())),
        fields=tuple(map(Requirement.model_validate, term.get("matchFields") or ())),
    )


def _unmodelled(spec: Object) -> str | None:
    volumes = spec.get("volumes") or ()
    if any("persistentVolumeClaim" in volume or "ephemeral" in volume for volume in volumes):
        return "a persistent volume"
    if any(dig(spec, "affinity", kind, REQUIRED) for kind in ("podAffinity", "podAntiAffinity")):
        return "pod affinity"
    if spec.get("schedulingGroup"):
        return "a scheduling group"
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
