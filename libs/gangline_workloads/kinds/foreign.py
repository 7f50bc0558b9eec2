"""A Workload that someone else created, which is a gang with no pods of ours.

A start or a stop only stamps it. Its maker reads the decision from its status, runs or stops
whatever it stands for, and reports back in the conditions PodsReady, QuotaReserved and Finished.
"""

import json

from gangline_kube.cluster import Cluster, Object
from gangline_kube.lookup import find
from gangline_kube.objects import (
    UNREADABLE,
    annotations_of,
    dig,
    draft_of,
    time_ms,
    true_conditions,
    version_of,
    write,
)
from gangline_kube.resources import WORKLOADS
from gangline_schemas import keys
from gangline_schemas.gangs import GangSpec, Grant, Ref
from gangline_schemas.inputs import Ending, GangSeen, GangStatus
from gangline_workloads.kinds.paths import BadWorkload
from gangline_workloads.kinds.stamps import grant_text, read_marks, stamp_text
from gangline_workloads.kinds.submission import Part, read_spec, unreadable_spec
from gangline_workloads.workload_objects import owner_of, priority_class_of

SOURCE = "WorkloadGang"
# Nothing vouches for the first, and the others are read for every Workload alike.
_NOT_OPTIONS = (keys.USER, keys.PREBUILT_WORKLOAD, keys.PRIORITY_BOOST, keys.ALLOWED_FLAVORS)
# The fields of a topologyRequest, and the annotations that say the same on a job's template.
_TOPOLOGY = {
    "required": keys.REQUIRED_TOPOLOGY,
    "preferred": keys.PREFERRED_TOPOLOGY,
    "unconstrained": keys.UNCONSTRAINED_TOPOLOGY,
    "podSetGroupName": keys.POD_SET_GROUP,
    "podSetSliceRequiredTopology": keys.SLICE_TOPOLOGY,
    "podSetSliceSize": keys.SLICE_SIZE,
    "podsetSliceRequiredTopologyConstraints": keys.SLICE_LAYERS,
}


class ForeignWorkload:
    """The adapter of a Workload that is a gang itself."""

    name = WORKLOADS.kind
    framework = ""
    resource = WORKLOADS

    async def read(self, cluster: Cluster, ref: Ref) -> Object | None:
        return await find(cluster, WORKLOADS, ref.name, ref.namespace)

    def project(self, live: Object) -> GangSeen:
        meta, marked = live["metadata"], _as_labelled(live)
        try:
            spec = _spec(live, marked)
        except UNREADABLE as error:
            spec = unreadable_spec(marked, error)
        return GangSeen(
            source=SOURCE,
            uid=meta.get("uid", ""),
            version=version_of(live),
            ref=Ref(kind=self.name, namespace=meta.get("namespace", ""), name=meta["name"]),
            created_ms=time_ms(meta.get("creationTimestamp")) or 0,
            spec=spec,
            status=_status(live, marked, spec),
        )

    async def start(self, cluster: Cluster, live: Object, attempt: int, grant: Grant) -> None:
        draft = draft_of(live)
        stamp = stamp_text(live["metadata"]["uid"], attempt, "start")
        draft["metadata"]["annotations"] |= {keys.STAMP: stamp, keys.GRANT: grant_text(grant)}
        await write(cluster, WORKLOADS, live, draft)

    async def stop(self, cluster: Cluster, live: Object, attempt: int) -> None:
        draft = draft_of(live)
        annotations = draft["metadata"]["annotations"]
        annotations[keys.STAMP] = stamp_text(live["metadata"]["uid"], attempt, "stop")
        annotations.pop(keys.GRANT, None)
        await write(cluster, WORKLOADS, live, draft)

    def templates(self, live: Object) -> dict[str, Object]:
        pod_sets = dig(live, "spec", "podSets") or ()
        return {each.get("name", "main"): each.get("template") or {} for each in pod_sets}

    def owners(self, live: Object) -> list[Object]:
        return list(live["metadata"].get("ownerReferences") or ())


def _as_labelled(live: Object) -> Object:
    """Its metadata, with its spec's fields as the labels that a Job would have for them."""
    spec = live.get("spec") or {}
    labels = {keys.QUEUE: spec.get("queueName", "")}
    if seconds := spec.get("maximumExecutionTimeSeconds"):
        labels[keys.MAX_EXEC_SECONDS] = str(seconds)
    annotations = {k: v for k, v in annotations_of(live).items() if k not in _NOT_OPTIONS}
    return {"metadata": live["metadata"] | {"labels": labels, "annotations": annotations}}


def _spec(live: Object, marked: Object) -> GangSpec:
    own = live.get("spec") or {}
    spec = read_spec(marked, [_part(each) for each in own.get("podSets") or ()])
    kind, name = priority_class_of(live)
    return spec.evolve(
        templates=None,
        priority=own.get("priority"),
        priority_class=name if kind == "WorkloadPriorityClass" else None,
        pod_priority_class=name if kind == "PriorityClass" else spec.pod_priority_class,
    )


def _part(pod_set: Object) -> Part:
    name, template = pod_set.get("name", "main"), pod_set.get("template") or {}
    if not dig(template, "spec", "containers"):
        raise BadWorkload(f"Pod set {name} has no template.spec.containers; add them.")
    asked = pod_set.get("topologyRequest") or {}
    marks = {key: _text(asked[field]) for field, key in _TOPOLOGY.items() if asked.get(field)}
    template = template | {"metadata": {"annotations": annotations_of(template) | marks}}
    count, least = pod_set.get("count", 1), pod_set.get("minCount")
    return Part(name, count, template, least, unmodelled="pods that another controller makes")


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _status(live: Object, marked: Object, spec: GangSpec) -> GangStatus:
    marks, true = read_marks(marked), true_conditions(live)
    stamp, conditions = marks["stamp"], dig(live, "status", "conditions") or ()
    started = stamp.phase == "start" if stamp else "Admitted" in true
    reclaimable = dig(live, "status", "reclaimablePods") or ()
    done = {each["name"]: each["count"] for each in reclaimable}
    outcome: Ending | None = None
    if finished := true.get("Finished"):
        outcome = "Succeeded" if finished.get("reason") == "Succeeded" else "Failed"
    return GangStatus(
        suspended=not started,
        # No timeout runs for pods that nobody reports on.
        ready=started
        and ("PodsReady" in true or all(c["type"] != "PodsReady" for c in conditions)),
        needed={s.name: max(0, s.count - done.get(s.name, 0)) for s in spec.pod_sets},
        # Its controller clears QuotaReserved once the pods have gone.
        terminating=int(not started and owner_of(live) is not None and "QuotaReserved" in true),
        settled=not started,
        outcome=outcome,
        **marks,
    )
