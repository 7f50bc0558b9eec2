"""The waiting gangs of each queue, grouped so that a step costs what changed, not the backlog.

Gangs with the same shape get the same answer, so only the first of each is asked. A shape that
cannot start sleeps until something that could help it wakes its line.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import Literal

from gangline_admission.core.admit.rings import times_preempted
from gangline_admission.core.quota import Forest
from gangline_ledger.deadlines import stated_limit_ms
from gangline_ledger.gang import Gang, Place

# What a sleeping line waits for, besides a change in its own cohort tree.
Event = Literal["room", "scheduling", "head"]


def shape_of(gang: Gang) -> Hashable:
    request, options = gang.request, gang.request.spec.options
    return (
        b"".join(part.encode() for part in (*request.spec.pod_sets, *request.demands)),
        request.priority,
        request.project,
        request.spec.revision,
        options.workload_type,
        options.flavor_order,
        gang.avoid,
        bool(gang.cause and gang.cause.by),
        times_preempted(gang),
    )


class Shape:
    __slots__ = ("cursor", "key", "members")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.members: list[Place] = []
        # The member to ask next, or None while the shape sleeps.
        self.cursor: Place | None = None


class Line:
    def __init__(self, name: str) -> None:
        self.name = name
        self.strict = False
        # Each shape's first member, and the cursors of the shapes that are awake, both sorted.
        self.heads: list[Place] = []
        self._awake: list[Place] = []
        self._shapes: dict[Hashable, Shape] = {}
        self.shape: dict[str, Shape] = {}
        # The time limits that gangs state, which backfill searches often.
        self.limits_ms: dict[str, int] = {}

    def __iter__(self) -> Iterator[Place]:
        return iter(sorted(place for shape in self._shapes.values() for place in shape.members))

    def next(self) -> Place | None:
        if self.strict:
            return self.shape[self.heads[0][-1]].cursor if self.heads else None
        return self._awake[0] if self._awake else None

    def add(self, gang: Gang) -> None:
        key = shape_of(gang)
        shape = self.shape[gang.uid] = self._shapes.setdefault(key, Shape(key))
        self._unlist(shape)
        insort(shape.members, gang.place)
        self._list(shape)
        if (limit_ms := stated_limit_ms(gang)) is not None:
            self.limits_ms[gang.uid] = limit_ms

    def remove(self, place: Place) -> None:
        shape = self.shape.pop(place[-1])
        self.limits_ms.pop(place[-1], None)
        awake = shape.cursor is not None
        self._unlist(shape)
        del shape.members[bisect_left(shape.members, place)]
        if shape.members:
            self._list(shape, awake=awake)
        else:
            del self._shapes[shape.key]
        if self.strict:
            self.wake()

    def wake(self) -> None:
        if self.strict:
            for head in self.heads[:1]:
                self.point(self.shape[head[-1]], head)
            return
        self._awake = list(self.heads)
        for head in self.heads:
            self.shape[head[-1]].cursor = head

    def point(self, shape: Shape, cursor: Place | None) -> None:
        if shape.cursor is not None:
            del self._awake[bisect_left(self._awake, shape.cursor)]
        shape.cursor = cursor
        if cursor is not None:
            insort(self._awake, cursor)

    def behind(self, place: Place) -> Iterator[Place]:
        """The later members of the same shape."""
        members = self.shape[place[-1]].members
        return islice(members, bisect_left(members, place) + 1, None)

    def _unlist(self, shape: Shape) -> None:
        self.point(shape, None)
        if shape.members:
            del self.heads[bisect_left(self.heads, shape.members[0])]

    def _list(self, shape: Shape, *, awake: bool = True) -> None:
        insort(self.heads, shape.members[0])
        self.point(shape, shape.members[0] if awake else None)


class Lines:
    def __init__(self, forest: Forest) -> None:
        self.by_name: dict[str, Line] = {}
        self.awake: set[str] = set()
        self._places: dict[str, tuple[Line, Place]] = {}
        self._waiting_for: dict[Event, set[str]] = {
            "room": set(),
            "scheduling": set(),
            "head": set(),
        }
        self.follow(forest)

    def __contains__(self, uid: str) -> bool:
        return uid in self._places

    def follow(self, forest: Forest) -> None:
        self._forest = forest
        for name, queue in forest.queues.items():
            line = self.by_name.setdefault(name, Line(name))
            line.strict = queue.policy.strategy == "StrictFIFO"
        self.wake(self.by_name)

    def add(self, gang: Gang) -> None:
        line = self.by_name[gang.cluster_queue or ""]
        line.add(gang)
        self._places[gang.uid] = line, gang.place
        self.awake.add(line.name)
        if line.heads[0] == gang.place:
            self.announce("head")

    def discard(self, uid: str) -> None:
        if uid not in self._places:
            return
        line, place = self._places.pop(uid)
        was_head = line.shape[uid].members[0] == place
        line.remove(place)
        self.awake.add(line.name)
        if was_head:
            self.announce("head")

    def wake(self, names: Iterable[str]) -> None:
        for name in names:
            if self.by_name[name].heads:
                self.by_name[name].wake()
                self.awake.add(name)

    def wake_tree(self, name: str | None) -> None:
        if queue := self._forest.queues.get(name or ""):
            self.wake(each.name for each in queue.root.queues())

    def wait_for(self, event: Event, line: Line) -> None:
        self._waiting_for[event].add(line.name)

    def announce(self, event: Event) -> None:
        names, self._waiting_for[event] = self._waiting_for[event], set()
        self.wake(names)
