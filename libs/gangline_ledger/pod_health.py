"""What is wrong with a gang's pods, in a few words."""

from collections.abc import Iterable, Mapping

from gangline_ledger.wording import counted
from gangline_schemas.inputs import NodeSeen, PodHealth, PodSeen

_MOST_CAUSES = 3


def health_of(pod: PodSeen, nodes: Mapping[str, NodeSeen]) -> PodHealth | None:
    """A node that is not ready comes first, since its kubelet no longer reports on the pod."""
    node = nodes.get(pod.node or "")
    if node and not node.ready and pod.health and not pod.health.ready:
        return PodHealth(reason="NodeNotReady", message=node.name)
    return pod.health


def describe_health(health: PodHealth | None) -> str | None:
    if health is None or health.reason is None:
        return None
    notes = (
        health.message,
        f"exit code {health.exit_code}" if health.exit_code else None,
        counted(health.restarts, "restart") if health.restarts else None,
    )
    said = ", ".join(filter(None, notes))
    return f"{health.reason} ({said})" if said else health.reason


def describe_troubles(healths: Iterable[PodHealth | None], total: int) -> str | None:
    """The commonest causes, each with the details of its first pod."""
    by_reason: dict[str, list[PodHealth]] = {}
    for health in healths:
        if health and health.reason:
            by_reason.setdefault(health.reason, []).append(health)
    commonest = sorted(by_reason.values(), key=len, reverse=True)[:_MOST_CAUSES]
    causes = (
        f"{min(len(alike), total)} of {counted(total, 'pod')}: {describe_health(alike[0])}"
        for alike in commonest
    )
    return "; ".join(causes) or None
