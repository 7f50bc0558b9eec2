"""The waiting gangs of each queue, in order, and which queues have to be scanned.

An event only marks queues as awake. A scan then passes over each bucket and class that still lacks
what it sleeps on, so a step costs what changed, and not the backlog.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from heapq import heapify, heappop, heappush
from math import inf
from typing import NamedTuple

from gangline_ledger.deadlines import stated_limit_ms
from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.quota import CohortTrees
from gangline_scheduler.queues.classes import Bucket, EquivalenceClass, bucket_key, class_key
from gangline_scheduler.queues.order import Group, Place, Rank, Standing, place_of
from gangline_scheduler.queues.waking import Event, Lack, RoomFor, Sleep, is_on_events

_OF_ONE_TREE: tuple[Event, ...] = ("quota", "borrowing")


class PendingQueue:
    """One ClusterQueue's admissible waiting gangs."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.strict = self.preempts = False
        self.default_limit_ms: int | None = None
        # Each class's first member, sorted.
        self.heads: list[Place] = []
        self.buckets: dict[Hashable, Bucket] = {}
        self.class_of: dict[str, EquivalenceClass] = {}
        # Whether quota or room may have grown since its sleepers were last measured.
        self.freed = False
        # How far a scan had come when a step's work ran out.
        self.resume: Place | None = None
        # Those of `heads` that have waited for the queue's maximum.
        self.overdue: list[Place] = []
        # Each group's rank, which its places share, its size, and when the ranks were set.
        self.ranks: dict[Group, list[int]] = {}
        self._sizes: Counter[Group] = Counter()
        self.ranked_ms = 0

    def add(self, gang: Gang, standing: Standing) -> Place:
        group, demands = standing.group, gang.request.demands
        self._sizes[group] += 1
        place = place_of(gang, standing, self.ranks.setdefault(group, [0]))
        key: Hashable = group, bucket_key(gang, self.preempts)
        bucket = self.buckets.get(key) or self.buckets.setdefault(key, Bucket(key, demands))
        if (key := class_key(gang)) not in bucket.classes:
            bucket.classes[key] = EquivalenceClass(key, bucket, limit_ms := stated_limit_ms(gang))
            insort(bucket.limits_ms, -1 if limit_ms is None else limit_ms)
            bucket.widen(demands)
        alike = self.class_of[gang.uid] = bucket.classes[key]
        self._unlist(alike)
        insort(alike.members, place)
        self._list(alike)
        # An earlier place may have more victims, and fewer bookings to respect.
        if alike.members[0] == place:
            alike.sleep = None
        if bucket.heads[0] == place:
            bucket.sleep = None
        return place

    def rerank(self, rank_of: Callable[[Group], Rank]) -> bool:
        """Returns whether the order changed. Within a bucket it never does."""
        found = {group: rank_of(group) for group in self.ranks}
        numbers = {rank: number for number, rank in enumerate(sorted(set(found.values())))}
        if all(self.ranks[group][0] == numbers[rank] for group, rank in found.items()):
            return False
        for group, rank in found.items():
            self.ranks[group][0] = numbers[rank]
        self.heads.sort()
        if self.strict:
            self.wake_all()
        return True

    def remove(self, key: Place, group: Group) -> None:
        self._sizes[group] -= 1
        if not self._sizes[group]:
            del self._sizes[group], self.ranks[group]
        alike = self.class_of.pop(key.uid)
        self._drop(alike, key)
        if self.strict:
            self.wake_all()

    def _drop(self, alike: EquivalenceClass, key: Place) -> None:
        self._unlist(alike)
        del alike.members[bisect_left(alike.members, key)]
        if alike.members:
            self._list(alike)
            return
        del alike.bucket.classes[alike.key]
        limits_ms = alike.bucket.limits_ms
        del limits_ms[bisect_left(limits_ms, -1 if alike.limit_ms is None else alike.limit_ms)]
        if not alike.bucket.classes:
            del self.buckets[alike.bucket.key]

    def scan(self, is_over: Callable[[Sleep], bool]) -> Iterator[EquivalenceClass]:
        """The classes that are awake, in order. The caller may put more to sleep meanwhile."""

        def awake(sleeper: Bucket | EquivalenceClass) -> bool:
            return sleeper.sleep is None or is_over(sleeper.sleep)

        def is_open(bucket: Bucket) -> bool:
            most_ms = bucket.longer_than_ms
            return (most_ms is not None and self.shortest_ms(bucket) <= most_ms) or awake(bucket)

        heap = [(each.heads[0], 0, each) for each in self.buckets.values() if is_open(each)]
        heapify(heap)
        while heap:
            place, index, bucket = heappop(heap)
            alike = self.class_of[place.uid]
            if awake(alike) and (awake(bucket) or self.is_exempt(alike)):
                yield alike
            if index + 1 < len(bucket.heads) and is_open(bucket):
                heappush(heap, (bucket.heads[index + 1], index + 1, bucket))

    def is_exempt(self, alike: EquivalenceClass) -> bool:
        """Whether a class would end before the booking that keeps its bucket asleep."""
        limit_ms = self.default_limit_ms if alike.limit_ms is None else alike.limit_ms
        most_ms = alike.bucket.longer_than_ms
        return limit_ms is not None and most_ms is not None and limit_ms <= most_ms

    def shortest_ms(self, bucket: Bucket) -> float:
        """The least time limit that any of its gangs is planned with."""
        unstated = bisect_left(bucket.limits_ms, 0)
        limits_ms = bucket.limits_ms[unstated : unstated + 1]
        if unstated and self.default_limit_ms is not None:
            limits_ms.append(self.default_limit_ms)
        return min(limits_ms, default=inf)

    def wake_all(self) -> None:
        if self.strict and self.heads:
            self.class_of[self.heads[0].uid].sleep = None
            return
        for bucket in self.buckets.values():
            bucket.sleep = bucket.asks = None
            for alike in bucket.classes.values():
                alike.sleep = None

    def _unlist(self, alike: EquivalenceClass) -> None:
        for heads in self._lists(alike) if alike.members else ():
            del heads[bisect_left(heads, alike.members[0])]

    def _list(self, alike: EquivalenceClass) -> None:
        for heads in self._lists(alike):
            insort(heads, alike.members[0])

    def _lists(self, alike: EquivalenceClass) -> tuple[list[Place], ...]:
        lists = self.heads, alike.bucket.heads
        return (*lists, self.overdue) if alike.members[0].overdue else lists


class _Entry(NamedTuple):
    queue: PendingQueue
    place: Place
    standing: Standing


class PendingQueues:
    """Every pending queue, and which of them are awake."""

    def __init__(self, trees: CohortTrees) -> None:
        self.by_name: dict[str, PendingQueue] = {}
        self.awake: set[str] = set()
        # Waiting gangs whose journalled reason may be of the wrong type, in order.
        self.unexplained: dict[str, None] = {}
        self._gangs: dict[str, _Entry] = {}
        # The queues that have, or have just had, several groups.
        self._ranked: set[str] = set()
        # How often each event has happened, under a root's name if it is of one tree.
        self._counts: Counter[tuple[Event, str]] = Counter()
        self._listeners: defaultdict[Event, set[str]] = defaultdict(set)
        self.follow(trees)

    def __contains__(self, uid: str) -> bool:
        return uid in self._gangs

    @property
    def changes(self) -> int:
        """It grows with every input, and with every fact about a gang but its reason."""
        return self._counts["anything", ""]

    def follow(self, trees: CohortTrees) -> None:
        """After a change of policy, no refusal stands.

        A queue that begins or ceases to preempt sorts its gangs into other buckets. It is emptied,
        and the review that its gangs get anyway puts them back, over as many steps as that takes.
        """
        self._trees = trees
        for name, queue in trees.queues.items():
            waiting, policy = self.by_name.setdefault(name, PendingQueue(name)), queue.policy
            preempts = (policy.preempt_within, policy.reclaim) != ("Never", "Never")
            if preempts != waiting.preempts:
                for uid in waiting.class_of:
                    del self._gangs[uid]
                waiting = self.by_name[name] = PendingQueue(name)
            waiting.strict, waiting.preempts = policy.strategy == "StrictFIFO", preempts
            waiting.default_limit_ms = policy.default_time_limit_ms
        self._listeners.clear()
        self.announce("anything")
        self.wake(self.by_name)

    def place(self, uid: str) -> Place | None:
        return entry.place if (entry := self._gangs.get(uid)) else None

    def standing(self, uid: str) -> Standing | None:
        return entry.standing if (entry := self._gangs.get(uid)) else None

    def is_idle_only(self, uid: str) -> bool:
        standing = self.standing(uid)
        return standing is not None and standing.group.idle_only

    def add(self, gang: Gang, standing: Standing) -> None:
        queue = self.by_name[gang.cluster_queue or ""]
        place = queue.add(gang, standing)
        self._gangs[gang.uid] = _Entry(queue, place, standing)
        self.awake.add(queue.name)
        if len(queue.ranks) > 1:
            self._ranked.add(queue.name)
        if queue.heads[0] == place or standing.overdue:
            self.announce("head")

    def rerank(self, rank_of: Callable[[Group], Rank], now_ms: int, interval_ms: int) -> int:
        """Order the groups of each queue that is awake, or was last ordered an interval ago.

        Returns how many groups it looked at.
        """
        count = 0
        for queue in [self.by_name[name] for name in sorted(self._ranked)]:
            if queue.name in self.awake or now_ms >= queue.ranked_ms + interval_ms:
                queue.ranked_ms, count = now_ms, count + len(queue.ranks)
                if queue.rerank(rank_of):
                    self.awake.add(queue.name)
                    self.announce("head")
                if len(queue.ranks) < 2:
                    self._ranked.discard(queue.name)
        return count

    def discard(self, uid: str) -> None:
        if uid not in self._gangs:
            return
        queue, key, standing = self._gangs.pop(uid)
        was_head = queue.class_of[uid].members[0] == key
        queue.remove(key, standing.group)
        self.awake.add(queue.name)
        if was_head:
            self.announce("head")

    def wake(self, names: Iterable[str]) -> None:
        """Have every gang of these queues asked again, whatever it sleeps on."""
        for name in names:
            self.by_name[name].wake_all()
            self._mark([name])

    def wake_tree(self, name: str | None, event: Event = "quota") -> None:
        """Announce an event to the cohort tree of a queue."""
        if queue := self._trees.queues.get(name or ""):
            self._counts[event, queue.root.name] += 1
            queues = queue.root.queues()
            self._mark(q.name for q in queues if event == "quota" or q.policy.reclaim != "Never")

    def announce(self, event: Event) -> None:
        self._counts[event, ""] += 1
        if names := self._listeners.get(event):
            names -= {name for name in names if not self.by_name[name].heads}
            self._mark(names, freed=event in ("room", "spare"))

    def count(self, event: Event, queue: PendingQueue) -> int:
        root = self._trees.queues[queue.name].root.name if event in _OF_ONE_TREE else ""
        return self._counts[event, root]

    def until(self, events: Iterable[Event], queue: PendingQueue) -> Sleep:
        """A sleep that the next of any of these events ends."""
        return tuple(Lack(event, self.count(event, queue) + 1) for event in events)

    def put_to_sleep(
        self, queue: PendingQueue, sleeper: Bucket | EquivalenceClass, sleep: Sleep
    ) -> None:
        sleeper.sleep = sleep
        for measure, _ in sleep:
            if isinstance(measure, RoomFor):
                self._listeners["room"].add(queue.name)
                self._listeners["spare"].add(queue.name)
            elif isinstance(measure, str):
                self._listeners[measure].add(queue.name)

    def rest(self, queue: PendingQueue) -> None:
        """A scan has found nothing more to ask."""
        self.awake.discard(queue.name)
        # A bucket that an event wakes must still measure its classes, which this scan passed over.
        queue.freed = queue.freed and any(is_on_events(b.sleep) for b in queue.buckets.values())

    def _mark(self, names: Iterable[str], *, freed: bool = True) -> None:
        for queue in (self.by_name[name] for name in names):
            if queue.heads:
                self.awake.add(queue.name)
                queue.freed |= freed
