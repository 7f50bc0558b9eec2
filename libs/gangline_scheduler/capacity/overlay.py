"""The one way to suppose a change to capacity. It is made in place, and always undone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Self

from gangline_ledger.charges import Usage
from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.capacity import Capacity, is_placed
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.capacity.spares import leaving_uid
from gangline_schemas.gangs import Slice


class Overlay:
    """Gangs taken away, and slices or usage added, until the `with` block ends."""

    # Only tells the changes of nested overlays apart: no decision depends on it.
    _serials = count()

    def __init__(self, capacity: Capacity, without: Iterable[Gang] = ()) -> None:
        self._capacity = capacity
        self.removed: dict[str, Gang] = {}
        # Each makes its change when called with 1, and undoes it with -1.
        self._changes: dict[str, Callable[[int], None]] = {}
        for gang in without:
            self.remove(gang)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._apply_all(-1)

    def remove(self, gang: Gang) -> None:
        if gang.uid not in self.removed:
            self.removed[gang.uid] = gang
            self._make(gang.uid, partial(self._removal, gang))

    def restore(self, gang: Gang) -> None:
        self.drop(self.removed.pop(gang.uid).uid)

    def removed_of(self, uids: Iterable[str]) -> list[Gang]:
        """Those of these gangs that are taken away, and what the others are giving up."""
        keys = (key for uid in uids for key in (uid, leaving_uid(uid)))
        return [self.removed[key] for key in keys if key in self.removed]

    def add(self, gang: Gang, queue: str, slices: Sequence[Slice]) -> str:
        """Returns the key for `drop`. With no queue, only nodes and machines are taken."""
        key = f"{gang.uid}:{next(self._serials)}"

        def addition(sign: int) -> None:
            self._capacity.charge(supposed_owner(gang), gang, queue, slices, sign)
            if sign > 0:
                self._capacity.plan(key, gang, slices)
            elif is_placed(slices):
                self._capacity.nodes.set_plan(key, ())

        self._make(key, addition)
        return key

    def use(self, queue: Queue, usage: Usage, sign: int = 1) -> Self:
        """Take quota alone, or with a negative sign return it."""
        return self._make(str(next(self._serials)), lambda on: queue.use(usage, sign * on))

    def take_off_nodes(self, gang: Gang) -> None:
        """Free its room on nodes, and leave its quota as it is."""
        nodes = self._capacity.nodes
        self._capacity.work += 100
        self._make(
            gang.uid,
            lambda on: nodes.hide(gang.uid, gang.attempt) if on > 0 else nodes.show(gang.uid),
        )

    def keep_only(self, gang: Gang, slices: Sequence[Slice]) -> Self:
        """Free the slots on nodes that an admitted gang holds, but for these."""

        def replan(sign: int) -> None:
            self._capacity.nodes.set_plan(gang.uid, ())
            self._capacity.plan(gang.uid, gang, slices if sign > 0 else gang.slices)

        return self._make(str(next(self._serials)), replan)

    def drop(self, key: str) -> None:
        self._changes.pop(key)(-1)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Things as they are without this overlay."""
        self._apply_all(-1)
        try:
            yield
        finally:
            self._apply_all(1)

    def _make(self, key: str, change: Callable[[int], None]) -> Self:
        self._changes[key] = change
        change(1)
        return self

    def _apply_all(self, sign: int) -> None:
        for change in self._changes.values():
            change(sign)

    def _removal(self, gang: Gang, sign: int) -> None:
        if gang.elastic:
            self._capacity.suppose_gone(gang, gone=sign > 0)
            return
        self._capacity.charge(gang.uid, gang, gang.cluster_queue or "", gang.slices, -sign)
        if sign > 0:
            self._capacity.nodes.hide(gang.uid, gang.attempt)
        else:
            self._capacity.nodes.show(gang.uid)


def supposed_owner(gang: Gang) -> str:
    """Whose name a gang's supposed machines go under, apart from those that it holds.

    One that grows keeps its machines, and may put more pods on them.
    """
    return gang.uid if gang.growth else gang.uid + ":"
