"""What a refused gang sleeps on.

A sleeper names some measures, each with the amount that it lacks, and is asked again once any of
them has reached its amount. Quota and room on nodes are measured when a queue is scanned, so a
finish moves no sleeper. A refusal that no such measure explains sleeps on events instead, whose
measure is how often they have happened.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gangline_ledger.charges import FlavorResource, Usage
from gangline_scheduler.capacity.nodes import Need

Event = Literal[
    "quota",  # Something was freed in the queue's cohort tree, or may now be preempted.
    "borrowing",  # A gang was admitted on borrowed quota in that tree.
    "room",  # Some node may take more than it did.
    "spare",  # Some node has more cpu or memory free, and nothing else.
    "taken",  # Some node may take less than it did, which can put a booking off.
    "scheduling",  # A gang that may hold others up has changed.
    "head",  # The front of some queue has changed.
    "anything",  # Any input, or any fact about a gang.
]


class QuotaFor(NamedTuple):
    """The most of one quota that a gang of this priority could have, with preemption."""

    pair: FlavorResource
    priority: int
    # Whether victims that hold none of this quota may do, as for a gang that spans flavors.
    spans: bool = False


@dataclass(frozen=True, slots=True)
class RoomFor:
    """The most such pods that the nodes could take, for a gang of this priority."""

    # Equal for needs that the measure cannot tell apart.
    key: bytes
    priority: int
    need: Need = field(compare=False)


class Ask(NamedTuple):
    """What a gang whose pods are all alike needs on one flavor."""

    usage: Usage
    pods: int
    # None where today's nodes do not count.
    room: RoomFor | None


Measure = Event | QuotaFor | RoomFor


class Lack(NamedTuple):
    """A measure, and the amount of it that would be enough."""

    measure: Measure
    amount: int


# Any one of these wakes it. With none, only a change of policy does.
Sleep = tuple[Lack, ...]


def is_on_events(sleep: Sleep | None) -> bool:
    return any(isinstance(lack.measure, str) for lack in sleep or ())
