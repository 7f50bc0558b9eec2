"""A gang that could not start even if nothing else were running."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from gangline_admission.core.admit.nomination import Nominator
from gangline_admission.core.books import Books
from gangline_admission.core.eligibility import resolve
from gangline_admission.core.state import State
from gangline_cli.checking.against_cluster import check_nodes
from gangline_cli.checking.containers import check_resources
from gangline_cli.checking.findings import Finding, error, warning
from gangline_cli.checking.shapes import mapping_at
from gangline_cli.checking.surroundings import Surroundings
from gangline_cli.checking.workloads import gang_spec, submitted
from gangline_cli.queries.pod_sets import readable
from gangline_kube.cluster import Object
from gangline_kube.kinds.pod_gang import PodGang
from gangline_kube.kinds.pod_members import group_of, read_member
from gangline_kube.objects import UNREADABLE
from gangline_ledger import lifecycle
from gangline_ledger.wording import describe_reason
from gangline_schemas.documents import Document
from gangline_schemas.facts import GangQueued
from gangline_schemas.gangs import GangSpec, Ref
from gangline_schemas.reasons import Reason, Wait
from gangline_watcher.nodes import project_node

# Without these the verdict could be wrong in either direction.
_NEEDED = ("LocalQueue", "ClusterQueue", "Cohort", "ResourceFlavor", "MachinePool")
_FIXES = {
    Wait.NODES: "ask for fewer or smaller pods, or add nodes that they can use",
    Wait.POOL: "ask for fewer machines, or open more of the pool to it",
}
_QUOTA_FIX = "ask for less, or give the queue a flavor and quota for it"


def queued_gang(document: Document, around: Surroundings) -> tuple[Ref, GangSpec] | None:
    """The gang that a document would put in a queue, if it would."""
    _, obj = submitted(document)
    with suppress(*UNREADABLE):
        if group := _whole_groups(around).get(_group_ref(obj, around)):
            first, ref, whole = group
            return (ref, whole) if document is first else None
        if (spec := gang_spec(obj)) and spec.queue and not spec.obstacle:
            name = str(mapping_at(obj, "metadata").get("name") or "unnamed")
            return Ref(kind=obj["kind"], namespace=around.namespace_of(obj), name=name), spec
    return None


def _group_ref(obj: Object, around: Surroundings) -> Ref | None:
    name = group_of(obj) if obj.get("kind") == "Pod" else None
    return Ref(kind="PodGroup", namespace=around.namespace_of(obj), name=name) if name else None


@lru_cache(maxsize=1)
def _whole_groups(around: Surroundings) -> dict[Ref | None, tuple[Document, Ref, GangSpec]]:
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
            if spec.queue and not spec.obstacle:
                whole[ref] = pods[0], ref, spec
    return whole


def check_fit(document: Document, around: Surroundings) -> Iterator[Finding]:
    if not all(map(around.knows_all, _NEEDED)) or not (gang := queued_gang(document, around)):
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
def empty_cluster(around: Surroundings) -> Books:
    state = State()
    for policy in filter(None, (*around.policies, around.settings_in_force)):
        state.ledger.policies.put(policy.kind, policy.name, policy)
    for node in around.objects("Node").values():
        with suppress(*UNREADABLE):
            seen = project_node(node)
            state.cache.observe(seen, 0)
    return Books(state)


def _why_never(books: Books, ref: Ref, spec: GangSpec) -> Reason | None:
    # Its priority does not change what fits, and the class may be one that we did not list.
    spec = spec.model_copy(update={"priority_class": None, "pod_priority_class": None})
    request = resolve(ref.namespace, spec, {}, books.policies)
    queue = books.capacity.forest.queues.get(request.cluster_queue or "")
    if queue is None or queue.inactive or request.problem:
        return None
    queued = GangQueued(
        gang="checked", ref=ref, attempt=0, created_ms=0, position=0, request=request
    )
    with books.planning() as scene:
        nomination = Nominator(scene, lifecycle.begin(queued, 0), queue, preempt=False).nominate()
    return None if nomination.viable else readable(nomination.reason(), ref, request)
