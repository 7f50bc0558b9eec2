"""Work that grows with the cluster, cut up so that its caller can do other things meanwhile."""

from collections import deque
from collections.abc import Iterator

# Does some work for each item, and gives about how many microseconds that took.
Costs = Iterator[int]
_PIECE_WORK = 20_000


def in_pieces(costs: Costs) -> Iterator[None]:
    """Pauses after each piece but the last, and so never where there is little to do."""
    work = 0
    for cost in costs:
        work += cost
        if work >= _PIECE_WORK:
            work = 0
            yield


def at_once(work: Iterator[object]) -> None:
    deque(work, maxlen=0)
