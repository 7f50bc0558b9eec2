"""Writes Events on workloads, and on policy objects that have no status to tell of a problem."""

from contextlib import suppress

from gangline_admission.committed import CommittedState
from gangline_admission.views.mirror import only
from gangline_admission.views.notices import PENDING, Notice, event, policy_notice, standing_notice
from gangline_admission.views.pace import Backlog, Pace, report
from gangline_admission.views.workload_spec import address
from gangline_kube import resources
from gangline_kube.cluster import Cluster, Conflict, NotFound, Object, Refused, Resource
from gangline_ledger.gang import Gang
from gangline_runtime.clock import Clock
from gangline_runtime.tasks import run_together
from gangline_schemas import keys
from gangline_workloads.kinds import kind_for

_WORKERS = 4
# Beyond this many unwritten Events, the oldest are dropped. The journal has them all.
_KEPT = 20_000
_WITHOUT_STATUS = {
    resource.kind: resource
    for resource in (
        resources.PROVISIONING_CONFIGS,
        resources.FLAVORS,
        resources.TOPOLOGIES,
        resources.WORKLOAD_PRIORITY_CLASSES,
        resources.PRIORITY_CLASSES,
        resources.RUNTIME_CLASSES,
        resources.LIMIT_RANGES,
    )
} | {"Configuration": resources.CONFIG_MAPS}

# A gang, a reason and an occasion.
_Key = tuple[str, str, str]


class Events:
    """Writes Kubernetes Events."""

    def __init__(
        self, cluster: Cluster, clock: Clock, committed: CommittedState, pace: Pace
    ) -> None:
        self._cluster, self._clock, self._committed = cluster, clock, committed
        self._unwritten: dict[_Key, tuple[Gang, Notice, int]] = {}
        self._gangs: Backlog[_Key] = Backlog(pace, self._write_for_gang, _WORKERS)
        self._policies: Backlog[tuple[str, str]] = Backlog(pace, self._write_for_policy, 1)

    def tell(self, gang: Gang, notice: Notice, at_ms: int) -> None:
        # A newer reason to wait replaces one that has not been written yet.
        key = gang.uid, notice.reason, "" if notice.reason == PENDING else notice.occasion
        self._unwritten[key] = gang, notice, at_ms
        self._gangs.add(key)
        if len(self._unwritten) > _KEPT:
            del self._unwritten[next(iter(self._unwritten))]

    def repair(self, gang: Gang) -> None:
        if notice := standing_notice(gang):
            self.tell(gang, notice, self._clock.now_ms())

    def check_policy(self, kind: str, name: str) -> None:
        if kind in _WITHOUT_STATUS and self._policy_notice(kind, name):
            self._policies.add((kind, name))

    def check_all(self) -> None:
        self._unwritten.clear()
        policies = self._committed.reports.policies
        for key in (*policies.refused, *((policy.kind, policy.name) for policy in policies)):
            self.check_policy(*key)

    async def run(self) -> None:
        await run_together(self._gangs.run(), self._policies.run())

    async def _write_for_gang(self, key: _Key) -> None:
        if (unwritten := self._unwritten.get(key)) is None:
            return
        gang, notice, at_ms = unwritten
        current = self._committed.gangs.get(gang.uid)
        if notice.reason != PENDING or (current and current.reason):
            subject = await self._subject(gang)
            if subject["uid"] != gang.uid:  # A Workload, which other gangs may have had.
                notice = notice._replace(occasion=f"{gang.uid} {notice.occasion}")
            await self._create(event(notice, subject, at_ms))
        if self._unwritten.get(key) is unwritten:
            del self._unwritten[key]

    async def _subject(self, gang: Gang) -> Object:
        resource = kind_for(gang.ref, gang.request.spec).resource
        metadata = {"namespace": gang.ref.namespace, "name": gang.ref.name, "uid": gang.uid}
        if resource.kind != gang.ref.kind:
            # A pod group is no object, so its Workload stands for it, once that has been made.
            resource = resources.WORKLOADS
            try:
                metadata = (await self._cluster.get(resource, *address(gang)))["metadata"]
            except NotFound:
                if gang.uid in self._committed.gangs:
                    raise Conflict("its Workload is yet to be written") from None
        return _reference(resource, metadata)

    def _policy_notice(self, kind: str, name: str) -> Notice | None:
        policies = self._committed.reports.policies
        policy, problem = policies.named(kind, name), policies.refused.get((kind, name))
        # A configuration that came from a file has no object to report on.
        if kind == "Configuration" and keys.CONFIG_MAP not in (problem or policies.settings.source):
            return None
        ignored = policy.ignored if policy else ()
        if kind == "Configuration":
            kinds = policies.settings.unsupported_frameworks
            ignored += tuple(f"{name} (it runs outside any quota)" for name in kinds)
        return policy_notice(problem, ignored)

    async def _write_for_policy(self, key: tuple[str, str]) -> None:
        if (notice := self._policy_notice(*key)) is None:
            return
        resource, (namespace, _, name) = _WITHOUT_STATUS[key[0]], key[1].rpartition("/")
        if resource is resources.CONFIG_MAPS:
            namespace, name = keys.SYSTEM_NAMESPACE, keys.CONFIG_MAP
        with suppress(NotFound):
            metadata = (await self._cluster.get(resource, namespace, name))["metadata"]
            body = event(notice, _reference(resource, metadata), self._clock.now_ms())
            where = body["metadata"]
            try:
                await self._cluster.get(resources.EVENTS, where["namespace"], where["name"])
            except NotFound:
                await self._create(body)

    async def _create(self, body: Object) -> None:
        try:
            await self._cluster.create(resources.EVENTS, body)
        except (Conflict, NotFound, Refused) as error:
            # It is there already, or its namespace is going.
            report(f"Event {body['metadata']['name']}", error)


def _reference(resource: Resource, metadata: Object) -> Object:
    return resource.type_meta | only(metadata, "namespace", "name", "uid")
