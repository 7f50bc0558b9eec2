"""A second check of each admission, made on the tables as they stand once it is charged."""

from collections.abc import Iterator

from gangline_ledger.charges import usage_of
from gangline_scheduler.capacity.capacity import Capacity
from gangline_scheduler.capacity.spares import slots_of
from gangline_schemas.facts import GangAdmitted, GangReshaped


class OverLimit(AssertionError):
    """The scheduler has a bug. The step must not reach the journal."""


def check_admission(capacity: Capacity, fact: GangAdmitted | GangReshaped) -> None:
    """Raises if what an admission took is now past its limit. No overlay may be on."""
    if passed := next(_limits_passed(capacity, fact), None):
        raise OverLimit(f"Admitting {fact.ref} would pass the limit of {passed}.")


def _limits_passed(capacity: Capacity, fact: GangAdmitted | GangReshaped) -> Iterator[str]:
    pools, queue = capacity.pools, capacity.trees.queues[fact.billing.cluster_queue]
    if isinstance(fact, GangAdmitted):
        slices, had = fact.grant.slices, set()
    else:
        slices = fact.added or ()
        had = {node for _, _, node in slots_of(fact.slices) - slots_of(slices)}
    for (flavor, resource), amount in usage_of(slices).items():
        if amount and queue.available((flavor, resource)) < 0:
            yield f"{resource} on flavor {flavor} in ClusterQueue {queue.name}"
    for flavor, name in dict.fromkeys(
        part for part, node, _ in pools.machines(slices) if node not in had
    ):
        partition = next(p for p in pools.types[flavor][1].partitions if p.name == name)
        if pools.used[flavor, name] > pools.size(flavor, partition):
            yield f"partition {name} of flavor {flavor}"
    for piece in slices:
        for node in piece.placement.nodes if piece.placement else ():
            need = capacity.need_of(capacity.ledger.gangs[fact.gang], piece)
            if short := capacity.nodes.overcommitted(node, need):
                yield f"{short} on node {node}"
