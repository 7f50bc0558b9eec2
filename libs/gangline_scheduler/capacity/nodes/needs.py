"""The questions put to the nodes, and their answers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gangline_scheduler.capacity.devices.asks import Ask
from gangline_scheduler.capacity.shares import CORES, MEMORY
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import Constraints, PodShape
from gangline_schemas.inputs import Card, NodeSeen
from gangline_schemas.quantities import is_device


@dataclass(frozen=True)
class Need:
    """One pod. Its constraints include its flavor's labels and tolerations."""

    real: Amounts
    shape: PodShape
    constraints: Constraints
    # A pool's machine belongs to one gang.
    exclusive: bool = False
    # The levels of its flavor's Topology, from the widest down.
    levels: tuple[str, ...] = ()
    devices: Ask | None = None


class Role(NamedTuple):
    """Pods that can stand in for each other: those of one pod set on one of its spanned flavors."""

    pod_set: str
    span: str | None = None


class Slots(NamedTuple):
    """Room that is planned for pods of one role, by node."""

    role: Role
    need: Need
    nodes: Mapping[str, int]


class Scope(NamedTuple):
    """What narrows one placement, beyond the pods' own constraints."""

    # Nodes of pods that these must stay with, as they do with their own pod set's.
    near: Collection[str] = ()
    # The path of a domain that they must be in.
    within: tuple[str, ...] = ()
    # The only nodes that they may take, with the most pods for each.
    only: Mapping[str, int] | None = None


ANYWHERE = Scope()


class Misfit(NamedTuple):
    """Why some pods do not all fit on the nodes."""

    # How many of the pods would fit.
    fitting: int
    # Nodes by what keeps them from taking one more pod, in FailedScheduling's words.
    causes: dict[str, int]
    detail: str | None


class CardReport(NamedTuple):
    """What is in use on a card. Shares that HAMi has yet to assign are put where they fit."""

    card: Card
    slots: int
    memory_mib: int
    cores: int


class NodeReport(NamedTuple):
    """Planned slots that no pod has filled count as requested."""

    node: NodeSeen
    requested: Amounts
    free: Amounts
    # By gang uid, or by "namespace/name" for a pod of no gang.
    holders: dict[str, Amounts]
    cards: tuple[CardReport, ...]

    def for_one_pod(self) -> Amounts:
        """The most that one pod could have. It gets a shared card once, and its share per card."""
        if self.node.cards is None:
            return self.free
        left = self._left_on_cards()
        memory_mib = max((each.memory_mib for each in left), default=0)
        return self._capped(len(left), memory_mib, max((each.cores for each in left), default=0))

    def for_all_pods(self) -> Amounts:
        """The most that more pods could have between them."""
        if self.node.cards is None:
            return self.free
        left = self._left_on_cards()
        slots, memory_mib = sum(each.slots for each in left), sum(each.memory_mib for each in left)
        return self._capped(slots, memory_mib, sum(each.cores for each in left))

    def _left_on_cards(self) -> list[CardReport]:
        """What is not in use, on each card that could take one more pod."""
        left = (
            CardReport(card, card.slots - slots, card.memory_mib - memory_mib, card.cores - cores)
            for card, slots, memory_mib, cores in self.cards
            if card.healthy and not card.cordoned
        )
        return [each for each in left if min(each.slots, each.memory_mib, each.cores) > 0]

    def _capped(self, count: int, memory_mib: int, cores: int) -> Amounts:
        most = {MEMORY: memory_mib, CORES: cores}
        devices = {name: n for name, n in self.free.items() if is_device(name)}
        return self.free | {name: min(n, most.get(name, count)) for name, n in devices.items()}
