"""What HAMi gives a container, which may be more than the container names."""

from typing import NamedTuple

from gangline_schemas.base import Amounts

COUNTS = ("nvidia.com/gpualloc", "nvidia.com/gpu")
CORES = "nvidia.com/gpucores"
MEMORY = "nvidia.com/gpumem"
PERCENTAGE = "nvidia.com/gpumem-percentage"
# A rank among the users of a card, and no amount of anything.
PRIORITY = "nvidia.com/priority"
PER_CARD = frozenset((CORES, MEMORY, PERCENTAGE))
WHOLE = 100


class Share(NamedTuple):
    """One container's part of each of `cards` distinct cards."""

    percentage: int
    memory_mib: int
    cores: int
    cards: int

    def mib_of(self, card_mib: int) -> int:
        return max(self.memory_mib, card_mib * self.percentage // WHOLE)


def share_of(amounts: Amounts) -> Share | None:
    # HAMi gives one card to a container that names a share and no count.
    implied = int(any(amounts.get(name) for name in PER_CARD))
    cards = max((amounts[name] for name in COUNTS if name in amounts), default=implied)
    if cards <= 0:
        return None
    memory_mib = amounts.get(MEMORY, 0)
    has_it_all = amounts[PERCENTAGE] == WHOLE if PERCENTAGE in amounts else MEMORY not in amounts
    cores = min(amounts.get(CORES, WHOLE if has_it_all else 0), WHOLE)
    percentage = 0 if memory_mib else min(amounts.get(PERCENTAGE) or WHOLE, WHOLE)
    return Share(percentage, memory_mib, cores, cards)


def as_given(amounts: Amounts, card_mib: int) -> Amounts:
    """A container's requests with its memory and cores spelt out, on cards of this size."""
    if (share := share_of(amounts)) is None:
        return amounts
    given = {MEMORY: share.mib_of(card_mib), CORES: share.cores}
    return amounts | {name: amount for name, amount in given.items() if amount}
