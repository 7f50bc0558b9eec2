"""What autoscalers say, in Events, of the pods that have no node."""

from gangline_kube.cluster import Cluster, Object
from gangline_kube.objects import dig
from gangline_kube.resources import EVENTS
from gangline_kube.watching import follow
from gangline_runtime.tasks import run_together
from gangline_watcher.feed import Relay, relay
from gangline_watcher.pod_relay import PodRelay

# By an Event's reason, whether a node is coming. Karpenter's is the last.
_REASONS = {"TriggeredScaleUp": True, "NotTriggerScaleUp": False, "Nominated": True}


class _Verdicts(Relay):
    def __init__(self, pods: PodRelay) -> None:
        self._pods = pods

    def begin_listing(self) -> None:
        """An Event that has expired takes nothing back."""

    async def changed(self, obj: Object, deleted: bool) -> None:
        if not deleted:
            await self._pods.note_scale_up(
                dig(obj, "involvedObject", "uid"), _REASONS[obj["reason"]]
            )


async def follow_scale_ups(cluster: Cluster, pods: PodRelay) -> None:
    """A watch selects on one reason, and the others are most of a cluster's Events."""
    await pods.was_listed.wait()
    watches = (follow(cluster, EVENTS, fields=f"reason={reason}") for reason in _REASONS)
    await run_together(*(relay(events, _Verdicts(pods)) for events in watches))
