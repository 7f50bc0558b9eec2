"""The pure fold that the Faust app and the commands share."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from gangline_ledger.spans import priced
from gangline_ledger.tally import Tally, key_of
from gangline_ledger.wording import describe
from gangline_schemas import facts as f
from gangline_schemas.audit import AuditData, AuditEvent
from gangline_schemas.gangs import Ref
from gangline_schemas.journal import Step
from gangline_schemas.totals import Span, UsageRow

_EPOCH = datetime.fromtimestamp(0, UTC)
# While gangs have pods there is a step about once a minute, so a longer silence is an outage.
_SILENT_MS = 150_000


def fold(tally: Tally, step: Step) -> tuple[list[int], list[UsageRow]]:
    """Take a step. Returns each fact's number within its key, and the usage that it closes."""
    numbers, rows = [], []
    for index, fact in enumerate(step.facts):
        if isinstance(fact, f.GangReleased | f.GangReshaped):
            spans, billing, over = (
                tuple(_closed(tally, fact)),
                fact.billing,
                type(fact) is f.GangReleased,
            )
            borrowed = _borrowed(tally, fact.gang, billing) if over else None
            if spans or borrowed or billing.unknown_until_ms:
                evicted = isinstance(fact, f.GangReleased) and fact.evicted
                about = f.About(gang=fact.gang, ref=fact.ref, attempt=fact.attempt)
                place = step.number, index, step.time_ms
                row = _row(tally, place, about, billing, spans, evicted, over)
                rows.append(row.evolve(borrowed=borrowed) if borrowed else row)
        elif isinstance(fact, f.GpusCounted):
            rows += _gpu_rows(tally, step.number, index, step.time_ms)
        numbers.append(tally.apply(fact, step.time_ms))
    return numbers, rows


def running_rows(tally: Tally, now_ms: int, last_step_ms: int) -> Iterator[UsageRow]:
    """The rows that the started attempts would give if they ended now."""
    silent = now_ms - last_step_ms > _SILENT_MS
    known_ms = last_step_ms if silent else now_ms
    for uid, holding in tally.holdings.items():
        if holding.started_ms is not None:
            returned = tuple(c.evolve(amount=-c.amount) for c in holding.charges)
            billing = holding.admission.evolve(since_ms=holding.started_ms, at_ms=known_ms)
            billing = billing.evolve(charges=returned, unknown_until_ms=now_ms if silent else None)
            spans = (*_held(tally, uid, billing), *_not_held(tally, uid, known_ms))
            spans += tuple(_unrequested(tally, uid, holding.started_ms, known_ms))
            about = f.About(gang=uid, ref=holding.ref, attempt=holding.attempt)
            row = _row(tally, (0, 0, now_ms), about, billing, spans, evicted=False, over=True)
            yield row.evolve(borrowed=_borrowed(tally, uid, billing))
    yield from _gpu_rows(tally, 0, 0, now_ms)


def audit_events(step: Step, numbers: list[int]) -> Iterator[AuditEvent]:
    moment = _EPOCH + timedelta(milliseconds=step.time_ms)
    time = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    for index, (fact, number) in enumerate(zip(step.facts, numbers, strict=True)):
        yield AuditEvent(
            id=f"{step.log}-{step.nonce}-{step.number}-{index}",
            source=f"/gangline/{step.cluster}/{step.log}",
            type=f"io.gangline.{fact.type}.v{step.format}",
            subject=str(fact.ref) if isinstance(fact, f.GangFact) else key_of(fact),
            time=time,
            partitionkey=key_of(fact),
            cluster=step.cluster,
            log=step.log,
            number=number,
            data=AuditData(message=describe(fact), fact=fact),
        )


def _closed(tally: Tally, fact: f.GangReleased | f.GangReshaped) -> Iterator[Span]:
    yield from (span for span in _held(tally, fact.gang, fact.billing) if span.amount > 0)
    yield from _unrequested(tally, fact.gang, fact.billing.since_ms, fact.billing.at_ms)
    if isinstance(fact, f.GangReleased):
        yield from _not_held(tally, fact.gang, fact.billing.at_ms)


def _held(tally: Tally, uid: str, billing: f.Billing) -> Iterator[Span]:
    """Each returned charge, from when the gang was started or grew by it."""
    holding = tally.holdings.get(uid)
    for part in holding.settle(billing)[0] if holding and holding.grown else (billing,):
        yield from (span for span in _spans(tally, part) if span.amount)


def _not_held(tally: Tally, uid: str, end_ms: int) -> Iterator[Span]:
    """What is returned counts from the attempt's start, even if it was taken back only later."""
    if holding := tally.holdings.get(uid):
        for billing in holding.regained:
            before = billing.evolve(at_ms=min(billing.at_ms, end_ms))
            yield from (span for span in _spans(tally, before) if span.amount < 0)


def _unknown(tally: Tally, uid: str, billing: f.Billing, over: bool) -> tuple[Span, ...] | None:
    if billing.unknown_until_ms is None:
        return None
    period = billing.evolve(since_ms=billing.at_ms, at_ms=billing.unknown_until_ms)
    rest = _unrequested(tally, uid, period.since_ms, period.at_ms) if over else ()
    return (*(span for span in _spans(tally, period) if span.amount > 0), *rest)


def _spans(tally: Tally, billing: f.Billing) -> Iterator[Span]:
    """Each returned charge from `since_ms` to `at_ms`."""
    return priced(tally.prices, billing.charges, billing.since_ms, billing.at_ms, sign=-1)


def _unrequested(tally: Tally, uid: str, since_ms: int, until_ms: int) -> Iterator[Span]:
    if (holding := tally.holdings.get(uid)) and holding.unrequested:
        since_ms = max(since_ms, holding.unrequested_ms)
        for span in priced(tally.prices, holding.unrequested, since_ms, until_ms):
            yield span.evolve(unrequested=True)


def _borrowed(tally: Tally, uid: str, billing: f.Billing) -> tuple[Span, ...] | None:
    """Through the whole attempt, which `billing` ends."""
    spans = (
        Span(flavor=loan.key[1], resource=loan.key[2], amount=loan.amount, from_ms=a, to_ms=b)
        for loan in tally.borrowing.loans_of(uid, billing.cluster_queue, billing.charges)
        if (a := max(loan.from_ms, billing.since_ms))
        < (b := min(loan.to_ms or billing.at_ms, billing.at_ms))
    )
    return tuple(spans) or None


def _gpu_rows(tally: Tally, step: int, index: int, until_ms: int) -> Iterator[UsageRow]:
    """The period since the GPUs were last counted."""
    if tally.gpus is None or tally.gpus.since_ms >= until_ms:
        return
    fact, from_ms, _ = tally.gpus
    installed, outside = (
        tuple(
            Span(flavor="", resource=name, amount=amount, from_ms=from_ms, to_ms=until_ms)
            for name, amount in amounts.items()
        )
        for amounts in (fact.installed, fact.outside)
    )
    yield UsageRow(
        step=step,
        index=index,
        time_ms=until_ms,
        gang="",
        ref=Ref(kind=fact.kind, namespace="", name=fact.name),
        attempt=0,
        cluster_queue="",
        project="",
        user="",
        namespace_labels={},
        evicted=False,
        spans=(),
        installed=installed,
        outside=outside,
    )


def _row(
    tally: Tally,
    place: tuple[int, int, int],
    about: f.About,
    billing: f.Billing,
    spans: tuple[Span, ...],
    evicted: bool,
    over: bool,
) -> UsageRow:
    step, index, time_ms = place
    return UsageRow(
        step=step,
        index=index,
        time_ms=time_ms,
        **about,
        cluster_queue=billing.cluster_queue,
        project=billing.project,
        user=billing.user,
        namespace_labels=tally.labels.get(about["ref"].namespace, {}),
        evicted=evicted,
        spans=spans,
        unknown=_unknown(tally, about["gang"], billing, over),
    )
