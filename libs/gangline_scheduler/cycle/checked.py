"""From Reserved to Admitted, for a gang whose checks are all Ready.

Their podSetUpdates join its grant. If a provisioning check has been getting it nodes of a fixed
flavor, it is placed only now. And since it held nobody up meanwhile, blockAdmission is asked again.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gangline_ledger.deadlines import backoff_ms
from gangline_ledger.gang import Gang
from gangline_scheduler.assign.assignment import MAX_SHORTFALLS
from gangline_scheduler.capacity.fitting import Fit, FitOptions, Fitter, Option, PodSetAssignment
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.cycle.blocking import BlockAdmission, naming
from gangline_scheduler.sizes import fits_one_decision
from gangline_scheduler.state.buffer import StepBuffer
from gangline_scheduler.state.indexed import SchedulerState
from gangline_scheduler.state.snapshot import Snapshot
from gangline_schemas import facts as f
from gangline_schemas import keys
from gangline_schemas.checks import PodSetUpdate
from gangline_schemas.gangs import Slice
from gangline_schemas.reasons import Cause, Reason, Stop, Wait
from gangline_schemas.topology import leaders_of

# These tell Gangline whose a pod is.
_OURS = ("gangline.io/", keys.QUEUE, keys.POD_SET)
_TOO_LARGE = "its nodes and podSetUpdates are too many to name in one decision; split it up"


def admit_checked(step: StepBuffer, snapshot: Snapshot, gang: Gang) -> None:
    """Admit it, stop it if it could never start so, or else journal what it still lacks."""
    assert gang.grant
    if clash := next(_clashes(gang), None):
        return _fail(step, gang, clash)
    fit = _placed(step.state, snapshot, gang, [_updated(gang, piece) for piece in gang.slices])
    if fit.shortfalls:
        return step.defer(gang, Reason(type=Wait.NODES, shortfalls=fit.shortfalls[:MAX_SHORTFALLS]))
    if not fits_one_decision(fit.slices):
        return _fail(step, gang, _TOO_LARGE)
    if blockers := BlockAdmission(step.state, snapshot).blockers(gang, fit.slices, [gang]):
        return step.defer(gang, naming(Wait.OTHERS_NOT_READY, blockers))
    return step.record(f.ChecksPassed(**gang.about, grant=gang.grant.evolve(slices=fit.slices)))


def _fail(step: StepBuffer, gang: Gang, detail: str) -> None:
    wait_ms = backoff_ms(gang, step.state.policies.settings.readiness)
    cause = Cause(type=Stop.FAILED_TO_START, detail=detail, backoff_ms=wait_ms)
    step.record(f.StopOrdered(**gang.about, cause=cause))


def _updates(gang: Gang) -> Iterator[tuple[str, PodSetUpdate]]:
    for check in gang.checks:
        yield from ((check.answer.check, update) for update in check.answer.updates)


def _clashes(gang: Gang) -> Iterator[str]:
    """The ledger lacks a template's labels and annotations, so the start compares those."""
    pod_sets = {pod_set.name: pod_set for pod_set in gang.request.spec.pod_sets}
    # By pod set, field and key: a value, and who set it.
    taken: dict[tuple[str, str, str], tuple[str, str]] = {}

    def take(pod_set: str, field: str, values: Mapping[str, str], who: str) -> Iterator[str]:
        for key, value in values.items():
            had, first = taken.setdefault((pod_set, field, key), (value, who))
            if had != value:
                yield f"{who} sets {field} {key}={value}, but {first} has {had}; change one of them"

    for piece in gang.slices:
        own = pod_sets[piece.pod_set].constraints.node_selector
        for who, selector in (("its flavor", piece.node_labels), ("its pod template", own)):
            taken |= {(piece.pod_set, "nodeSelector", k): (v, who) for k, v in selector.items()}
    for check, update in _updates(gang):
        who = f"admission check {check}"
        if update.name not in pod_sets:
            yield f"{who} updates pod set {update.name}, but it has only {', '.join(pod_sets)}"
        for key in (*update.labels, *update.annotations):
            if key.startswith(_OURS):
                yield f"{who} sets {key}, which only Gangline may"
        yield from take(update.name, "nodeSelector", update.node_selector, who)
        yield from take(update.name, "label", update.labels, who)
        yield from take(update.name, "annotation", update.annotations, who)


def _updated(gang: Gang, piece: Slice) -> Slice:
    for _, update in _updates(gang):
        if update.name == piece.pod_set:
            piece = piece.evolve(
                node_labels=piece.node_labels | update.node_selector,
                tolerations=tuple(dict.fromkeys(piece.tolerations + update.tolerations)),
                labels=(piece.labels or {}) | update.labels or None,
                annotations=(piece.annotations or {}) | update.annotations or None,
            )
    return piece


def _placed(state: SchedulerState, snapshot: Snapshot, gang: Gang, slices: Sequence[Slice]) -> Fit:
    """The same slices, each with nodes that its pods, as updated, could have today."""
    capacity = snapshot.capacity
    kept, todo = list[Slice](), list[Slice]()
    for piece, before in zip(slices, gang.slices, strict=True):
        stands = piece.placement is not None and piece.node_labels == before.node_labels
        fixed = piece.count and capacity.fixed_flavor(piece.flavors.values())
        (todo if fixed and not stands else kept).append(piece)
    if not todo:
        return Fit(tuple(slices))
    names = [pod_set.name for pod_set in gang.request.spec.pod_sets]
    fitter = Fitter(
        capacity, _with_selectors(gang), capacity.trees.queues[gang.cluster_queue or ""]
    )
    fitter.checks_passed = True
    # Victims still have their nodes, and what they free is their preemptors'.
    with snapshot.planning.lifted(), Overlay(capacity, without=[gang]) as today:
        today.add(gang, "", kept)
        for other, reservation in state.reservations():
            today.add(other, "", reservation.slices)
        fit = fitter.fit(_choices(gang, todo), FitOptions(quota=False))
    if fit.shortfalls:
        return fit
    asked = {(piece.pod_set, piece.span): piece for piece in todo}
    placed = kept + [
        asked[p.pod_set, p.span].evolve(
            count=p.count,
            placement=p.placement,
            node_labels=asked[p.pod_set, p.span].node_labels | p.node_labels,
        )
        for p in fit.slices
    ]
    return Fit(tuple(sorted(placed, key=lambda piece: names.index(piece.pod_set))))


def _choices(gang: Gang, slices: Sequence[Slice]) -> list[PodSetAssignment]:
    """The flavors that these slices have, with each leader beside its workers."""
    pod_sets = gang.request.spec.pod_sets
    indexes = [[each.name for each in pod_sets].index(piece.pod_set) for piece in slices]
    pairs = leaders_of(pod_sets).items()
    leaders = {a: b for a, b in pairs if indexes.count(a) == indexes.count(b) == 1}
    return [
        PodSetAssignment(n, p.count, (Option(p.flavors, p.span),), [*p.flavors], leaders.get(n))
        for n, p in zip(indexes, slices, strict=True)
        if n not in leaders.values()
    ]


def _with_selectors(gang: Gang) -> Gang:
    """As if its submitter had written the selectors and tolerations that its checks add."""
    pod_sets = {pod_set.name: pod_set for pod_set in gang.request.spec.pod_sets}
    for _, update in _updates(gang):
        own = pod_sets[update.name].constraints
        constraints = own.evolve(
            node_selector=own.node_selector | update.node_selector,
            tolerations=own.tolerations + update.tolerations,
        )
        pod_sets[update.name] = pod_sets[update.name].evolve(constraints=constraints)
    spec = gang.request.spec.evolve(pod_sets=tuple(pod_sets.values()))
    return replace(gang, request=gang.request.evolve(spec=spec))
