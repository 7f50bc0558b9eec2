"""The annotation that lets a workload be scaled while it runs."""

from collections.abc import Iterable

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of
from gangline_schemas import keys
from gangline_schemas.gangs import GangSpec, InadmissibleReason
from gangline_workloads.options import invalid_value
from gangline_workloads.steering import SLOT_GATES, has_gate


def is_elastic(workload: Object) -> bool:
    return annotations_of(workload).get(keys.ELASTIC, "").lower() == "true"


def are_gated(templates: Iterable[Object], gates: tuple[str, ...] = SLOT_GATES) -> bool:
    """A workload that got the annotation after its start would make pods that nothing holds."""
    return all(has_gate(template["spec"], *gates) for template in templates)


def with_refusal(spec: GangSpec) -> GangSpec:
    """Slices and groups are placed as a whole, which a few more pods would not be."""
    constraints = (pod_set.constraints for pod_set in spec.pod_sets)
    if spec.inadmissible or not any(
        each.slice_layers or each.pod_set_group for each in constraints
    ):
        return spec
    fix = "a pod set with topology slices or a group cannot grow, so remove one or the other"
    return spec.evolve(inadmissible=invalid_value(keys.ELASTIC, "true", fix))


def problem(workload: Object, templates: Iterable[Object]) -> InadmissibleReason | None:
    value = annotations_of(workload).get(keys.ELASTIC, "false")
    if value.lower() not in ("true", "false"):
        return invalid_value(keys.ELASTIC, value, "write true or false")
    if is_elastic(workload) and any(template["spec"].get("nodeName") for template in templates):
        fix = "a pod with a nodeName cannot wait for quota, so use a nodeSelector instead"
        return invalid_value(keys.ELASTIC, value, fix)
    return None
