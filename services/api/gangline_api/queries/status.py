"""The queues, and who waits and runs in them."""

from collections import Counter
from collections.abc import Awaitable, Iterator, Sequence
from hashlib import sha256

from gangline_api import answers as a
from gangline_api.naming import natural
from gangline_api.queries.allowances import boost_rows, budget_rows
from gangline_api.queries.estimates import with_estimates
from gangline_api.queries.filters import absent, unknown_namespace
from gangline_api.queries.progress import progress_at
from gangline_api.queries.source import Source
from gangline_api.queries.state_at import StateAt
from gangline_api.questions import AskStatus
from gangline_ledger.charges import FlavorResource
from gangline_ledger.gang import Gang
from gangline_ledger.usage.spending import scopes_of
from gangline_log.replay import verify
from gangline_scheduler import QueueReport
from gangline_schemas.policy import ClusterQueue, Cohort

# A queue's name, with a flavor and a resource.
Lent = dict[tuple[str, FlavorResource], int]


async def status(source: Source, ask: AskStatus) -> a.Status | Awaitable[a.Status]:
    state_at = await source.state_at(ask.at)
    found = await _status(source, state_at, ask)

    def answer(rows: Sequence[a.GangRow]) -> a.Status:
        waiting = a.Some(items=tuple(rows), total=found.waiting.total)
        return found.model_copy(update={"waiting": waiting})

    if not ask.estimates:
        return found
    return await with_estimates(source, state_at, found.waiting.items, answer)


async def _status(source: Source, state_at: StateAt, ask: AskStatus) -> a.Status:
    ledger, limit = state_at.state.ledger, ask.limit
    if ask.queue and state_at.reports.queue(ask.queue) is None:
        raise await absent(source, ask, state_at, ClusterQueue, ask.queue)
    queues = _queues(state_at, ask.queue)

    def wanted(gang: Gang) -> bool:
        in_namespace = ask.namespace in (None, gang.ref.namespace)
        return in_namespace and ask.queue in (None, gang.cluster_queue)

    # Every queue's head comes before any queue's second, so a long line hides no other.
    last = len(state_at.waiting) + 1
    waiting = sorted(
        filter(wanted, (*state_at.reserved, *state_at.waiting)),
        key=lambda g: state_at.positions.get(g.uid, 0 if g.grant else last),
    )
    listed = sorted(waiting[:limit], key=lambda g: (not g.cluster_queue, g.cluster_queue or ""))
    running = sorted(
        (
            gang
            for gang in state_at.gangs.values()
            if gang.grant and gang.state != "Reserved" and wanted(gang)
        ),
        key=lambda gang: (gang.state == "Running", -gang.admitted_order),
    )
    refused = [
        a.Refusal(kind=kind, name=name, problem=problem)
        for (kind, name), problem in sorted(state_at.policies.refused.items())
    ]
    unqueued = [
        a.Unqueued(ref=ref, cause=cause)
        for ref, cause in state_at.reports.unqueued()
        if ask.namespace in (None, ref.namespace)
    ]
    pause = state_at.reports.pause()
    return a.Status(
        at_ms=state_at.now_ms,
        log=await progress_at(source, state_at, present=ask.at is None),
        configuration=state_at.policies.settings,
        paused=pause.detail if pause else None,
        refused=a.some(refused, limit),
        unqueued=a.some(unqueued, limit),
        set_aside=tuple(
            a.SetAside(topic=topic, count=fact.count, offset=fact.offset, problem=fact.problem)
            for topic, fact in sorted(ledger.set_aside.items())
        ),
        queues=a.some(queues, limit),
        cohorts=a.some(list(_cohorts(state_at, ask.queue)), limit),
        unmatched=unknown_namespace(state_at, ask.namespace),
        budgets=a.some(
            budget_rows(state_at, scopes_of(ask.queue, "") if ask.queue else None), limit
        ),
        boosts=a.some(boost_rows(state_at, ask.queue), limit),
        waiting=a.Some(items=state_at.rows(listed), total=len(waiting)),
        running=a.Some(items=state_at.rows(running[:limit]), total=len(running)),
    )


async def replayed(source: Source, ask: AskStatus, *, decide_again: bool) -> a.Replayed:
    verified = a.Verification(**(await verify(source.log))._asdict()) if decide_again else None
    state_at = await source.state_at(ask.at)
    digest = sha256(b"\n".join(state_at.state.dump())).hexdigest()
    answer = await _status(source, state_at, ask)
    return a.Replayed(**dict(answer), digest=digest, verified=verified)


def _queues(state_at: StateAt, only: str | None) -> list[a.QueueRow]:
    queues, lent = state_at.reports.queues(), state_at.reports.lent()
    waiting = Counter(gang.cluster_queue for gang in state_at.waiting)
    reserved = Counter(gang.cluster_queue for gang in state_at.reserved)
    return [
        a.QueueRow(
            name=name,
            cohort=queue.policy.cohort,
            strategy=queue.policy.strategy,
            problem=queue.inactive[1] if queue.inactive else None,
            waiting=waiting[name] + reserved[name],
            running=queue.running - reserved[name],
            quotas=tuple(_quota_uses(queue, lent)),
        )
        for name, queue in sorted(queues.items(), key=lambda item: natural(item[0]))
        if only in (None, name)
    ]


def _cohorts(state_at: StateAt, queue: str | None) -> Iterator[a.CohortRow]:
    report, lent = state_at.reports.queue(queue), state_at.reports.lent(by_cohorts=True)
    for cohort in state_at.policies.all(Cohort):
        quotas = tuple(
            a.QuotaUse(
                flavor=entry.flavor,
                resource=resource,
                used=lent.get((cohort.name, (entry.flavor, resource)), 0),
                nominal=quota.nominal,
            )
            for group in cohort.groups
            for entry in group.flavors
            for resource, quota in entry.quotas.items()
            if quota.nominal
        )
        if quotas and (report is None or cohort.name in report.cohorts):
            yield a.CohortRow(name=cohort.name, parent=cohort.cohort, quotas=quotas)


def _quota_uses(queue: QueueReport, lent: Lent) -> Iterator[a.QuotaUse]:
    total = {pair: quota.nominal for pair, quota in queue.quotas.items()}
    for pair in total | {pair: n for pair, n in queue.used.items() if n}:
        used, nominal = queue.used.get(pair, 0), total.get(pair, 0)
        yield a.QuotaUse(
            flavor=pair[0],
            resource=pair[1],
            used=used,
            nominal=nominal,
            borrowed=max(0, used - nominal) if queue.cohorts else 0,
            lent=lent.get((queue.policy.name, pair), 0),
        )
