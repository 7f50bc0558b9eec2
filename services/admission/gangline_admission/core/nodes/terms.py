"""The questions put to the nodes, and their answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gangline_schemas.base import Amounts
from gangline_schemas.gangs import Constraints, PodShape
from gangline_schemas.inputs import Card, NodeSeen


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


class Role(NamedTuple):
    """Pods that can stand in for each other: those of one pod set on one of its spanned flavors."""

    pod_set: str
    span: str | None = None


class Slots(NamedTuple):
    role: Role
    need: Need
    nodes: Mapping[str, int]


class Misfit(NamedTuple):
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
