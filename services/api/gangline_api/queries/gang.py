"""One gang: why it is where it is, and all that has happened to it."""

from collections.abc import Awaitable, Iterator, Sequence
from itertools import takewhile

from gangline_api import answers as a
from gangline_api.queries.allowances import budget_rows
from gangline_api.queries.claims import claims_of, why_unpinned
from gangline_api.queries.estimates import with_estimates
from gangline_api.queries.finding import find_life
from gangline_api.queries.gang_history import Life
from gangline_api.queries.policy_history import policy_history, policy_in
from gangline_api.queries.source import Source
from gangline_api.queries.state_at import StateAt
from gangline_api.questions import AskHistory, AskWhy
from gangline_ledger.charges import flavors_of, usage_of
from gangline_ledger.deadlines import deadlines
from gangline_ledger.gang import Gang
from gangline_ledger.pod_health import describe_health, health_of
from gangline_ledger.pod_set_names import readable_fact
from gangline_ledger.usage.spending import scopes_of
from gangline_ledger.wording import describe, describe_cause, timestamp
from gangline_schemas import facts as f
from gangline_schemas.inputs import PodSeen, Timer
from gangline_schemas.reasons import Reason, Wait

Facts = list[tuple[int, f.AnyGangFact]]

_WHEN_DUE = {
    Timer.READY: "it is evicted unless all its pods are ready",
    Timer.UNSCHEDULED: "it is evicted unless all its pods have nodes",
    Timer.RECOVERY: "it is evicted unless all its pods are ready again",
    Timer.BACKOFF: "its backoff ends, and it is back in the queue",
    Timer.EXECUTION: "its maximum execution time is used up",
    Timer.STARTING: "its starting timeout ends this wait",
    Timer.REQUEUE: "its requeue timeout ends this wait",
    Timer.STUCK: "pods that are still terminating count as stuck, and its quota is returned",
    Timer.MIN_RUNTIME: "its minimum runtime ends, and it can be preempted",
    Timer.REPLACE: "it may be restarted on better capacity",
    Timer.CLEANUP: "pods that still run are deleted",
    Timer.MAX_WAIT: "it has waited for its queue's maximum, and goes first",
    Timer.ROLLOUT: "it may take the place of an old replica",
    Timer.CHECK: "it gives its quota back unless its admission checks have passed",
}
# These only open a possibility, which is no news once they have passed.
_OPENINGS = (Timer.MIN_RUNTIME, Timer.REPLACE, Timer.ROLLOUT, Timer.MAX_WAIT)


async def why(source: Source, ask: AskWhy) -> a.Why | Awaitable[a.Why]:
    state_at = await source.state_at(ask.at)
    past, life = await find_life(source, state_at, ask)
    facts = await past.facts(life, state_at.now_ms)
    attempts = a.latest(_attempts(facts), ask.limit)
    if (gang := state_at.gangs.get(life.uid)) is None:
        return a.Why(at_ms=state_at.now_ms, gang=_ended(life, facts), attempts=attempts)
    [row] = state_at.rows([gang])
    if row.state == "Inactive":
        times_ms = (at_ms for at_ms, fact in facts if isinstance(fact, f.GangDeactivated))
        row = row.model_copy(update={"since_ms": max(times_ms, default=row.since_ms)})
    ahead = _ahead(state_at, row)
    holders = _holders(state_at, gang, row.reason) if row.reason else []
    pods = sorted(state_at.state.cache.members.get(gang.uid, {}).values(), key=_troubled_first)
    scopes = scopes_of(gang.cluster_queue, gang.request.project) if row.reason else ()
    found = a.Why(
        at_ms=state_at.now_ms,
        gang=row,
        ahead=a.Some(items=state_at.rows(ahead[: ask.limit]), total=len(ahead)),
        holders=a.Some(items=state_at.rows(holders[: ask.limit]), total=len(holders)),
        attempts=attempts,
        pods=a.Some(items=tuple(_pod_row(state_at, p) for p in pods[: ask.limit]), total=len(pods)),
        deadlines=tuple(_deadlines(state_at, gang)),
        claims=tuple(claims_of(gang)),
        unpinned=why_unpinned(gang),
        budgets=tuple(budget_rows(state_at, scopes)),
    )

    def answer(rows: Sequence[a.GangRow]) -> a.Why:
        return found.model_copy(update={"gang": rows[0]})

    return await with_estimates(source, state_at, [row], answer) if ask.estimates else found


async def history(source: Source, ask: AskHistory) -> a.History:
    if policy := policy_in(ask):
        return await policy_history(source, ask, policy)
    state_at = await source.state_at(ask.at)
    past, life = await find_life(source, state_at, ask, with_earlier=True)
    events = list(_events(await past.facts(life, state_at.now_ms)))
    earlier = takewhile(lambda other: other is not life, past.lives.values())
    return a.History(
        uid=life.uid,
        ref=life.ref,
        complete=life.complete,
        events=a.latest(events, ask.limit),
        predecessor=[None, *(other.uid for other in earlier if other.ref == life.ref)][-1],
    )


def _events(facts: Facts) -> Iterator[a.Event]:
    request = None
    for at_ms, fact in facts:
        if isinstance(fact, f.GangQueued | f.GangChanged):
            request = fact.request
        message = describe(readable_fact(fact, request) if request else fact)
        yield a.Event(at_ms=at_ms, type=fact.type, attempt=fact.attempt, message=message)


def _ended(life: Life, facts: Facts) -> a.GangRow:
    end = life.turns[-1]
    requests = [fact.request for _, fact in facts if isinstance(fact, f.GangQueued | f.GangChanged)]
    request = requests[-1] if requests else None
    verbs = {
        "Deleted": "was deleted",
        "Stray": "was gone",
        "HandedOver": "was handed over to its job",
        "Unknown": "ended with a pod unaccounted for",
    }
    verb = verbs.get(end.state, end.state.lower())
    return a.GangRow(
        uid=life.uid,
        ref=life.ref,
        state=end.state,
        since_ms=end.at_ms,
        local_queue=request.spec.queue if request else "",
        cluster_queue=life.cluster_queue,
        priority=request.priority if request else 0,
        attempt=end.attempt,
        pods=sum(pod_set.count for pod_set in request.spec.pod_sets) if request else 0,
        message=f"it {verb}, and has held nothing since {timestamp(end.at_ms)}",
    )


def _attempts(facts: Facts) -> list[a.Attempt]:
    attempts: dict[int, a.Attempt] = {}
    for at_ms, fact in facts:
        if isinstance(fact, f.GangAdmitted | f.GangAdopted):
            number, flavors = fact.attempt, flavors_of(fact.grant.slices)
            attempts[number] = a.Attempt(number=number, admitted_ms=at_ms, flavors=flavors)
        if (attempt := attempts.get(fact.attempt)) is None or attempt.end:
            continue
        match fact:
            case f.GangReady() if attempt.ready_ms is None:
                news: dict[str, object] = {"ready_ms": at_ms}
            case f.GangStopped():
                news = {"ended_ms": at_ms, "end": describe_cause(fact.cause)}
            case f.GangEnded():
                news = {"ended_ms": at_ms, "end": describe(fact)}
            case _:
                continue
        attempts[fact.attempt] = attempt.model_copy(update=news)
    return list(attempts.values())


def _ahead(state_at: StateAt, row: a.GangRow) -> list[Gang]:
    """Nobody is in the way of a gang that could not start even from the front."""
    if not row.position or (row.reason and row.reason.type is Wait.NEVER_FITS):
        return []
    return state_at.pending[row.cluster_queue][: row.position - 1]


def _holders(state_at: StateAt, gang: Gang, reason: Reason) -> list[Gang]:
    """Those it names, then those that hold what it is short of, the largest first."""
    tree = state_at.reports.neighbours(gang.cluster_queue)
    quota = {(s.flavor, s.resource) for s in reason.shortfalls if s.cause == "Quota"}
    nodes = {s.flavor for s in reason.shortfalls if s.cause in ("Nodes", "Pool")}

    def share(other: Gang) -> int:
        usage = usage_of(other.slices) if other.cluster_queue in tree else {}
        pods = sum(piece.count for piece in other.slices if nodes & set(piece.flavors.values()))
        return pods + sum(amount for pair, amount in usage.items() if pair in quota)

    ranked = sorted(
        (other.ref not in reason.gangs, -share(other), other.admitted_order, other.uid)
        for other in state_at.gangs.values()
        if other.grant and other.uid != gang.uid
    )
    return [state_at.gangs[uid] for unnamed, held, _, uid in ranked if held or not unnamed]


def _troubled_first(pod: PodSeen) -> tuple[bool, bool, str]:
    ready = bool(pod.health and pod.health.ready)
    return ready, pod.node is not None and pod.gone_by_ms is None, pod.name


def _pod_row(state_at: StateAt, pod: PodSeen) -> a.PodRow:
    assert pod.member
    state: a.PodState = "Bound" if pod.node else "Gated" if pod.gated else "Unscheduled"
    if pod.gone_by_ms is not None:
        state = "Terminating"
    return a.PodRow(
        name=pod.name,
        pod_set=pod.member.pod_set,
        state=state,
        node=pod.node or pod.pinned_to,
        devices=tuple(
            f"{d.driver}/{d.pool}/{d.device}" for d in state_at.reports.devices_of(pod.uid)
        ),
        ready=pod.health.ready if pod.health else None,
        cause=describe_health(health_of(pod, state_at.state.cache.nodes)),
    )


def _deadlines(state_at: StateAt, gang: Gang) -> Iterator[a.Deadline]:
    standing = deadlines(gang, state_at.policies)
    pods = state_at.state.cache.members.get(gang.uid, {}).values()
    # A gang that runs on keeps this deadline after the pods that it was set for have gone.
    if gang.others_run_on and all(pod.gone_by_ms is None for pod in pods):
        standing.pop(Timer.STUCK, None)
    for timer, at_ms in sorted(standing.items(), key=lambda due: due[1]):
        if at_ms > state_at.now_ms or timer not in _OPENINGS:
            yield a.Deadline(timer=timer, at_ms=at_ms, message=_WHEN_DUE[timer])
