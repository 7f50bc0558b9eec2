"""`status` and `why` from Workload objects, for someone who can reach no query server.

A Workload is written behind the decisions, and knows nothing of other namespaces' gangs.
"""

from collections import Counter

from gangline_api import answers as a
from gangline_api.naming import no_such_gang, pick
from gangline_api.questions import AskStatus, AskWhy
from gangline_kube.cluster import Cluster, NotFound, Object
from gangline_kube.objects import controller_of, dig, labels_of, time_ms, true_conditions
from gangline_kube.resources import WORKLOADS
from gangline_runtime.clock import SystemClock
from gangline_schemas import keys
from gangline_schemas.errors import GanglineError
from gangline_schemas.gangs import Ref
from gangline_schemas.quantities import to_amounts
from gangline_workloads.kinds import workload_name
from gangline_workloads.kinds.replicas import PARENTS
from gangline_workloads.workload_objects import gang_of

_WAITING = ("Waiting", "BackingOff", "Inactive")
_ENDED = ("Succeeded", "Failed", "Unknown")


async def status(cluster: Cluster, namespace: str, ask: AskStatus) -> a.Status:
    live = (row for row in await _rows(cluster, namespace) if row.state not in _ENDED)
    rows = [row for row in live if ask.queue in (None, row.cluster_queue)]
    waiting = [row for row in rows if row.state in _WAITING]
    waiting.sort(key=lambda g: (g.local_queue, g.state != "Waiting", -g.priority, g.since_ms))
    return a.Status(
        at_ms=SystemClock().now_ms(),
        waiting=a.some(waiting, ask.limit),
        running=a.some([row for row in rows if row.state not in _WAITING], ask.limit),
    )


async def why(cluster: Cluster, namespace: str, ask: AskWhy) -> a.Why:
    rows = await _rows(cluster, namespace)
    if (row := pick(ask.gang, None, ask.home, rows)) is None:
        raise no_such_gang(ask.gang, namespace, rows)
    return a.Why(at_ms=SystemClock().now_ms(), gang=row, from_workloads=True)


async def _rows(cluster: Cluster, namespace: str) -> list[a.GangRow]:
    try:
        found = [each async for page in cluster.list(WORKLOADS, namespace) for each in page.items]
    except NotFound:
        raise GanglineError(
            f"Gangline is not installed on {cluster}; run `gangline install`"
        ) from None
    return [_row(each) for each in sorted(found, key=lambda w: w["metadata"]["creationTimestamp"])]


def _row(workload: Object) -> a.GangRow:
    metadata, spec = workload["metadata"], workload.get("spec", {})
    admission = dig(workload, "status", "admission") or {}
    assignments = admission.get("podSetAssignments", ())
    resources: Counter[str] = Counter()
    for assignment in assignments:
        resources.update(to_amounts(assignment.get("resourceUsage")))
    for request in () if admission else dig(workload, "status", "resourceRequests") or ():
        resources.update(to_amounts(request.get("resources")))
    flavors = {name for each in assignments for name in each.get("flavors", {}).values()}
    state, condition = _state(workload)
    since = condition.get("lastTransitionTime") or metadata["creationTimestamp"]
    return a.GangRow(
        uid=gang_of(workload) or metadata["uid"],
        ref=_ref(workload),
        state=state,
        since_ms=time_ms(since) or 0,
        local_queue=spec.get("queueName", ""),
        cluster_queue=admission.get("clusterQueue"),
        priority=spec.get("priority", 0),
        pods=sum(each.get("count", 1) for each in assignments or spec.get("podSets", ())),
        resources={name: n for name, n in sorted(resources.items()) if name != "pods"},
        flavors=tuple(sorted(flavors)),
        message=condition.get("message", "Gangline has yet to say"),
    )


def _ref(workload: Object) -> Ref:
    """No one owner controls the Workload of a gang of pods, so its name must tell."""
    metadata = workload["metadata"]
    prefix, _, name = metadata["name"].rpartition("-")[0].partition("-")
    for kind in (kind for kind in PARENTS if kind.lower() == prefix):
        ref = Ref(kind=kind, namespace=metadata["namespace"], name=name)
        if workload_name(ref, labels_of(workload).get(keys.JOB_UID, "")) == metadata["name"]:
            return ref
    owner = controller_of(workload) or {"kind": "PodGroup", "name": metadata["name"]}
    return Ref(kind=owner["kind"], namespace=metadata["namespace"], name=owner["name"])


def _state(workload: Object) -> tuple[str, Object]:
    """With the condition that tells most about it."""
    conditions = {each["type"]: each for each in dig(workload, "status", "conditions") or ()}
    true = true_conditions(workload)
    if "Finished" in true:
        reason = conditions["Finished"].get("reason")
        return reason if reason in _ENDED else "Succeeded", conditions["Finished"]
    if "QuotaReserved" in true:
        if "Evicted" in true:
            return "Stopping", conditions["Evicted"]
        ready = conditions.get("PodsReady", {})
        starting = ready and "PodsReady" not in true
        return ("Starting", ready) if starting else ("Running", conditions["QuotaReserved"])
    reason = conditions.get("QuotaReserved", {})
    if dig(workload, "spec", "active") is False:
        return "Inactive", reason
    backs_off = dig(workload, "status", "requeueState", "requeueAt")
    return "BackingOff" if backs_off else "Waiting", reason
