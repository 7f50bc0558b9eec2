"""The queues, and who waits and runs in them."""

from collections import Counter
from collections.abc import Awaitable, Iterator, Sequence
from hashlib import sha256

from gangline_cli.queries import answers as a
from gangline_cli.queries.estimates import with_estimates
from gangline_cli.queries.moment import StateAt
from gangline_cli.queries.naming import no_such
from gangline_cli.queries.progress import progress_at
from gangline_cli.queries.questions import AskStatus
from gangline_cli.queries.source import Source
from gangline_ledger.charges import FlavorResource
from gangline_ledger.gang import Gang
from gangline_log.replay import verify
from gangline_scheduler import QueueReport

# A queue's name, with a flavor and a resource.
Lent = dict[tuple[str, FlavorResource], int]


async def status(source: Source, ask: AskStatus) -> a.Status | Awaitable[a.Status]:
    moment = await source.moment(ask.at)
    found = await _status(source, moment, ask)

    def answer(rows: Sequence[a.GangRow]) -> a.Status:
        waiting = a.Some(items=tuple(rows), total=found.waiting.total)
        return found.model_copy(update={"waiting": waiting})

    if not ask.estimates:
        return found
    return await with_estimates(source, moment, found.waiting.items, answer)


async def _status(source: Source, moment: StateAt, ask: AskStatus) -> a.Status:
    ledger, limit = moment.state.ledger, ask.limit
    queues = _queues(moment, ask.queue)

    def wanted(gang: Gang) -> bool:
        in_namespace = ask.namespace in (None, gang.ref.namespace)
        return in_namespace and ask.queue in (None, gang.cluster_queue)

    # Every queue's head comes before any queue's second, so a long line hides no other.
    last = len(moment.waiting) + 1
    waiting = sorted(
        filter(wanted, moment.waiting), key=lambda g: moment.positions.get(g.uid, last)
    )
    listed = sorted(waiting[:limit], key=lambda g: (not g.cluster_queue, g.cluster_queue or ""))
    running = sorted(
        (gang for gang in moment.gangs.values() if gang.grant and wanted(gang)),
        key=lambda gang: (gang.state == "Running", -gang.admitted_order),
    )
    refused = [
        a.Refusal(kind=kind, name=name, problem=problem)
        for (kind, name), problem in sorted(moment.policies.refused.items())
    ]
    pause = moment.reports.pause()
    return a.Status(
        at_ms=moment.now_ms,
        log=await progress_at(source, moment, present=ask.at is None),
        configuration=moment.policies.settings,
        paused=pause.detail if pause else None,
        refused=a.some(refused, limit),
        set_aside=tuple(
            a.SetAside(topic=topic, count=fact.count, offset=fact.offset, problem=fact.problem)
            for topic, fact in sorted(ledger.set_aside.items())
        ),
        queues=a.some(queues, limit),
        waiting=a.Some(items=moment.rows(listed), total=len(waiting)),
        running=a.Some(items=moment.rows(running[:limit]), total=len(running)),
    )


async def replayed(source: Source, ask: AskStatus, *, decide_again: bool) -> a.Replayed:
    verified = a.Verification(**(await verify(source.log))._asdict()) if decide_again else None
    moment = await source.moment(ask.at)
    digest = sha256(b"\n".join(moment.state.dump())).hexdigest()
    answer = await _status(source, moment, ask)
    return a.Replayed(**dict(answer), digest=digest, verified=verified)


def _queues(moment: StateAt, only: str | None) -> list[a.QueueRow]:
    queues, lent = moment.reports.queues(), moment.reports.lent()
    if only and only not in queues:
        raise no_such("ClusterQueue", only, queues)
    waiting = Counter(gang.cluster_queue for gang in moment.waiting)
    return [
        a.QueueRow(
            name=name,
            cohort=queue.policy.cohort,
            strategy=queue.policy.strategy,
            problem=queue.inactive[1] if queue.inactive else None,
            waiting=waiting[name],
            running=queue.running,
            quotas=tuple(_quota_uses(queue, lent)),
        )
        for name, queue in queues.items()
        if only in (None, name)
    ]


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
