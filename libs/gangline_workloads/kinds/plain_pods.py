"""Plain pods, alone or in groups, which a scheduling gate holds.

A pod cannot be suspended or gated again, so a stop deletes those that were released. There are no
finalizers: nothing of ours can keep a pod from going. A Deployment's pods are each a gang of one.
"""

from collections.abc import Iterator
from contextlib import suppress

from gangline_kube.cluster import Cluster, NotFound, Object
from gangline_kube.lookup import find
from gangline_kube.objects import draft_of, version_of, write
from gangline_kube.resources import PODS
from gangline_schemas import keys
from gangline_schemas.gangs import Grant, Ref, Stamp
from gangline_schemas.inputs import GangSeen
from gangline_workloads.hold.kinds import has_exempt_owner
from gangline_workloads.kinds.injection import Injection, remove_labels
from gangline_workloads.kinds.kind import owner_reference
from gangline_workloads.kinds.pod_gang import PodGang, gangs_of
from gangline_workloads.kinds.pod_members import Member, group_of, read_member, template_of
from gangline_workloads.kinds.stamps import grant_text, stamp_text
from gangline_workloads.steering import ADMISSION_GATES, remove_gates


class Pod:
    """The adapter of a lone pod, which is a gang of one."""

    name = "Pod"
    framework = "pod"
    resource = PODS

    async def read(self, cluster: Cluster, ref: Ref) -> Object | None:
        return await find(cluster, PODS, ref.name, ref.namespace)

    def project(self, live: Object) -> GangSeen:
        return self._gang(live).seen(version_of(live))

    async def start(self, cluster: Cluster, live: Object, attempt: int, grant: Grant) -> None:
        gang = self._gang(live)
        injection = Injection.of(gang.ref, gang.uid, live, attempt, grant)
        marks = {keys.GRANT: grant_text(grant), keys.UNDO: gang.undo_text()}
        drafts = []
        for member, pod in self._pairs(live, gang.startable(attempt)):
            draft = _started(pod, member, injection)
            stamp = stamp_text(member.uid, attempt, "start")
            draft["metadata"]["annotations"] |= marks | {keys.STAMP: stamp}
            drafts.append((pod, draft))
        # Drafted first, so that one pod's refusal leaves none of the others running.
        for pod, draft in drafts:
            await write(cluster, PODS, pod, draft)

    async def stop(self, cluster: Cluster, live: Object, attempt: int) -> None:
        gang, stop = self._gang(live), Stamp(attempt=attempt, phase="stop")
        if gang.seen(0).status.outcome:
            return
        admitted, unfinished = gang.undo_text(), ("gated", "released")
        # Unready pods go first, so that a timeout conflicts if they have become ready since.
        members = sorted(gang.members, key=lambda m: m.ready or m.state not in unfinished)
        for member, pod in self._pairs(live, members):
            with suppress(NotFound):
                if member.stamp is None or member.stamp.order < stop.order:
                    await write(cluster, PODS, pod, _stopped(pod, member, attempt, admitted))
                if member.state == "released":
                    await cluster.delete(PODS, gang.ref.namespace, member.name, uid=member.uid)

    def templates(self, live: Object) -> dict[str, Object]:
        # A pod that is still gated is as it was submitted, so it has the last word.
        members = sorted(self._gang(live).members, key=lambda member: member.state == "gated")
        pairs = self._pairs(live, members)
        return {m.role.name: {"spec": template_of(pod)["spec"]} for m, pod in pairs if m.role}

    def owners(self, live: Object) -> list[Object]:
        return [owner_reference(PODS, pod, controller=pod is live) for pod in self._pods(live)]

    def _pods(self, live: Object) -> list[Object]:
        return [live]

    def _gang(self, live: Object) -> PodGang:
        meta = live["metadata"]
        ref = Ref(kind=self.name, namespace=meta.get("namespace", ""), name=meta.get("name", ""))
        return PodGang(ref, map(read_member, self._pods(live)))

    def _pairs(self, live: Object, members: list[Member]) -> Iterator[tuple[Member, Object]]:
        pods = {pod["metadata"].get("uid", ""): pod for pod in self._pods(live)}
        return ((member, pods[member.uid]) for member in members)


class PodGroup(Pod):
    """Its live object is made up: the gang's metadata, and its pods under `items`."""

    name = "PodGroup"

    async def read(
        self, cluster: Cluster, ref: Ref, uid: str = "", created_ms: int = 0
    ) -> Object | None:
        """A known gang, or else the latest. An earlier one's pods may no longer show its end."""
        pods, version = await self._listed(cluster, ref)
        members = (member for member in map(read_member, pods) if member.created_ms >= created_ms)
        if not (gangs := gangs_of(ref, members)):
            return None
        gang = next((each for each in gangs if each.uid == uid), gangs[-1])
        return self._made_up(gang, pods, version)

    async def _listed(self, cluster: Cluster, ref: Ref) -> tuple[list[Object], int]:
        pods, version = [], 0
        # Not selected by the group's label, since an annotation may name the group instead.
        async for page in cluster.list(PODS, ref.namespace, labels=keys.QUEUE):
            version = page.version
            pods += [p for p in page.items if group_of(p) == ref and not has_exempt_owner(p)]
        return pods, version

    def _made_up(self, gang: PodGang, pods: list[Object], version: int) -> Object:
        own = {member.uid for member in gang.members}
        pods = [pod for pod in pods if pod["metadata"].get("uid", "") in own]
        metadata = {
            "namespace": gang.ref.namespace,
            "name": gang.ref.name,
            "uid": gang.uid,
            "resourceVersion": str(version),
            "labels": {keys.QUEUE: gang.seen(version).spec.queue},
        }
        return {"apiVersion": "v1", "kind": self.name, "metadata": metadata, "items": pods}

    def _pods(self, live: Object) -> list[Object]:
        return list(live["items"])


def _started(pod: Object, member: Member, injection: Injection) -> Object:
    """A pod that is yet to be placed keeps its gate, and gets its flavor when it is pinned."""
    assert member.role is not None
    draft, role = draft_of(pod), member.role.name
    placed = any(piece.gated for piece in injection.grant.slices if piece.pod_set == role)
    if placed or member.state != "gated":
        injection.label(draft, role)
    else:
        injection.apply(draft, role)
        remove_gates(draft["spec"], ADMISSION_GATES)
    return draft


def _stopped(pod: Object, member: Member, attempt: int, admitted: str) -> Object:
    """Finished and waiting pods are stamped too, so that the stamp outlasts the deleted ones."""
    draft = draft_of(pod)
    draft["metadata"]["annotations"][keys.STAMP] = stamp_text(member.uid, attempt, "stop")
    if member.admitted is None:
        draft["metadata"]["annotations"][keys.UNDO] = admitted
    if member.state == "gated":
        remove_labels(draft)
    return draft
