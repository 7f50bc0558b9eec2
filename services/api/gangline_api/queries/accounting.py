"""Usage added up by any keys, and audit records a page at a time."""

from collections.abc import Callable
from contextlib import aclosing
from fractions import Fraction
from weakref import WeakKeyDictionary

from gangline_api.answers import AuditPage, Usage, UsageTotal
from gangline_api.queries.cluster_gpus import ClusterGpus
from gangline_api.queries.source import Source
from gangline_api.queries.times import parse_time_ms
from gangline_api.questions import AskAudit, AskUsage, BadQuestion
from gangline_ledger.spans import corrected
from gangline_ledger.tally import Tally
from gangline_ledger.usage.fold import audit_events, fold
from gangline_ledger.usage.hours import Sum, by_day, decimal, hours, unit_of
from gangline_ledger.wording import timestamp
from gangline_log import history
from gangline_log.journal import Cursor
from gangline_schemas.audit import AuditEvent
from gangline_schemas.topics import Topic
from gangline_schemas.totals import Span, UsageRow

_Key = Callable[[UsageRow, Span, str], str]
_LABEL = "label:"
_KEYS: dict[str, _Key] = {
    "project": lambda row, span, day: row.project,
    "queue": lambda row, span, day: row.cluster_queue,
    "namespace": lambda row, span, day: row.ref.namespace,
    "user": lambda row, span, day: row.user,
    "flavor": lambda row, span, day: span.flavor,
    "gang": lambda row, span, day: str(row.ref),
    "day": lambda row, span, day: day,
    "month": lambda row, span, day: day[:7],
}

# Where each source's last page ended, so that the next need not begin at a snapshot.
_PAGE_ENDS: WeakKeyDictionary[Source, tuple[Cursor, Tally]] = WeakKeyDictionary()


async def usage(source: Source, ask: AskUsage) -> Usage:
    now_ms = source.clock.now_ms()
    since_ms = parse_time_ms(ask.since, now_ms) if ask.since else 0
    until_ms = parse_time_ms(ask.until, now_ms) if ask.until else now_ms
    if ask.until and since_ms >= until_ms:
        raise BadQuestion(
            f"--since ({timestamp(since_ms)}) must be before --until ({timestamp(until_ms)})"
        )
    names = tuple(dict.fromkeys(map(_spelt, ask.by.split(","))))
    keys = [_KEYS.get(name) or _label_key(name) for name in names]
    sums: dict[tuple[str, ...], Sum] = {}
    labels: set[str] = set()

    def total_of(row: UsageRow, span: Span, day: str) -> Sum:
        group = (*(key(row, span, day) for key in keys), span.resource)
        return sums.setdefault(group, Sum(span.resource))

    tally = await history.latest_tally(source.log)
    gpus = ClusterGpus(names, tally, since_ms, until_ms)
    async for row in history.usage_rows(source.log, now_ms, since_ms):
        labels.update(row.namespace_labels)
        gpus.add(row)
        for recorded in row.spans:
            for span in corrected(recorded, tally.corrections.get(recorded.flavor, ())):
                for day, held in by_day(span, since_ms, until_ms):
                    total = total_of(row, span, day)
                    total.add(span.hourly_price, held, held * row.evicted)
                    total.unrequested += held if span.unrequested else 0
        for span in row.borrowed or ():
            for day, held in by_day(span, since_ms, until_ms):
                total_of(row, span, day).borrowed += held
        for span in row.unknown or ():
            for day, held in by_day(span, since_ms, until_ms):
                total_of(row, span, day).unknown += held
    for name in names:
        if not (name in _KEYS or name in labels or name.startswith(_LABEL)):
            raise BadQuestion(
                f"--by {name!r} is not one of {', '.join(_KEYS)}, and no namespace with usage has"
                f" such a label; write {_LABEL}NAME to group by a label all the same"
            )
    costs = [cost for total in sums.values() if (cost := total.cost) is not None]
    return Usage(
        by=names,
        since_ms=since_ms,
        until_ms=until_ms,
        rows=tuple(_total(names, group, sums[group]) for group in sorted(sums)),
        cost=decimal(sum(costs, Fraction())) if costs else None,
        gpus=tuple(gpus.totals()),
    )


def _spelt(name: str) -> str:
    name = name.strip()
    return name.lower() if name.lower() in _KEYS else name


def _label_key(name: str) -> _Key:
    return lambda row, span, day: row.namespace_labels.get(name.removeprefix(_LABEL), "")


def _total(names: tuple[str, ...], group: tuple[str, ...], total: Sum) -> UsageTotal:
    borrowed = hours(total.resource, total.borrowed)
    return UsageTotal(
        group=dict(zip(names, group[:-1], strict=True)),
        resource=total.resource,
        unit=unit_of(total.resource)[0],
        hours=decimal(total.hours),
        lost_hours=decimal(total.lost_hours),
        unknown_hours=decimal(hours(total.resource, total.unknown)),
        cost=None if total.cost is None else decimal(total.cost),
        own_hours=decimal(total.hours - borrowed),
        borrowed_hours=decimal(borrowed),
        unrequested_hours=decimal(hours(total.resource, total.unrequested)),
    )


async def audit(source: Source, ask: AskAudit) -> AuditPage:
    cursor, tally = await _page_start(source, ask)
    events: list[AuditEvent] = []
    async with aclosing(cursor.steps()) as steps:
        async for step in steps:
            numbers, _ = fold(tally, step)
            if step.number > ask.after_step:
                events += audit_events(step, numbers)
            if len(events) >= ask.limit:
                break
    _PAGE_ENDS[source] = cursor, tally
    fence, more = cursor.fence, len(events) >= ask.limit
    return AuditPage(events=tuple(events), step=fence.number, step_ms=fence.time_ms, more=more)


async def _page_start(source: Source, ask: AskAudit) -> tuple[Cursor, Tally]:
    first = (await source.log.bounds(Topic.JOURNAL)).first
    kept = _PAGE_ENDS.pop(source, None)
    if kept and kept[0].fence.number == ask.after_step and kept[0].fence.offset >= first:
        return kept
    base = await history.snapshot_up_to(source.log, ask.after_step, ask.after_ms)
    if 0 < ask.after_step < base.fence.number:
        raise BadQuestion(f"the steps after {ask.after_step} have been trimmed; begin again")
    return Cursor(source.log, base.fence), Tally.load(base)
