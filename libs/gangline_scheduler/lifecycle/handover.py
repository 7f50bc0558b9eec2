"""A prebuilt Workload is a gang until its job arrives, and then gives that job all that it has.

Its place in the queue, its quota and its checks' answers move in one step, so nobody can come
between.
"""

from collections.abc import Iterator, Mapping

from gangline_ledger.gang import LIVE, Gang, Phase
from gangline_scheduler.lifecycle import edits
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.state.buffer import StepBuffer
from gangline_schemas import facts as f
from gangline_schemas.checks import Answer
from gangline_schemas.gangs import Grant, PodSet


def hand_over(step: StepBuffer, workload: Gang, heir_uid: str) -> Iterator[f.Fact]:
    """Each fact must be recorded before the next is asked for."""
    gangs = step.state.ledger.gangs
    yield f.GangEnded(**workload.about, outcome="HandedOver")
    if workload.grant:
        yield f.GangReleased(**workload.about, billing=step.billing(workload, ()), evicted=False)
    heir = gangs.get(heir_uid)
    if heir is None or heir.phase is not Phase.WAITING or heir_uid not in step.state.cache.gangs:
        return
    while fact := edits.edited_while_waiting(GangContext(step, gangs[heir_uid], reread=True)):
        yield fact
    heir = gangs[heir_uid]
    if not heir.queued or heir.request.problem or heir.cluster_queue != workload.cluster_queue:
        return
    yield f.WorkloadTakenOver(**heir.about, workload=workload.ref.name, since_ms=workload.queued_ms)
    live = workload.phase in LIVE and not workload.inactive and not step.state.pause()
    if not live or (matches := _matches(heir, workload)) is None:
        return
    grant, about = _grant_for(workload, matches), heir.about
    about["attempt"] = step.state.next_attempt(heir)
    billing = step.billing(heir, grant.slices, grant.cluster_queue)
    # A check that was added after the Workload's admission does not hold its job back.
    kept = [
        c.answer for c in workload.checks if workload.awaits_checks or c.answer.state == "Ready"
    ]
    checks = tuple(answer.check for answer in kept)
    yield f.GangAdmitted(**about, grant=grant, billing=billing, checks=checks or None)
    answered = (_renamed(answer, matches) for answer in kept if answer.state != "Pending")
    yield from (f.CheckAnswered(**about, answer=a) for a in answered)


def _matches(heir: Gang, workload: Gang) -> dict[str, PodSet] | None:
    """The job's pod set for each of the Workload's, if it asks for just the same."""
    unmatched = list(zip(heir.request.spec.pod_sets, heir.request.demands, strict=True))
    matches: dict[str, PodSet] = {}
    for ours, demand in zip(workload.request.spec.pod_sets, workload.request.demands, strict=True):
        alike = [each for each in unmatched if each[1] == demand]
        if not alike:
            return None
        match = min(alike, key=lambda each: each[0].name != ours.name)
        unmatched.remove(match)
        matches[ours.name] = match[0]
    return None if unmatched else matches


def _grant_for(workload: Gang, matches: Mapping[str, PodSet]) -> Grant:
    assert workload.grant
    slices = []
    for piece in workload.slices:
        pod_set = matches[piece.pod_set]
        pinned = not (pod_set.constraints.unmodelled or pod_set.constraints.node_name)
        placement = piece.placement and piece.placement.evolve(pinned=pinned)
        slices.append(piece.evolve(pod_set=pod_set.name, placement=placement))
    reduced = {matches[name].name: count for name, count in workload.grant.reduced.items()}
    return workload.grant.evolve(slices=tuple(slices), reduced=reduced)


def _renamed(answer: Answer, matches: Mapping[str, PodSet]) -> Answer:
    updates = (
        u.evolve(name=matches[u.name].name) if u.name in matches else u for u in answer.updates
    )
    return answer.evolve(updates=tuple(updates))
