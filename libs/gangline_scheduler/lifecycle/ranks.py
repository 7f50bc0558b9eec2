"""Each pod's rank in its pod set, and nodes for the missing ranks of its slices.

No rank's node is stored. A slice's domain is where its live pods are, so a lost pod rejoins them,
and a slice with none left is free to move whole.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from gangline_scheduler.capacity.nodes import Misfit, Need, Nodes, Scope
from gangline_scheduler.capacity.nodes.levels import Site, levels_of
from gangline_schemas.inputs import PodSeen
from gangline_schemas.policy import Packing

# The index of a layer and the number of a slice in it.
_Key = tuple[int, int]
_WHOLE_POD_SET: _Key = (-1, 0)


def ranks_of(pods: Sequence[PodSeen], total: int) -> list[int] | None:
    """None if any is missing, repeated or out of range, as when completions exceed parallelism."""
    ranks = []
    for pod in pods:
        if (rank := pod.member.rank if pod.member else None) is None:
            return None
        ranks.append(rank.job * (total // rank.jobs) + rank.index)
    if total in ranks and 0 not in ranks:
        # Its leader or launcher, in another pod set, has the first index.
        ranks = [rank - 1 for rank in ranks]
    return ranks if len(set(ranks)) == len(ranks) and max(ranks) < total else None


class SliceFiller:
    """Places ranks of a pod set that was admitted with `total` pods, each in its slice's domain."""

    def __init__(self, nodes: Nodes, gang: str, need: Need, total: int, packing: Packing) -> None:
        self._nodes, self._gang, self._need, self._packing = nodes, gang, need, packing
        self._levels, self._total = levels_of(need), total

    def agrees_with(self, peers: Mapping[int, str]) -> bool:
        """Whether the pods at these ranks were placed by them."""
        homes = self._homes(peers)
        return all(homes[key] == site for key, site in self._slices_of(peers))

    def made_up_ranks(self, nodes: Collection[str]) -> dict[int, str]:
        """For pods with no rank of their own: each domain's pods begin a new slice."""
        sites = sorted((self._nodes.site(name, self._levels) or (), name) for name in nodes)
        peers: dict[int, str] = {}
        rank, last = 0, Site()
        for site, name in sites:
            sizes = (size for depth, size in self._levels.layers if site[:depth] != last[:depth])
            rank += -rank % next(sizes, 1)
            peers[rank], rank, last = name, rank + 1, site
        return peers

    def fill(
        self, peers: Mapping[int, str], ranks: Sequence[int], prefer: Collection[str], scope: Scope
    ) -> dict[int, str] | None:
        """A node for each of `ranks`, beside the `peers` that have theirs. All or none."""
        found: dict[int, str] = {}
        homes, left = self._homes(peers), sorted(ranks)
        while left:
            key, batch = self._next_batch(homes, left)
            taken = Counter(found.values())
            here = Scope(
                near={*scope.near, *taken},
                within=homes.get(key, ()),
                only=None if scope.only is None else Counter(scope.only) - taken,
            )
            with self._nodes.supposing(self._gang, self._need, taken):
                pods = self._nodes.place(
                    self._gang, self._need, len(batch), self._packing, prefer, here
                )
            if isinstance(pods, Misfit):
                return None
            placed = dict(zip(batch, self._nodes.in_rank_order(self._need, pods), strict=True))
            found, homes = found | placed, self._homes(placed) | homes
            left = [rank for rank in left if rank not in placed]
        return found

    def _next_batch(self, homes: Collection[_Key], left: Sequence[int]) -> tuple[_Key, list[int]]:
        """Ranks that one placement can serve. Those with the narrowest choice go first."""
        sizes = [size for _, size in self._levels.layers]

        def home(rank: int) -> _Key:
            keys = ((layer, rank // size) for layer, size in enumerate(sizes))
            return max((key for key in keys if key in homes), default=_WHOLE_POD_SET)

        key = max(map(home, left), key=lambda key: key[0])
        batch = [rank for rank in left if home(rank) == key]
        if key[0] + 1 == len(sizes):
            return key, batch
        size = sizes[key[0] + 1]
        present = Counter(rank // size for rank in batch)
        whole = [r for r in batch if present[r // size] == min(size, self._total - r + r % size)]
        return key, whole or [rank for rank in batch if rank // sizes[-1] == batch[0] // sizes[-1]]

    def _homes(self, peers: Mapping[int, str]) -> dict[_Key, Site]:
        return dict(self._slices_of(peers))

    def _slices_of(self, peers: Mapping[int, str]) -> list[tuple[_Key, Site]]:
        return [
            ((layer, rank // size), site[:depth])
            for rank, name in sorted(peers.items())
            if (site := self._nodes.site(name, self._levels))
            for layer, (depth, size) in enumerate(self._levels.layers)
        ]
