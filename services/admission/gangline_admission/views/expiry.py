"""`objectRetentionPolicies`: deletes finished Workloads, and the jobs that Gangline deactivated.

Both are off unless the configuration sets a time, and then nothing here watches or works.
"""

import asyncio
from collections.abc import Iterator

from gangline_admission.committed import CommittedState
from gangline_admission.live import read_live
from gangline_admission.views.mirror import Mirror, identity, key_of
from gangline_admission.views.pace import Pace, report
from gangline_admission.views.workload_spec import address
from gangline_kube.cluster import Cluster, ClusterError, Object
from gangline_kube.lookup import find
from gangline_kube.objects import annotations_of, dig, time_ms, true_conditions
from gangline_kube.resources import WORKLOADS
from gangline_ledger.gang import Gang
from gangline_runtime.clock import Clock
from gangline_runtime.tasks import run_together
from gangline_schemas import keys
from gangline_workloads.kinds import kind_for
from gangline_workloads.workload_objects import gang_of

_BETWEEN_ROUNDS_S = 5.0


class Expiry:
    """Deletes what has been kept for as long as the configuration asks."""

    def __init__(
        self, cluster: Cluster, clock: Clock, committed: CommittedState, pace: Pace
    ) -> None:
        self._cluster, self._clock, self._committed, self._pace = cluster, clock, committed, pace
        self._wanted = asyncio.Event()

    def check(self) -> None:
        """The configuration may have changed."""
        settings = self._committed.reports.policies.settings
        if (settings.keep_finished_ms, settings.keep_deactivated_ms) == (None, None):
            self._wanted.clear()
        else:
            self._wanted.set()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            finished = Mirror(self._cluster, WORKLOADS, _if_finished, lambda _: None)
            await run_together(finished.run(), self._rounds(finished))

    async def _rounds(self, finished: Mirror) -> None:
        while self._wanted.is_set():
            for key in list(finished):
                await self._expire_workload(finished.get(key))
            for gang in list(self._overdue()):
                await self._expire_job(gang)
            await asyncio.sleep(_BETWEEN_ROUNDS_S)

    def _is_over(self, since_ms: int | None, kept_ms: int | None) -> bool:
        if since_ms is None or kept_ms is None or self._pace.silent:
            return False
        return since_ms + kept_ms <= self._clock.now_ms()

    async def _expire_workload(self, workload: Object | None) -> None:
        kept_ms = self._committed.reports.policies.settings.keep_finished_ms
        if workload is None or not self._is_over(workload["finishedMs"], kept_ms):
            return
        # While its pods are still charged, it would only be written again.
        if workload["gang"] not in self._committed.gangs:
            try:
                uid = workload["metadata"]["uid"]
                await self._cluster.delete(WORKLOADS, *key_of(workload), uid=uid)
            except ClusterError as error:
                report(key_of(workload), error)

    def _overdue(self) -> Iterator[Gang]:
        kept_ms = self._committed.reports.policies.settings.keep_deactivated_ms
        for gang in self._committed.gangs.values() if kept_ms is not None else ():
            ours = gang.inactive not in (None, "User") and gang.grant is None
            if ours and self._is_over(gang.deactivated_ms, kept_ms):
                yield gang

    async def _expire_job(self, gang: Gang) -> None:
        """Only if the cluster shows no release that the log has yet to see."""
        kind = kind_for(gang.ref, gang.request.spec)
        try:
            live = await read_live(self._cluster, gang)
            workload = await find(self._cluster, WORKLOADS, *reversed(address(gang))) or {}
            if live is None or live["metadata"]["uid"] != gang.uid:
                return
            marked = annotations_of(workload).get(keys.DEACTIVATION) == str(gang.deactivations)
            inactive = marked and dig(workload, "spec", "active") is False
            if inactive and kind.project(live).status.release == gang.release:
                for each in live.get("items", [live]):
                    uid = each["metadata"]["uid"]
                    await self._cluster.delete(kind.resource, *key_of(each), uid=uid)
        except ClusterError as error:
            report(gang.ref, error)


def _if_finished(workload: Object) -> Object | None:
    if (finished := true_conditions(workload).get("Finished")) is None:
        return None
    try:
        at_ms = time_ms(finished.get("lastTransitionTime"))
    except (TypeError, ValueError):
        return None
    return {"metadata": identity(workload), "gang": gang_of(workload), "finishedMs": at_ms}
