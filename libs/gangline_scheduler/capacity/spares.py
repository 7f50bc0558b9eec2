"""The pods that an elastic gang can give up without being stopped.

Preemption takes gangs away until the preemptor fits. So that the same search can take a few pods,
they are offered to it as a `Spare`: a gang of its own, which holds only their slices.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from math import inf

from gangline_ledger.gang import Gang
from gangline_schemas.gangs import Slice
from gangline_schemas.inputs import PodSeen

# The place of one pod: its pod set, the flavor that it spans, and its node if it has one.
Slot = tuple[str, str | None, str | None]

# A search fits the preemptor once for each offer, so a large pod set is offered in larger parts.
_MAX_OFFERS = 64
_LEAVING = "/leaving"


@dataclass(frozen=True, slots=True, kw_only=True)
class Spare(Gang):
    """Some of an elastic gang's slices, with the pods that fill them."""

    whole: Gang
    pods: tuple[PodSeen, ...]


def whole_of(gang: Gang) -> Gang:
    return gang.whole if isinstance(gang, Spare) else gang


def leaving_uid(uid: str) -> str:
    return uid + _LEAVING


def leaving(gang: Gang, pods: Iterable[PodSeen]) -> Spare:
    """What a gang has been told to give up, and still holds."""
    told = set(gang.surrendered)
    slices = tuple(piece for piece in gang.slices if piece.leaving)
    return _spare(gang, leaving_uid(gang.uid), slices, (pod for pod in pods if pod.uid in told))


def offers(gang: Gang, pods: Collection[PodSeen]) -> Iterator[Spare]:
    """What a gang holds above its minimum, in the order in which it gives that up."""
    usable = gang.usable_slices
    for pod_set, demand in zip(gang.request.spec.pod_sets, gang.request.demands, strict=True):
        if demand.min_count is None:
            continue
        own = [pod for pod in pods if pod.member and pod.member.pod_set == pod_set.name]
        filled = _filled(gang, [piece for piece in usable if piece.pod_set == pod_set.name], own)
        spare = filled[: max(0, len(filled) - demand.min_count)]
        size = -(-len(spare) // _MAX_OFFERS) or 1
        for start in range(0, len(spare), size):
            part = spare[start : start + size]
            slices, _ = split(usable, Counter(slot for slot, _ in part))
            uid = f"{gang.uid}/{pod_set.name}/{start}"
            yield _spare(gang, uid, slices, (pod for _, pod in part if pod))


def joined(parts: Sequence[Spare]) -> Spare:
    """Several offers of one gang as one."""
    gang = parts[0].whole
    slices, _ = split(gang.usable_slices, slots_of(p for part in parts for p in part.slices))
    return _spare(gang, f"{gang.uid}/spare", slices, (pod for part in parts for pod in part.pods))


def slots_of(slices: Iterable[Slice]) -> Counter[Slot]:
    slots: Counter[Slot] = Counter()
    for piece in slices:
        nodes = piece.placement.nodes if piece.placement else {}
        for node, pods in nodes.items():
            slots[piece.pod_set, piece.span, node] += pods
        slots[piece.pod_set, piece.span, None] += piece.count - sum(nodes.values())
    return +slots


def split(
    slices: Iterable[Slice], slots: Counter[Slot]
) -> tuple[tuple[Slice, ...], tuple[Slice, ...]]:
    """The part of the slices that is in these slots, and the rest."""
    left, taken, rest = slots.copy(), list[Slice](), list[Slice]()
    for piece in slices:
        own = slots_of([piece])
        here = own & left
        left -= here
        if here:
            taken.append(_only(piece, here).evolve(extra=None))
        if own != here:
            rest.append(_only(piece, own - here) if here else piece)
    return tuple(taken), tuple(rest)


def merged(slices: Iterable[Slice], added: Iterable[Slice]) -> tuple[Slice, ...]:
    """One slice for each pod set, flavor and partition, however often a gang has grown."""
    alike: dict[bytes, Slice] = {}
    for piece in (piece for piece in (*slices, *added) if piece.count):
        key = _only(piece, Counter()).evolve(extra=None).encode()
        first = alike.get(key)
        alike[key] = _only(first, slots_of([first, piece])) if first else piece
    return tuple(alike.values())


def _only(piece: Slice, slots: Counter[Slot]) -> Slice:
    nodes = dict(sorted((node, pods) for (_, _, node), pods in slots.items() if node))
    placement = piece.placement and piece.placement.evolve(nodes=nodes)
    return piece.evolve(count=slots.total(), placement=placement)


def _filled(
    gang: Gang, slices: Sequence[Slice], pods: Iterable[PodSeen]
) -> list[tuple[Slot, PodSeen | None]]:
    """Each slot of one pod set with its pod, those that are the least loss first."""
    pins, told = {pin.uid: pin for pin in gang.pins}, set(gang.surrendered)
    free, homeless = slots_of(slices), list[PodSeen]()
    filled: list[tuple[Slot, PodSeen | None]] = []
    for pod in sorted(pods, key=rank_order):
        pin = pins.get(pod.uid) if pod.gated else None
        if pod.member is None or (pod.gated and not pin) or pod.uid in told or not gang.owns(pod):
            continue
        span, node = (pin.span, pin.node) if pin else (pod.member.span, pod.node or pod.pinned_to)
        places = ((pod.member.pod_set, span, each) for each in (node, None))
        if slot := next((place for place in places if free[place]), None):
            free[slot] -= 1
            filled.append((slot, pod))
        else:
            homeless.append(pod)
    empty = list(free.elements())
    filled += zip(empty, homeless, strict=False)
    filled.sort(key=lambda each: _worth(each[1]))
    return [(slot, None) for slot in reversed(empty[len(homeless) :])] + filled[::-1]


def _worth(pod: PodSeen | None) -> tuple[object, ...]:
    assert pod
    return pod.gone_by_ms is not None, pod.node is None, rank_order(pod)


def rank_order(pod: PodSeen) -> tuple[float, int, int, str]:
    """The least is started first and given up last. Rank 0 is often where the others meet."""
    rank = pod.member.rank if pod.member else None
    return rank.job if rank else inf, rank.index if rank else 0, pod.created_ms, pod.name


def _spare(gang: Gang, uid: str, slices: tuple[Slice, ...], pods: Iterable[PodSeen]) -> Spare:
    values = {field.name: getattr(gang, field.name) for field in fields(Gang)}
    values.update(uid=uid, slices=slices)
    return Spare(**values, whole=gang, pods=tuple(pods))
