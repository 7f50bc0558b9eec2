"""HAMi's shared GPUs, card by card.

Pods with one GPU container are counted exactly. Several containers make it bin packing, so a
bounded search is used: it may miss a tight arrangement, and never claims one that does not exist.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, islice
from typing import NamedTuple

from gangline_schemas.gangs import PodShape
from gangline_schemas.inputs import Card, CardUse

COUNTS = ("nvidia.com/gpu", "nvidia.com/gpualloc")
CORES = "nvidia.com/gpucores"
MEMORY = "nvidia.com/gpumem"
PERCENTAGE = "nvidia.com/gpumem-percentage"
PER_CARD = frozenset((CORES, MEMORY, PERCENTAGE))

_WHOLE = 100
_SEARCH_WIDTH = 32


class Ask(NamedTuple):
    """One container's share of each of `cards` distinct cards."""

    percentage: int
    memory_mib: int
    cores: int
    cards: int


class CardRoom(NamedTuple):
    """A card without its identity, so that nodes in the same state compare equal."""

    slots: int
    memory_mib: int
    cores: int
    used_slots: int = 0
    used_mib: int = 0
    used_cores: int = 0

    def plus(self, memory_mib: int, cores: int) -> "CardRoom":
        used = self.used_slots + 1, self.used_mib + memory_mib, self.used_cores + cores
        return CardRoom(self.slots, self.memory_mib, self.cores, *used)

    def share_mib(self, ask: Ask) -> int:
        return ask.memory_mib or self.memory_mib * ask.percentage // _WHOLE

    def limits(self, ask: Ask) -> dict[str, int]:
        """How many such shares each of the card's resources allows."""
        limits = {"card slots": self.slots - self.used_slots}
        if share_mib := self.share_mib(ask):
            limits[MEMORY] = (self.memory_mib - self.used_mib) // share_mib
        if ask.cores == _WHOLE:
            limits[CORES] = int(self.used_slots == 0 and self.cores >= _WHOLE)
        elif ask.cores:
            limits[CORES] = (self.cores - self.used_cores) // ask.cores
        elif 0 < self.cores <= self.used_cores:
            limits[CORES] = 0
        return limits

    def copies(self, ask: Ask) -> int:
        return max(0, min(self.limits(ask).values()))


Deck = tuple[CardRoom, ...]


def asks_of(shape: PodShape) -> tuple[Ask, ...]:
    asks = []
    for container in shape.containers:
        amounts = container.requests | container.limits
        memory_mib, cores = amounts.get(MEMORY, 0), min(amounts.get(CORES, 0), _WHOLE)
        percentage = amounts.get(PERCENTAGE, 0)
        # HAMi gives one card to a container that names a share and no count.
        implied = int(bool(memory_mib or cores or percentage))
        cards = max((amounts[name] for name in COUNTS if name in amounts), default=implied)
        if cards > 0 and container.role != "init":
            asks.append(Ask(0 if memory_mib else percentage or _WHOLE, memory_mib, cores, cards))
    return tuple(asks)


def deck_of(cards: Sequence[Card], assigned: Iterable[CardUse], pending: Iterable[Ask]) -> Deck:
    """The cards, in order, with the assigned shares and then the pending ones taken out."""
    deck = [CardRoom(c.slots if c.healthy else 0, c.memory_mib, c.cores) for c in cards]
    index = {card.id: i for i, card in enumerate(cards)}
    for use in assigned:
        if (i := index.get(use.card)) is not None:
            deck[i] = deck[i].plus(use.memory_mib, use.cores)
    return _deal(tuple(deck), tuple(sorted(pending, reverse=True)))


@lru_cache(maxsize=4096)
def pods_held(deck: Deck, asks: tuple[Ask, ...], at_most: int) -> int:
    if len(asks) == 1:
        return min(at_most, _containers_held(deck, asks[0]))
    decks = [deck]
    for held in range(at_most):
        for ask in asks:
            decks = _next_decks(decks, ask, _SEARCH_WIDTH)
        if not decks:
            return held
    return at_most


def shortages(deck: Deck, asks: tuple[Ask, ...]) -> list[str]:
    """What runs out first on these cards."""
    healthy = [card for card in deck if card.slots]
    if len(healthy) < max(ask.cards for ask in asks):
        return ["node(s) had too few healthy cards"]
    names = set()
    for card in healthy:
        for ask in asks:
            copies = card.copies(ask)
            names |= {name for name, limit in card.limits(ask).items() if limit <= copies}
    return [f"Insufficient {name}" for name in sorted(names)]


def _containers_held(deck: Deck, ask: Ask) -> int:
    # A container uses a card once, so the roomiest cards cannot make up for the others.
    copies = sorted(card.copies(ask) for card in deck)
    if len(copies) < ask.cards:
        return 0
    return min(sum(copies[: len(copies) - i]) // (ask.cards - i) for i in range(ask.cards))


@lru_cache(maxsize=4096)
def _deal(deck: Deck, asks: tuple[Ask, ...]) -> Deck:
    for width in (1, _SEARCH_WIDTH):
        decks = [deck]
        for ask in asks:
            decks = _next_decks(decks, ask, width)
        if decks:
            return decks[0]
    # More is promised than the cards hold, so nobody else gets a share.
    return tuple(card._replace(slots=0) for card in deck)


def _next_decks(decks: list[Deck], ask: Ask, width: int) -> list[Deck]:
    found: dict[Deck, Deck] = {}
    for deck in decks:
        for option in islice(_options(deck, ask), width):
            found.setdefault(tuple(sorted(option)), option)
            if len(found) == width:
                return list(found.values())
    return list(found.values())


def _options(deck: Deck, ask: Ask) -> Iterator[Deck]:
    """The ways to serve one container, roomiest cards first, as HAMi spreads by default."""
    ranked = sorted((-card.copies(ask), i) for i, card in enumerate(deck))
    usable = [i for copies, i in ranked if copies]
    if len(usable) < ask.cards:
        return
    for chosen in combinations(usable, ask.cards):
        option = list(deck)
        for i in chosen:
            option[i] = deck[i].plus(deck[i].share_mib(ask), ask.cores)
        yield tuple(option)
