"""Whose quota the borrowers are using.

Nobody borrows from anyone in particular. So each cohort meets what its members draw from its own
quota first, then from what the other members offer, in proportion, and only then from above.
"""

from collections.abc import Iterator

from gangline_ledger.charges import FlavorResource
from gangline_scheduler.capacity.quota import QuotaNode


def lent_under(
    node: QuotaNode, pair: FlavorResource, owed: int = 0
) -> Iterator[tuple[QuotaNode, int]]:
    """How much of each one's own quota others use. `owed` is what those outside the node take."""
    owed += sum(max(0, c.used.get(pair, 0) - c.total.get(pair, 0)) for c in node.children)
    own = min(owed, node.quotas[pair].nominal if pair in node.quotas else 0)
    yield node, own
    offers = [_offer(child, pair) for child in node.children]
    left = sum(offers)
    owed = min(left, owed - own)
    for child, offer in zip(node.children, offers, strict=True):
        share = offer and owed * offer // left
        owed, left = owed - share, left - offer
        yield from lent_under(child, pair, share)


def _offer(node: QuotaNode, pair: FlavorResource) -> int:
    kept = max(node.used.get(pair, 0), node.guaranteed.get(pair, 0))
    return max(0, node.total.get(pair, 0) - kept)
