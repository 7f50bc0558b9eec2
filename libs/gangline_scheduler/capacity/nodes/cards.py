"""HAMi's shared GPUs, card by card.

Pods with one GPU container are counted exactly. Several containers make it bin packing, so a
bounded search is used: it may miss a tight arrangement, and never claims one that does not exist.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from functools import lru_cache
from itertools import combinations, islice
from typing import NamedTuple

from gangline_scheduler.capacity.shares import CORES, MEMORY, WHOLE, Share, share_of
from gangline_schemas.gangs import CardFilter, PodShape
from gangline_schemas.inputs import Card, CardUse

_SEARCH_WIDTH = 32


class Ask(NamedTuple):
    """One container's share, of the cards that its pod's filter allows."""

    share: Share
    only: CardFilter | None = None


class CardRoom(NamedTuple):
    """A card without its identity, so that nodes in the same state compare equal."""

    slots: int
    memory_mib: int
    cores: int
    product: str
    id: str
    used_slots: int = 0
    used_mib: int = 0
    used_cores: int = 0

    def plus(self, memory_mib: int, cores: int) -> "CardRoom":
        used = self.used_slots + 1, self.used_mib + memory_mib, self.used_cores + cores
        return CardRoom(self.slots, self.memory_mib, self.cores, self.product, self.id, *used)

    def share_mib(self, ask: Ask) -> int:
        return ask.share.mib_of(self.memory_mib)

    def suits(self, ask: Ask) -> bool:
        return ask.only is None or ask.only.allows(self.product, self.id)

    def limits(self, ask: Ask) -> dict[str, int]:
        """How many such shares each of the card's resources allows."""
        limits = {"card slots": self.slots - self.used_slots}
        if share_mib := self.share_mib(ask):
            limits[MEMORY] = (self.memory_mib - self.used_mib) // share_mib
        if ask.share.cores == WHOLE:
            limits[CORES] = int(self.used_slots == 0 and self.cores >= WHOLE)
        elif ask.share.cores:
            limits[CORES] = (self.cores - self.used_cores) // ask.share.cores
        elif 0 < self.cores <= self.used_cores:
            limits[CORES] = 0
        return limits

    def copies(self, ask: Ask) -> int:
        return max(0, min(self.limits(ask).values())) if self.suits(ask) else 0


Deck = tuple[CardRoom, ...]


def asks_of(shape: PodShape, only: CardFilter | None = None) -> tuple[Ask, ...]:
    """Init containers run before the others, so they only raise the largest share to their peak."""
    found = [(c.role, s) for c in shape.containers if (s := share_of(c.requests | c.limits))]
    shares = [share for role, share in found if role == "main"]
    for init in (share for role, share in found if role != "main"):
        if not shares:
            shares.append(init)
        elif init != max(shares):
            shares[shares.index(max(shares))] = Share(*map(max, max(shares), init))
    return tuple(Ask(share, only) for share in shares)


def deck_of(
    cards: Sequence[Card], assigned: Iterable[CardUse], pending: Iterable[Ask], named: Set[str]
) -> Deck:
    """The cards, in order, with the assigned shares and then the pending ones taken out.

    Only the cards that some filter has `named` keep their ids.
    """
    deck = [
        CardRoom(
            card.slots if card.healthy and not card.cordoned else 0,
            card.memory_mib,
            card.cores,
            card.product,
            card.id if card.id in named else "",
        )
        for card in cards
    ]
    index = {card.id: i for i, card in enumerate(cards)}
    for use in assigned:
        if (i := index.get(use.card)) is not None:
            deck[i] = deck[i].plus(use.memory_mib, use.cores)
    choosiest_first = sorted(pending, key=lambda a: (bool(a.only), a.share, str(a.only)))[::-1]
    return _deal(tuple(deck), tuple(choosiest_first))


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
    suitable = [card for card in healthy if card.suits(asks[0])]
    if len(healthy) < (most := max(ask.share.cards for ask in asks)):
        return ["node(s) had too few healthy cards"]
    if len(suitable) < most:
        return ["node(s) had too few cards of the requested type or UUID"]
    names = set()
    for card in suitable:
        for ask in asks:
            copies = card.copies(ask)
            names |= {name for name, limit in card.limits(ask).items() if limit <= copies}
    return [f"Insufficient {name}" for name in sorted(names)]


def _containers_held(deck: Deck, ask: Ask) -> int:
    # A container uses a card once, so the roomiest cards cannot make up for the others.
    copies = sorted(card.copies(ask) for card in deck)
    if len(copies) < ask.share.cards:
        return 0
    cards = ask.share.cards
    return min(sum(copies[: len(copies) - i]) // (cards - i) for i in range(cards))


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
    if len(usable) < ask.share.cards:
        return
    for chosen in combinations(usable, ask.share.cards):
        option = list(deck)
        for i in chosen:
            option[i] = deck[i].plus(deck[i].share_mib(ask), ask.share.cores)
        yield tuple(option)
