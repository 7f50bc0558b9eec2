"""A second check of each admission, made on the tables as they stand once it is charged."""

from collections.abc import Iterator

from gangline_ledger.charges import usage_of
from gangline_scheduler.capacity.capacity import Capacity
from gangline_schemas.facts import GangAdmitted


class OverLimit(AssertionError):
    """The scheduler has a bug. The step must not reach the journal."""


def check_admission(capacity: Capacity, fact: GangAdmitted) -> None:
    """Raises if what an admission took is now past its limit. No overlay may be on."""
    if passed := next(_limits_passed(capacity, fact), None):
        raise OverLimit(f"Admitting {fact.ref} would pass the limit of {passed}.")


def _limits_passed(capacity: Capacity, fact: GangAdmitted) -> Iterator[str]:
    grant, pools = fact.grant, capacity.pools
    queue = capacity.trees.queues[grant.cluster_queue]
    for (flavor, resource), amount in usage_of(grant.slices).items():
        if amount and queue.available((flavor, resource)) < 0:
            yield f"{resource} on flavor {flavor} in ClusterQueue {queue.name}"
    for flavor, name in dict.fromkeys(part for part, _, _ in pools.machines(grant.slices)):
        partition = next(p for p in pools.types[flavor][1].partitions if p.name == name)
        if pools.used[flavor, name] > pools.size(flavor, partition):
            yield f"partition {name} of flavor {flavor}"
    for piece in grant.slices:
        for node in piece.placement.nodes if piece.placement else ():
            need = capacity.need_of(capacity.ledger.gangs[fact.gang], piece)
            if short := capacity.nodes.overcommitted(node, need):
                yield f"{short} on node {node}"
