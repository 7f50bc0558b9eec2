"""Why a gang has its place in a queue that goes by more than priority and age."""

from math import inf

from gangline_api.answers import Order
from gangline_ledger.deadlines import overdue_at_ms
from gangline_ledger.gang import Gang
from gangline_ledger.short_forms import span
from gangline_ledger.wording import timestamp
from gangline_scheduler import Reports
from gangline_schemas.policy import ClusterQueue, LocalQueue


def order_of(reports: Reports, gang: Gang, now_ms: int) -> Order | None:
    queue = reports.policies.get(ClusterQueue, gang.cluster_queue)
    if queue is None or not reports.is_admissible(gang):
        return None
    standing, rank = reports.order(gang, now_ms)
    group, due_ms = standing.group, overdue_at_ms(gang, reports.policies)
    local = reports.policies.get(LocalQueue, group.local_queue)
    by_length = queue.strategy == "ShortestFirst" and not standing.overdue
    parts = ["it is over a budget, so it goes last"] if group.idle_only else []
    if standing.overdue:
        parts.append(
            f"it has waited for the maximum of {span(queue.max_wait_ms or 0)}, so it goes first"
        )
    if local and local.weight:
        usage = f"{rank.usage * local.weight:.4g} / weight {local.weight:g} = {rank.usage:.4g}"
        parts.append(f"least usage first: LocalQueue {local.name} has {usage}")
    elif local:
        parts.append(f"least usage first: LocalQueue {local.name} has weight 0, so it goes last")
    if group.user:
        parts.append(
            f"within it, user {gang.request.spec.user or '(none)'} has {rank.user_usage:.4g}"
        )
    if by_length and standing.limit_ms is not None:
        parts.append(f"shortest first: its time limit is {span(standing.limit_ms)}")
    elif by_length:
        fix = "set activeDeadlineSeconds for an earlier place"
        parts.append(f"shortest first: it has no enforced time limit; {fix}")
    if due_ms is not None and not (standing.overdue or group.idle_only):
        parts.append(f"it goes first from {timestamp(due_ms)}")
    if not parts:
        return None
    return Order(
        usage=rank.usage if local and rank.usage < inf else None,
        user_usage=rank.user_usage if group.user else None,
        limit_ms=standing.limit_ms if by_length else None,
        overdue=standing.overdue,
        idle_only=group.idle_only,
        message="; ".join(parts),
    )
