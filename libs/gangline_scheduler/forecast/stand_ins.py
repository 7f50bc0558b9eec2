"""The few pods that a forward simulation must make up, because the scheduler reads them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from gangline_ledger.gang import Gang
from gangline_scheduler.capacity.capacity import pods_in
from gangline_scheduler.forecast.profiles import Binding
from gangline_schemas.gangs import PodShape, Slice
from gangline_schemas.inputs import Membership, PodSeen


def terminating_pods(gang: Gang, gone_by_ms: int) -> list[PodSeen]:
    """One in each slot. With no slots, one stands for all that keep the gang charged."""
    pods = list(remaining_pods(gang, gang.slices, gone_by_ms)) or [_pod(gang, "last", "")]
    return [pod.evolve(gone_by_ms=gone_by_ms) for pod in pods]


def remaining_pods(gang: Gang, remaining: Sequence[Slice], now_ms: int) -> Iterator[PodSeen]:
    """A pod in each of these slots that the gang holds too."""
    for n, (pod_set, span, node) in enumerate((_slots(gang.slices) & _slots(remaining)).elements()):
        yield _pod(gang, f"{now_ms}-{n}", pod_set, span).evolve(node=node)


def bound_pod(gang: Gang, binding: Binding, others: Collection[PodSeen]) -> PodSeen | None:
    """A pod on the node that it really had or, if its gang has slots, in one that is free."""
    if len(others) >= pods_in(gang.slices):
        return None
    span, node = binding.span, binding.node
    if slots := _slots(piece for piece in gang.slices if piece.pod_set == binding.pod_set):
        slots.subtract(
            (p.member.pod_set, p.member.span, p.node) for p in others if p.member and p.node
        )
        if not (free := +slots):
            return None
        _, span, node = min(free, key=lambda slot: slot[1:] != (binding.span, binding.node))
    pod = _pod(gang, "", binding.pod_set, span)
    return pod.evolve(uid=binding.pod if node == binding.node else moved(binding), node=node)


def moved(binding: Binding) -> str:
    """The uid of a pod on another node than it really had, where its real claims do not count."""
    return f"{binding.pod}-moved"


def _slots(slices: Iterable[Slice]) -> Counter[tuple[str, str | None, str]]:
    return Counter(
        (piece.pod_set, piece.span, node)
        for piece in slices
        if piece.placement
        for node in Counter(piece.placement.nodes).elements()
    )


def _pod(gang: Gang, suffix: str, pod_set: str, span: str | None = None) -> PodSeen:
    shapes = {each.name: each.shape for each in gang.request.spec.pod_sets}
    return PodSeen(
        source="Pod",
        uid=f"{gang.uid}-{suffix}",
        version=0,
        namespace=gang.ref.namespace,
        name=gang.ref.name,
        created_ms=gang.admitted_ms,
        shape=shapes.get(pod_set, PodShape(containers=())),
        member=Membership(gang=gang.uid, attempt=gang.attempt, pod_set=pod_set, span=span),
    )
