"""Which node each gated pod of one pod set gets: from its planned slots, or from all free room."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gangline_scheduler.capacity.capacity import nodes_of, pods_in
from gangline_scheduler.capacity.nodes import Misfit, Need, Scope
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.lifecycle.ranks import SliceFiller, ranks_of
from gangline_schemas.gangs import Slice
from gangline_schemas.inputs import PodSeen


class Seats(NamedTuple):
    """A node for each gated pod in turn, and room to keep for pods that are yet to be made."""

    gated: Sequence[str]
    later: Sequence[str] = ()


class Seating:
    """Seats pods that are given in rank order. The slots of `group` must not be held meanwhile."""

    def __init__(
        self,
        ctx: GangContext,
        need: Need,
        group: Sequence[Slice],
        placed: Sequence[PodSeen],
        gated: Sequence[PodSeen],
    ) -> None:
        gang, role = ctx.gang, (group[0].pod_set, group[0].span)
        self._nodes, self._gang, self._need = ctx.state.capacity.nodes, gang.uid, need
        self._packing, self._count = ctx.settings.packing, len(gated)
        self._room = pods_in(group) - len(placed)
        granted = (p for p in (gang.grant.slices if gang.grant else ()) if _role(p) == role)
        self._total = max(pods_in(granted), pods_in(group))
        where = [pod.node or pod.pinned_to or "" for pod in placed]
        self.filled = Counter(filter(None, where))
        planned = (Counter(piece.placement.nodes) for piece in group if piece.placement)
        self.unfilled = sum(planned, Counter[str]()) - self.filled
        self._near = {*self.filled, *_partners_nodes(ctx, need, group[0].pod_set)}
        self._layers = need.constraints.slice_layers or ()
        self._filler = SliceFiller(self._nodes, gang.uid, need, self._total, self._packing)
        ranks = ranks_of([*placed, *gated], self._total)
        self._peers = dict(zip(ranks or (), where, strict=False))
        self._ranks = ranks[len(placed) :] if ranks else []
        if self._layers and not (ranks and self._filler.agrees_with(self._peers)):
            self._peers, self._ranks = self._filler.made_up_ranks(where), []

    def as_planned(self) -> Seats | None:
        if self._layers and self._ranks and self._count < self._total:
            return self._by_slice(self._ranks, Scope(self._near, only=self.unfilled))
        slots = self._nodes.in_rank_order(self._need, self.unfilled)
        if self._ranks and len(missing := self._missing()) == len(slots):
            own = dict(zip(missing, slots, strict=True))
            slots = [own[rank] for rank in self._ranks]
        slots = slots[: self._count]
        fit = self._nodes.accepts(self._gang, self._need, Counter(slots))
        return Seats(slots) if fit and len(slots) == self._count else None

    def afresh(self) -> Seats | None:
        if self._layers:
            return self._by_slice(self._ranks or self._missing()[: self._count], Scope(self._near))
        found = self._nodes.place(
            self._gang, self._need, self._count, self._packing, self.unfilled, Scope(self._near)
        )
        if isinstance(found, Misfit):
            return None
        # The other missing pods keep the slots that are still good.
        later = [
            name
            for name, pods in sorted(self.unfilled.items())
            if self._nodes.accepts(self._gang, self._need, {name: pods})
            for _ in range(pods - found.get(name, 0))
        ]
        return Seats(
            self._nodes.in_rank_order(self._need, found), later[: self._room - self._count]
        )

    def _missing(self) -> list[int]:
        return [rank for rank in range(self._total) if rank not in self._peers]

    def _by_slice(self, ranks: Sequence[int], scope: Scope) -> Seats | None:
        """A slice's missing pods are placed together, unless some of those may have finished."""
        size, missing = self._layers[0].size, self._missing()
        broken = {rank // size for rank in ranks} if len(missing) == self._room else set()
        later = sorted({rank for rank in missing if rank // size in broken} - set(ranks))
        found = self._filler.fill(self._peers, [*ranks, *later], self.unfilled, scope)
        return Seats([found[r] for r in ranks], [found[r] for r in later]) if found else None


def _role(piece: Slice) -> tuple[str, str | None]:
    return piece.pod_set, piece.span


def _partners_nodes(ctx: GangContext, need: Need, pod_set: str) -> set[str]:
    """Where the other pod set of its group is."""
    if not (group := need.constraints.pod_set_group):
        return set()
    pod_sets = ctx.gang.request.spec.pod_sets
    partners = {p.name for p in pod_sets if p.constraints.pod_set_group == group} - {pod_set}
    return nodes_of(piece for piece in ctx.gang.slices if piece.pod_set in partners)
