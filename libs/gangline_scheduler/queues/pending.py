"""The waiting gangs of each queue, grouped so that a step costs what changed, not the backlog.

Gangs of one equivalence class get the same answer, so only its first is asked. A class that
cannot start sleeps until something that could help it wakes its queue.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import Literal

from gangline_ledger.deadlines import stated_limit_ms
from gangline_ledger.gang import Gang, QueueKey
from gangline_scheduler.capacity.quota import CohortTrees

# What a sleeping queue waits for, besides a change in its own cohort tree.
Event = Literal["room", "scheduling", "head"]
# Preemption tells gangs apart by how often they were preempted, up to this many times.
PREEMPTIONS_THAT_COUNT = 4


def class_key(gang: Gang) -> Hashable:
    request, options = gang.request, gang.request.spec.options
    return (
        b"".join(part.encode() for part in (*request.spec.pod_sets, *request.demands)),
        gang.uid if gang.growth else None,
        request.priority,
        request.project,
        request.spec.revision,
        options.workload_type,
        options.flavor_order,
        gang.avoid,
        bool(gang.cause and gang.cause.by),
        min(gang.times_preempted, PREEMPTIONS_THAT_COUNT),
    )


class EquivalenceClass:
    """Waiting gangs of one queue that would all get the same answer."""

    __slots__ = ("cursor", "key", "members")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.members: list[QueueKey] = []
        # The member to ask next, or None while the class sleeps.
        self.cursor: QueueKey | None = None


class PendingQueue:
    """One ClusterQueue's admissible waiting gangs."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.strict = False
        # Each class's first member, and the cursors of the classes that are awake, both sorted.
        self.heads: list[QueueKey] = []
        self._awake: list[QueueKey] = []
        self._classes: dict[Hashable, EquivalenceClass] = {}
        self.class_of: dict[str, EquivalenceClass] = {}
        # The time limits that gangs state, which backfill searches often.
        self.limits_ms: dict[str, int] = {}

    def next(self) -> QueueKey | None:
        if self.strict:
            return self.class_of[self.heads[0].uid].cursor if self.heads else None
        return self._awake[0] if self._awake else None

    def add(self, gang: Gang) -> None:
        key = class_key(gang)
        alike = self.class_of[gang.uid] = self._classes.setdefault(key, EquivalenceClass(key))
        self._unlist(alike)
        insort(alike.members, gang.queue_key)
        self._list(alike)
        if (limit_ms := stated_limit_ms(gang)) is not None:
            self.limits_ms[gang.uid] = limit_ms

    def remove(self, key: QueueKey) -> None:
        alike = self.class_of.pop(key.uid)
        self.limits_ms.pop(key.uid, None)
        awake = alike.cursor is not None
        self._unlist(alike)
        del alike.members[bisect_left(alike.members, key)]
        if alike.members:
            self._list(alike, awake=awake)
        else:
            del self._classes[alike.key]
        if self.strict:
            self.wake()

    def wake(self) -> None:
        if self.strict:
            for head in self.heads[:1]:
                self.point(self.class_of[head.uid], head)
            return
        self._awake = list(self.heads)
        for head in self.heads:
            self.class_of[head.uid].cursor = head

    def point(self, alike: EquivalenceClass, cursor: QueueKey | None) -> None:
        if alike.cursor is not None:
            del self._awake[bisect_left(self._awake, alike.cursor)]
        alike.cursor = cursor
        if cursor is not None:
            insort(self._awake, cursor)

    def behind(self, key: QueueKey) -> Iterator[QueueKey]:
        """The later members of the same class."""
        members = self.class_of[key.uid].members
        return islice(members, bisect_left(members, key) + 1, None)

    def _unlist(self, alike: EquivalenceClass) -> None:
        self.point(alike, None)
        if alike.members:
            del self.heads[bisect_left(self.heads, alike.members[0])]

    def _list(self, alike: EquivalenceClass, *, awake: bool = True) -> None:
        insort(self.heads, alike.members[0])
        self.point(alike, alike.members[0] if awake else None)


class PendingQueues:
    """Every pending queue, and which of them are awake."""

    def __init__(self, trees: CohortTrees) -> None:
        self.by_name: dict[str, PendingQueue] = {}
        self.awake: set[str] = set()
        # Waiting gangs whose journalled reason may be of the wrong type, in order.
        self.unexplained: dict[str, None] = {}
        self._keys: dict[str, tuple[PendingQueue, QueueKey]] = {}
        self._waiting_for: defaultdict[Event, set[str]] = defaultdict(set)
        self.follow(trees)

    def __contains__(self, uid: str) -> bool:
        return uid in self._keys

    def follow(self, trees: CohortTrees) -> None:
        self._trees = trees
        for name, queue in trees.queues.items():
            strict = queue.policy.strategy == "StrictFIFO"
            self.by_name.setdefault(name, PendingQueue(name)).strict = strict
        self.wake(self.by_name)

    def add(self, gang: Gang) -> None:
        queue = self.by_name[gang.cluster_queue or ""]
        queue.add(gang)
        self._keys[gang.uid] = queue, gang.queue_key
        self.awake.add(queue.name)
        if queue.heads[0] == gang.queue_key:
            self.announce("head")

    def discard(self, uid: str) -> None:
        if uid not in self._keys:
            return
        queue, key = self._keys.pop(uid)
        was_head = queue.class_of[uid].members[0] == key
        queue.remove(key)
        self.awake.add(queue.name)
        if was_head:
            self.announce("head")

    def wake(self, names: Iterable[str]) -> None:
        for name in names:
            if self.by_name[name].heads:
                self.by_name[name].wake()
                self.awake.add(name)

    def wake_tree(self, name: str | None) -> None:
        if queue := self._trees.queues.get(name or ""):
            self.wake(each.name for each in queue.root.queues())

    def wait_for(self, event: Event, queue: PendingQueue) -> None:
        self._waiting_for[event].add(queue.name)

    def announce(self, event: Event) -> None:
        self.wake(self._waiting_for.pop(event, ()))
