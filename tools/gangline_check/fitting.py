"""A gang that could not start even if nothing else were running."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from gangline_check.against_cluster import check_nodes
from gangline_check.containers import check_resources
from gangline_check.context import CheckContext
from gangline_check.findings import Finding, error, warning
from gangline_check.shapes import mapping_at
from gangline_check.topology import check_topology
from gangline_check.workloads import gang_spec, submitted
from gangline_kube.cluster import Object
from gangline_kube.objects import UNREADABLE
from gangline_ledger.pod_set_names import readable
from gangline_ledger.wording import describe_reason
from gangline_runtime.clock import SystemClock
from gangline_scheduler import Reports, StoredState, reports_on
from gangline_schemas.documents import Document
from gangline_schemas.facts import BoostChanged
from gangline_schemas.gangs import GangSpec, Ref
from gangline_schemas.inputs import Watching
from gangline_schemas.policy import Boost
from gangline_schemas.reasons import Reason, Wait
from gangline_watcher.devices import project_slice
from gangline_watcher.nodes import project_node
from gangline_workloads.kinds.pod_gang import PodGang
from gangline_workloads.kinds.pod_members import group_of, read_member

# Without these the verdict could be wrong in either direction.
_NEEDED = ("LocalQueue", "ClusterQueue", "Cohort", "ResourceFlavor", "MachinePool")
_FIXES = {
    Wait.NODES: "ask for fewer or smaller pods, or add nodes that they can use",
    Wait.POOL: "ask for fewer machines, or open more of the pool to it",
}
_QUOTA_FIX = "ask for less, or give the queue a flavor and quota for it"


def queued_gang(document: Document, around: CheckContext) -> tuple[Ref, GangSpec] | None:
    """The gang that a document would put in a queue, if it would."""
    _, obj = submitted(document)
    with suppress(*UNREADABLE):
        if group := _whole_groups(around).get(_group_ref(obj, around)):
            first, ref, whole = group
            return (ref, whole) if document is first else None
        if (spec := gang_spec(obj, around)) and spec.queue and not spec.inadmissible:
            name = str(mapping_at(obj, "metadata").get("name") or "unnamed")
            return Ref(kind=obj["kind"], namespace=around.namespace_of(obj), name=name), spec
    return None


def _group_ref(obj: Object, around: CheckContext) -> Ref | None:
    ref = group_of(obj) if obj.get("kind") == "Pod" else None
    return ref and ref.evolve(namespace=around.namespace_of(obj))


@lru_cache(maxsize=1)
def _whole_groups(around: CheckContext) -> dict[Ref | None, tuple[Document, Ref, GangSpec]]:
    """The pod groups that the documents complete. Each one's first pod speaks for it."""
    members: dict[Ref, list[Document]] = {}
    for document in around.documents:
        with suppress(*UNREADABLE):
            if ref := _group_ref(document.body, around):
                members.setdefault(ref, []).append(document)
    whole: dict[Ref | None, tuple[Document, Ref, GangSpec]] = {}
    for ref, pods in members.items():
        with suppress(*UNREADABLE):
            spec = PodGang(ref, (read_member(pod.body) for pod in pods)).seen(0).spec
            if spec.queue and not spec.inadmissible:
                whole[ref] = pods[0], ref, spec
    return whole


def check_fit(document: Document, around: CheckContext) -> Iterator[Finding]:
    if not (gang := queued_gang(document, around)):
        return
    yield from (impossible := [*check_topology(document, *gang, around)])
    if impossible or not all(map(around.knows_all, _NEEDED)):
        return
    if any(each.shape.claims for each in gang[1].pod_sets) and not around.knows_all(
        "ResourceSlice"
    ):
        return
    # A misspelt or absent resource has a finding of its own, which says more.
    if any((*check_resources(document, around), *check_nodes(document, around))):
        return
    reason = _why_never(empty_cluster(around), *gang)
    if reason is None or (reason.type in _FIXES and not around.knows_all("Node")):
        return
    assert around.cluster
    # What we may not read could change the charges, and a cluster with no nodes may yet get some.
    unsure = around.cluster.forbidden or (reason.type in _FIXES and not around.objects("Node"))
    why = describe_reason(reason).replace("; ", ", and ")
    text = f"it cannot start even on an idle cluster: {why}; {_FIXES.get(reason.type, _QUOTA_FIX)}"
    yield (warning if unsure else error)(document, (*submitted(document)[0], "spec"), text)


@lru_cache(maxsize=1)
def empty_cluster(around: CheckContext) -> Reports:
    state = StoredState()
    for policy in filter(None, (*around.policies, around.settings_in_force)):
        state.ledger.policies.put(policy.kind, policy.name, policy)
    for boost in state.ledger.policies.all(Boost):
        if boost.until_ms > SystemClock().now_ms():
            state.apply(BoostChanged(**boost.model_dump(by_alias=False)), 0)
    for node in around.objects("Node").values():
        with suppress(*UNREADABLE):
            seen = project_node(node)
            state.cache.observe(seen, 0)
    for devices in around.objects("ResourceSlice").values():
        with suppress(*UNREADABLE):
            state.cache.observe(project_slice(devices), 0)
    if around.cluster and (minor := around.cluster.kubernetes_minor):
        state.cache.observe(Watching(cluster="", session=0, sources=(), kubernetes_minor=minor), 0)
    return reports_on(state)


def _why_never(reports: Reports, ref: Ref, spec: GangSpec) -> Reason | None:
    # Its priority does not change what fits, and the class may be one that we did not list.
    spec = spec.model_copy(update={"priority_class": None, "pod_priority_class": None})
    request, reason = reports.would_fit(ref, spec)
    return reason and readable(reason, ref, request)
