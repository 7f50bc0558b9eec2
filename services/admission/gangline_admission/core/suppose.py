"""Hypothetical changes to capacity, which are always undone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple, Self

from gangline_admission.core.capacity import Capacity, is_placed
from gangline_ledger.gang import Gang
from gangline_schemas.gangs import Slice


class _Extra(NamedTuple):
    gang: Gang
    queue: str
    slices: Sequence[Slice]


class Suppose:
    """Gangs taken away and slices added, until the `with` block ends."""

    # Only tells the plans of nested suppositions apart: no decision depends on it.
    _serials = count()

    def __init__(self, capacity: Capacity, without: Iterable[Gang] = ()) -> None:
        self._capacity = capacity
        self.removed: dict[str, Gang] = {}
        self._extras: dict[str, _Extra] = {}
        for gang in without:
            self.remove(gang)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._apply_all(-1)

    def remove(self, gang: Gang) -> None:
        if gang.uid not in self.removed:
            self.removed[gang.uid] = gang
            self._apply_removal(gang, 1)

    def restore(self, gang: Gang) -> None:
        self._apply_removal(self.removed.pop(gang.uid), -1)

    def add(self, gang: Gang, queue: str, slices: Sequence[Slice]) -> str:
        key = f"{gang.uid}:{next(self._serials)}"
        self._extras[key] = _Extra(gang, queue, slices)
        self._apply_extra(key, 1)
        return key

    def drop(self, key: str) -> None:
        self._apply_extra(key, -1)
        del self._extras[key]

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Things as they are without this supposition."""
        self._apply_all(-1)
        try:
            yield
        finally:
            self._apply_all(1)

    def _apply_all(self, sign: int) -> None:
        for key in self._extras:
            self._apply_extra(key, sign)
        for gang in self.removed.values():
            self._apply_removal(gang, sign)

    def _apply_removal(self, gang: Gang, sign: int) -> None:
        self._capacity.charge(gang.uid, gang, gang.cluster_queue or "", gang.slices, -sign)
        if sign > 0:
            self._capacity.nodes.hide(gang.uid, gang.attempt)
        else:
            self._capacity.nodes.show(gang.uid)

    def _apply_extra(self, key: str, sign: int) -> None:
        gang, queue, slices = self._extras[key]
        self._capacity.charge(supposed_owner(gang), gang, queue, slices, sign)
        if sign > 0:
            self._capacity.plan(key, gang, slices)
        elif is_placed(slices):
            self._capacity.nodes.set_plan(key, ())


def supposed_owner(gang: Gang) -> str:
    """Whose name a gang's supposed machines go under, apart from those that it holds."""
    return gang.uid + ":"
