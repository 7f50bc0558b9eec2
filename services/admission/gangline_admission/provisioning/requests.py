"""A gang's ProvisioningRequest with its PodTemplates, and what the request's status means. Pure."""

import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from hashlib import blake2s, sha1
from typing import NamedTuple

from gangline_kube.cluster import Object, Resource
from gangline_kube.objects import annotations_of, dig, true_conditions
from gangline_kube.resources import POD_TEMPLATES, PROVISIONING_REQUESTS, WORKLOADS
from gangline_ledger.charges import pod_counts
from gangline_ledger.checks import checked_counts
from gangline_ledger.gang import LIVE, Gang
from gangline_schemas import keys
from gangline_schemas.checks import MAX_MESSAGE, Answer, PodSetUpdate
from gangline_schemas.gangs import Slice
from gangline_schemas.policy import ProvisioningConfig
from gangline_workloads.kinds.kind import owner_reference, workload_name
from gangline_workloads.kueue import MANAGED
from gangline_workloads.steering import ADMISSION_GATES, add_tolerations, remove_gates

NOT_NEEDED = "the provisioning request is not needed"
_ORIGIN = "gangline.io/made-for"
_COVERS = "gangline.io/covers"
_CONSUME = "autoscaling.x-k8s.io/consume-provisioning-request"
_CLASS = "autoscaling.x-k8s.io/provisioning-class-name"
_MAX_NAME = 247
_SCHEDULING = ("resources", "nodeSelector", "tolerations", "affinity", "resourceClaims")


class Origin(NamedTuple):
    """What a request or a template was made for. It is deleted once that is over."""

    gang: str
    question: str
    check: str
    # A digest of the class and the parameters.
    config: str


def origin_for(gang: Gang, check: str, config: ProvisioningConfig) -> Origin:
    asked = json.dumps([config.provisioning_class, config.parameters], sort_keys=True)
    digest = blake2s(asked.encode(), digest_size=8).hexdigest()
    return Origin(gang.uid, gang.question or "", check, digest)


def origin_of(obj: Object) -> Origin | None:
    parts = annotations_of(obj).get(_ORIGIN, "").split("/")
    return Origin(*parts) if len(parts) == len(Origin._fields) else None


def kept_of(obj: Object) -> Object:
    """The annotations that say what an object is for."""
    return {key: value for key, value in annotations_of(obj).items() if key in (_ORIGIN, _COVERS)}


def marked(origin: Origin) -> Object:
    return {_ORIGIN: "/".join(origin)}


def consumes(gang: Gang, request: Object) -> bool:
    """Whether the gang's pods name this request, or will once they start."""
    updates = (update for check in gang.checks for update in check.answer.updates)
    marks = [*(piece.annotations or {} for piece in gang.slices), *(u.annotations for u in updates)]
    return gang.phase in LIVE and any(m.get(_CONSUME) == request["metadata"]["name"] for m in marks)


class _Group(NamedTuple):
    """One of a request's pod sets, and the gang's slices that it stands for."""

    template: Object
    slices: list[Slice]


def objects_for(
    gang: Gang,
    templates: Mapping[str, Object],
    workload: Object,
    origin: Origin,
    config: ProvisioningConfig,
) -> list[tuple[Resource, Object]]:
    """The templates and then the request, or nothing if no pod set needs one."""
    # The gangs of a StatefulSet share a Workload, and each counts its attempts from one.
    alone = gang.job_uid == gang.uid
    prefix = workload["metadata"]["name"] if alone else workload_name(gang.ref, gang.uid)
    name = _shortened(f"{prefix}-{origin.check}-{gang.attempt}")

    def metadata(name: str, **annotations: str) -> Object:
        return {
            "namespace": gang.ref.namespace,
            "name": name,
            "labels": {MANAGED: "true"},
            "annotations": marked(origin) | annotations,
            "ownerReferences": [owner_reference(WORKLOADS, workload, controller=True)],
        }

    groups = _groups(gang, templates, config)
    objects, pod_sets = list[tuple[Resource, Object]](), list[Object]()
    # The replicas that a rollout has yet to move over need nodes too.
    later = checked_counts(gang) - pod_counts(gang.grant.slices if gang.grant else ())
    for template, slices in groups:
        first = slices[0]
        count = sum(piece.count + later.pop(piece.pod_set, 0) for piece in slices)
        own = _shortened("-".join(filter(None, ("ppt", name, first.pod_set, first.span))))
        objects.append((POD_TEMPLATES, {"metadata": metadata(own), "template": template}))
        pod_sets.append({"podTemplateRef": {"name": own}, "count": count})
    if not objects:
        return []
    overrides = {
        key.removeprefix(keys.REQUEST_PARAMETERS): value
        for key, value in annotations_of(workload).items()
        if key.startswith(keys.REQUEST_PARAMETERS)
    }
    spec: Object = {"provisioningClassName": config.provisioning_class, "podSets": pod_sets}
    if parameters := config.parameters | overrides:
        spec["parameters"] = parameters
    covers = ",".join(dict.fromkeys(p.pod_set for group in groups for p in group.slices))
    request = {"metadata": metadata(name, **{_COVERS: covers}), "spec": spec}
    objects.append((PROVISIONING_REQUESTS, request))
    return [(resource, resource.type_meta | body) for resource, body in objects]


def _groups(
    gang: Gang, templates: Mapping[str, Object], config: ProvisioningConfig
) -> list[_Group]:
    groups: dict[str, _Group] = {}
    for piece in gang.slices:
        template = _as_started(templates[piece.pod_set], piece)
        asked = {name for each in _containers(template) for name in _requests(each)}
        if piece.count and (not config.managed_resources or asked & {*config.managed_resources}):
            likeness = json.dumps(_likeness(template, piece, config), sort_keys=True)
            groups.setdefault(likeness, _Group(template, [])).slices.append(piece)
    return list(groups.values())


def _as_started(submitted: Object, piece: Slice) -> Object:
    """The pod that the scheduler will see, which is what the autoscaler must make room for."""
    template = deepcopy(submitted)
    spec = template["spec"]
    if piece.node_labels:
        spec["nodeSelector"] = (spec.get("nodeSelector") or {}) | piece.node_labels
    add_tolerations(spec, piece.tolerations)
    remove_gates(spec, (keys.PLACEMENT_GATE, *ADMISSION_GATES))
    for container in _containers(template):
        if requests := _requests(container):
            container["resources"]["requests"] = requests
    return template


def _containers(template: Object) -> Iterator[Object]:
    yield from template["spec"].get("initContainers") or ()
    yield from template["spec"]["containers"]


def _requests(container: Object) -> Object:
    resources = container.get("resources") or {}
    return (resources.get("limits") or {}) | (resources.get("requests") or {})


def _likeness(template: Object, piece: Slice, config: ProvisioningConfig) -> object:
    """Equal for the slices that are merged."""
    if config.merge == "IdenticalPodTemplates":
        return template
    if config.merge == "IdenticalWorkloadSchedulingRequirements":
        spec = template["spec"]
        sizes = [[*map(_requests, spec.get(f) or ())] for f in ("initContainers", "containers")]
        return sizes, [spec.get(field) or None for field in _SCHEDULING]
    return piece.pod_set, piece.span


def _shortened(name: str) -> str:
    if len(name) <= _MAX_NAME:
        return name
    digest = sha1(name.encode(), usedforsecurity=False).hexdigest()
    return f"{name[:_MAX_NAME].rstrip('.')}-{digest[:5]}"


def answer_for(
    request: Object, gang: Gang, check: str, config: ProvisioningConfig
) -> Answer | None:
    """What the check says, going by the first condition that is true. None is no change."""
    true = true_conditions(request)

    def words(name: str) -> str:
        listed = dig(request, "status", "conditions") or ()
        return str(next((c.get("message", "") for c in listed if c["type"] == name), ""))

    if "Failed" in true:
        answer = _after_failure(gang, check, config, "failed", words("Failed"))
    elif "CapacityRevoked" in true:
        message = f"the capacity was revoked: {words('CapacityRevoked')}"
        answer = Answer(check=check, state="Rejected", message=message)
    elif "BookingExpired" in true:
        if not gang.awaits_checks:
            return None
        answer = _after_failure(gang, check, config, "expired", words("BookingExpired"))
    elif "Provisioned" in true:
        updates = tuple(_updates(request, config))
        answer = Answer(check=check, state="Ready", message=words("Provisioned"), updates=updates)
    elif "Accepted" in true:
        answer = Answer(check=check, message=words("Provisioned") or "the autoscaler accepted it")
    else:
        name = request["metadata"]["name"]
        answer = Answer(check=check, message=f"no autoscaler has answered request {name} yet")
    return answer.evolve(message=answer.message.removesuffix(": ")[:MAX_MESSAGE])


def _after_failure(
    gang: Gang, check: str, config: ProvisioningConfig, verb: str, words: str
) -> Answer:
    retries, limit = dict(gang.check_retries).get(check, 0), config.backoff_limit
    if retries >= limit:
        message = f"the request {verb}, and no retry is left: {words}"
        return Answer(check=check, state="Rejected", message=message)
    wait_ms = min(config.backoff_base_ms << min(retries, 32), config.backoff_max_ms)
    message = f"the request {verb}, and this is retry {retries + 1} of {limit}: {words}"
    return Answer(check=check, state="Retry", message=message, requeue_after_ms=wait_ms or None)


def _updates(request: Object, config: ProvisioningConfig) -> Iterator[PodSetUpdate]:
    """For each pod set that the request covers, merged or not."""
    details = dig(request, "status", "provisioningClassDetails") or {}
    selector = {key: details[name] for key, name in config.selectors.items() if name in details}
    marks = {
        _CONSUME: request["metadata"]["name"],
        _CLASS: request["spec"]["provisioningClassName"],
    }
    for name in annotations_of(request).get(_COVERS, "").split(","):
        yield PodSetUpdate(name=name, annotations=marks, node_selector=selector)
