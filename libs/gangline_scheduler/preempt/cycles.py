"""Ends preemption cycles, in which gangs would evict each other in turn for ever.

Within a queue, victims rank strictly lower, so a cycle must cross queues. Shares can form one, and
so can reclaiming, when each queue borrows a resource that the next owns. Each member of a cycle
both preempts and is preempted, again and again, so refusing that combination ends them all.
"""

from gangline_ledger.gang import Gang
from gangline_scheduler.queues.classes import PREEMPTIONS_THAT_COUNT

# How often both must have been preempted. A queue's own quota gets more patience than its share.
FOR_A_SHARE = 2
FOR_ANY_CAUSE = PREEMPTIONS_THAT_COUNT


def could_form_a_cycle(preemptor: Gang, victim: Gang, times: int) -> bool:
    least = min(victim.times_preempted, preemptor.times_preempted)
    return victim.preempted_others_ms is not None and least >= times
