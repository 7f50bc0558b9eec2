"""How long the API server has answered without a break.

During an outage pods cannot become ready, so a timeout that falls due then proves nothing.
"""

import asyncio

from gangline_kube.cluster import Cluster, ClusterError
from gangline_kube.outages import Outages
from gangline_kube.resources import NAMESPACES

_PROBE_EVERY_S = 2.0
# A longer silence is a break, whether the API server was away or this process was paused.
_LONGEST_SILENCE_S = 8.0


class Contact:
    """Measures how long the API server has answered without a break."""

    def __init__(self, cluster: Cluster, outages: Outages) -> None:
        self._cluster, self._outages = cluster, outages
        self._since_s: float | None = None
        self._last_s = 0.0
        # It probes only while a readiness clock runs, so that a quiet cluster costs nothing.
        self._watching: set[str] = set()
        self._wanted = asyncio.Event()

    def watch(self, uid: str, wanted: bool) -> None:
        (self._watching.add if wanted else self._watching.discard)(uid)
        (self._wanted.set if self._watching else self._wanted.clear)()

    def broke(self) -> None:
        self._since_s = None

    def unbroken_ms(self) -> float:
        """Negative while the cluster's controllers may still be recovering."""
        now_s = asyncio.get_running_loop().time()
        if self._since_s is None or now_s - self._last_s > _LONGEST_SILENCE_S:
            return 0
        return (now_s - max(self._since_s, self._outages.recovered_at_s)) * 1000

    async def run(self) -> None:
        while await self._wanted.wait():
            try:
                await self._cluster.get(NAMESPACES, "", "kube-system")
            except ClusterError:
                self.broke()
            else:
                now_s = asyncio.get_running_loop().time()
                if self._since_s is None or now_s - self._last_s > _LONGEST_SILENCE_S:
                    self._since_s = now_s
                self._last_s = now_s
            await asyncio.sleep(_PROBE_EVERY_S)
