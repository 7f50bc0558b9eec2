"""What follows each accepted step into the cluster: starts and stops first, and then views."""

from collections.abc import Sequence

from gangline_admission.applier.applier import Applier
from gangline_admission.applier.replicas import WaitingReplicas
from gangline_admission.committed import CommittedState
from gangline_admission.provisioning.provisioner import Provisioner
from gangline_admission.views.views import Views
from gangline_kube.cluster import Cluster
from gangline_kube.outages import Outages
from gangline_kube.rate_limit import Limited, RateLimiter
from gangline_log.log import Log
from gangline_runtime.clock import Clock
from gangline_runtime.tasks import run_together
from gangline_scheduler import Input
from gangline_schemas.journal import Step


class Effects:
    """Runs the applier and the views, and hands them each accepted step."""

    def __init__(
        self,
        cluster: Cluster,
        log: Log,
        clock: Clock,
        committed: CommittedState,
        outages: Outages,
        *,
        views: bool,
    ) -> None:
        self._committed = committed
        settings = committed.reports.policies.settings
        self._limiter = limiter = RateLimiter(settings.qps, settings.burst)
        applier = Applier(Limited(cluster, limiter, urgent=True), log, committed, outages)
        self._writers: list[Applier | Views | Provisioner] = [applier]
        behind = Limited(cluster, limiter)
        self._replicas = WaitingReplicas(behind, committed)
        if views:
            self._writers.append(Views(behind, clock, committed, applier.is_busy))
            self._writers.append(Provisioner(behind, clock, committed))

    async def run(self) -> None:
        await run_together(self._replicas.run(), *(writer.run() for writer in self._writers))

    def follow(self, step: Step, inputs: Sequence[Input]) -> None:
        before = self._committed.publish(step)
        settings, limiter = self._committed.reports.policies.settings, self._limiter
        if (limiter.qps, limiter.burst) != (settings.qps, settings.burst):
            limiter.configure(settings.qps, settings.burst)
        for writer in self._writers:
            writer.notice(step, inputs, before)
