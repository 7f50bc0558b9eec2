"""Follows accepted steps into the objects that people read."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from gangline_admission.accepted import Accepted
from gangline_admission.core.state import Input
from gangline_kube.cluster import Cluster
from gangline_ledger.gang import Gang
from gangline_runtime.clock import Clock
from gangline_schemas.journal import Step


class Views:
    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        accepted: Accepted,
        applier_is_busy: Callable[[], bool],
    ) -> None:
        self._accepted = accepted

    def notice(
        self, step: Step, inputs: Sequence[Input], before: Mapping[str, Gang | None]
    ) -> None:
        """Writes nothing yet."""

    async def run(self) -> None:
        await asyncio.Event().wait()
