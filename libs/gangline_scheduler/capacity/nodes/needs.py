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
        left = [
            (use.card.memory_mib - use.memory_mib, use.card.cores - use.cores)
            for use in self.cards
            if use.card.healthy and not use.card.cordoned and use.slots < use.card.slots
        ]
        left = [(memory_mib, cores) for memory_mib, cores in left if memory_mib > 0 and cores > 0]
        most = {
            MEMORY: max((memory_mib for memory_mib, _ in left), default=0),
            CORES: max((cores for _, cores in left), default=0),
        }
        devices = {name: n for name, n in self.free.items() if is_device(name)}
        return self.free | {name: min(n, most.get(name, len(left))) for name, n in devices.items()}
