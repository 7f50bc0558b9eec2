"""Ending rings of gangs that would evict each other in turn for ever.

Within a queue, victims rank strictly lower, so a ring must cross queues. Shares can form one, and
so can reclaiming, when each queue borrows a resource that the next owns. Each member of a ring
both preempts and is preempted, again and again, so refusing that combination ends them all.
"""

from gangline_ledger.gang import Gang
from gangline_schemas.reasons import Stop

# How often both must have been preempted. A queue's own quota gets more patience than its share.
FOR_A_SHARE = 2
FOR_ANY_CAUSE = 4


def times_preempted(gang: Gang) -> int:
    """As far as it matters."""
    return min(dict(gang.stops).get(Stop.PREEMPTED, 0), FOR_ANY_CAUSE)


def could_be_a_ring(preemptor: Gang, victim: Gang, times: int) -> bool:
    return (
        victim.preempted_others_ms is not None
        and min(times_preempted(victim), times_preempted(preemptor)) >= times
    )
