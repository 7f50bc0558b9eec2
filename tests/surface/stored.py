"""What a stored log says, in terms that no later release may change."""

from collections import Counter
from pathlib import Path

from gangline_log.history import audit_trail, usage_rows
from gangline_log.replay import replica

DATA = Path(__file__).parents[1] / "data"


async def state_from(log, snapshot):
    async with replica(log, snapshot) as copy:
        await copy.catch_up()
    ledger = copy.state.ledger
    return {
        "step": copy.fence.number,
        "gangs": {str(gang.ref): _gang(gang) for gang in ledger.gangs.values()},
        "policies": [f"{policy.kind}/{policy.name}" for policy in ledger.policies],
        "refused": sorted("/".join(key) for key in ledger.policies.refused),
        "setAside": {topic: fact.count for topic, fact in ledger.set_aside.items()},
        "nodes": sorted(copy.state.cache.nodes),
        "pods": sorted(pod.name for pod in copy.state.cache.pods.values()),
    }


def _gang(gang):
    charged = Counter()
    for part in gang.slices:
        for resource, amount in part.amounts.items():
            charged[f"{part.flavors[resource]}/{resource}"] += amount * part.count
    return {
        "state": gang.state,
        "attempt": gang.attempt,
        "queue": gang.cluster_queue,
        "charged": dict(charged),
    }


async def audit_of(log):
    return [f"{e.id} {e.time} {e.subject} #{e.number} {e.type}" async for e in audit_trail(log)]


async def usage_of(log, now_ms):
    """Amount times milliseconds, by gang, flavor, resource and price."""
    held = Counter()
    async for row in usage_rows(log, now_ms):
        for span in row.spans:
            key = f"{row.ref} {span.flavor} {span.resource} at {span.hourly_price}"
            held[key] += span.amount * (span.to_ms - span.from_ms)
    return dict(held)
