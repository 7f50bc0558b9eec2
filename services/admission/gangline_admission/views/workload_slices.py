"""An elastic gang as Kueue shows one: a Workload for each size that it has grown to.

The current slice has the pods that the gang holds. While it asks for more, a pending slice has the
full counts, and becomes the current one when they are granted.
"""

from collections import deque
from contextlib import suppress
from dataclasses import replace

from gangline_admission.views.conditions import Conditions
from gangline_admission.views.mirror import Key, Mirror, key_of, only
from gangline_admission.views.replicas import is_shared
from gangline_kube.cluster import Cluster, NotFound, Object
from gangline_kube.lookup import find
from gangline_kube.objects import annotations_of, write
from gangline_kube.resources import WORKLOADS
from gangline_ledger.charges import pod_counts
from gangline_ledger.gang import Gang, Phase
from gangline_schemas import keys
from gangline_workloads.kinds import workload_name
from gangline_workloads.workload_objects import SLICE_REPLACED, gang_of

# An autoscaler may grow a gang thousands of times.
_REPLACED_KEPT = 5
# What people write on a Workload, which must outlast it.
_INHERITED = (keys.DEACTIVATION, keys.PRIORITY, keys.PRIORITY_BOOST, keys.ALLOWED_FLAVORS)


def has_slices(gang: Gang) -> bool:
    return _is_scalable(gang) and not is_shared(gang)


def _is_scalable(gang: Gang) -> bool:
    spec = gang.request.spec
    return bool(gang.elastic or gang.growths or spec.options.elastic) and spec.workload is None


def current(gang: Gang) -> Gang:
    """The gang at the size that it holds. Admission checks have spoken of the size as admitted."""
    if not (_is_scalable(gang) and gang.grant and gang.elastic) or gang.checks:
        return gang
    held, request = pod_counts(gang.slices), gang.request
    pod_sets = tuple(
        each.evolve(count=held[each.name], min_count=min(each.min_count or 0, held[each.name]))
        for each in request.spec.pod_sets
    )
    demands = (d.evolve(count=s.count) for s, d in zip(pod_sets, request.demands, strict=True))
    request = request.evolve(spec=request.spec.evolve(pod_sets=pod_sets), demands=tuple(demands))
    empty = (piece.evolve(count=0) for piece in gang.grant.slices if not held[piece.pod_set])
    return replace(gang, request=request, grant=gang.grant.evolve(slices=(*gang.slices, *empty)))


def pending(gang: Gang) -> Gang | None:
    """Its request for more pods, as a new gang of the full size."""
    if not (has_slices(gang) and gang.elastic and gang.growth):
        return None
    gang = replace(gang, phase=Phase.WAITING, grant=None, slices=(), growths=gang.growths + 1)
    return replace(gang, cause=None, stops=(), failures=0, checks=())


def is_pending(gang: Gang) -> bool:
    return gang.growth is not None and gang.grant is None


class Slices:
    """Links each slice to the one before it, and retires those that are over."""

    def __init__(self, cluster: Cluster, mirror: Mirror) -> None:
        self._cluster, self._mirror = cluster, mirror
        # By gang, the slices that may be unfinished, and the latest that were replaced.
        self._open: dict[str, set[Key]] = {}
        self._replaced: dict[str, deque[Key]] = {}

    def note(self, workload: Object) -> None:
        if keys.SLICE_NAME in annotations_of(workload):
            self._open.setdefault(gang_of(workload), set()).add(key_of(workload))

    def forget(self, uid: str) -> None:
        self._open.pop(uid, None)
        self._replaced.pop(uid, None)

    async def link(self, draft: Object, gang: Gang) -> None:
        marks, key = draft["metadata"]["annotations"], key_of(draft)
        marks[keys.SLICE_NAME] = workload_name(gang.ref, gang.uid)
        if is_pending(gang):
            replaced = workload_name(gang.ref, gang.uid, gang.growths - 1)
            marks |= {keys.REPLACEMENT_FOR: f"{key[0]}/{replaced}", keys.PENDING_SLICE: "true"}
            return
        marks.pop(keys.PENDING_SLICE, None)
        for namespace, name in sorted(self._open.get(gang.uid, set()) - {key}):
            known = self._mirror.get((namespace, name))
            if known is None or keys.PENDING_SLICE in annotations_of(known):
                continue
            if old := await find(self._cluster, WORKLOADS, name, namespace):
                marks |= only(annotations_of(old), *_INHERITED)
                marks[keys.REPLACEMENT_FOR] = f"{namespace}/{name}"
                draft["spec"] |= only(old["spec"], "active", "priority")

    async def retire(self, uid: str, wanted: set[Key], at_ms: int) -> None:
        """Finish the gang's other slices, or delete one that was never granted."""
        for key in sorted(self._open.get(uid, set()) - wanted):
            if (live := self._mirror.get(key)) and keys.PENDING_SLICE in annotations_of(live):
                await self._delete(key)
            elif live:
                await self._finish(live, at_ms)
                replaced = self._replaced.setdefault(uid, deque())
                replaced.append(key)
                if len(replaced) > _REPLACED_KEPT and (oldest := replaced.popleft()) not in wanted:
                    await self._delete(oldest)
            self._open.get(uid, set()).discard(key)

    async def _finish(self, live: Object, at_ms: int) -> None:
        status = live.get("status") or {}
        conditions = Conditions(status, at_ms)
        conditions.put("Finished", True, SLICE_REPLACED, "A Workload of its new size replaced it")
        draft = live | {"status": status | {"conditions": conditions.listed()}}
        self._mirror.wrote(await write(self._cluster, WORKLOADS, live, draft, status=True))

    async def _delete(self, key: Key) -> None:
        with suppress(NotFound):
            await self._cluster.delete(WORKLOADS, *key)
