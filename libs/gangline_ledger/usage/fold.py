"""The pure fold that the Faust app and the commands share."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from gangline_ledger.tally import Tally, key_of
from gangline_ledger.wording import describe
from gangline_schemas import facts as f
from gangline_schemas.audit import AuditData, AuditEvent
from gangline_schemas.journal import Step
from gangline_schemas.totals import Span, UsageRow

_EPOCH = datetime.fromtimestamp(0, UTC)
# While gangs have pods there is a step about once a minute, so a longer silence is an outage.
_SILENT_MS = 150_000


def fold(tally: Tally, step: Step) -> tuple[list[int], list[UsageRow]]:
    """Take a step. Returns each fact's number within its key, and the usage that it closes."""
    numbers, rows = [], []
    for index, fact in enumerate(step.facts):
        if isinstance(fact, f.GangReleased | f.GangReshaped) and (
            (spans := tuple(_closed(tally, fact))) or fact.billing.unknown_until_ms
        ):
            evicted = isinstance(fact, f.GangReleased) and fact.evicted
            about = f.About(gang=fact.gang, ref=fact.ref, attempt=fact.attempt)
            place = step.number, index, step.time_ms
            rows.append(_row(tally, place, about, fact.billing, spans, evicted))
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
            spans = (*_spans(tally, billing), *_not_held(tally, uid, known_ms))
            about = f.About(gang=uid, ref=holding.ref, attempt=holding.attempt)
            yield _row(tally, (0, 0, now_ms), about, billing, spans, evicted=False)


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
    yield from (span for span in _spans(tally, fact.billing) if span.amount > 0)
    if isinstance(fact, f.GangReleased):
        yield from _not_held(tally, fact.gang, fact.billing.at_ms)


def _not_held(tally: Tally, uid: str, end_ms: int) -> Iterator[Span]:
    """What is returned counts from the attempt's start, even if it was taken back only later."""
    if holding := tally.holdings.get(uid):
        for billing in holding.regained:
            before = billing.evolve(at_ms=min(billing.at_ms, end_ms))
            yield from (span for span in _spans(tally, before) if span.amount < 0)


def _unknown(tally: Tally, billing: f.Billing) -> tuple[Span, ...] | None:
    if billing.unknown_until_ms is None:
        return None
    period = billing.evolve(since_ms=billing.at_ms, at_ms=billing.unknown_until_ms)
    return tuple(span for span in _spans(tally, period) if span.amount > 0)


def _spans(tally: Tally, billing: f.Billing) -> Iterator[Span]:
    """Each returned charge from `since_ms` to `at_ms`, cut where its flavor's prices changed."""
    for charge in billing.charges:
        (_, first), *later = tally.prices.get(charge.flavor) or ((0, {}),)
        periods = [(billing.since_ms, first), *later, (billing.at_ms, {})]
        for (begin_ms, prices), (end_ms, _) in pairwise(periods):
            from_ms, to_ms = max(begin_ms, billing.since_ms), min(end_ms, billing.at_ms)
            if from_ms < to_ms:
                yield Span(
                    flavor=charge.flavor,
                    resource=charge.resource,
                    amount=-charge.amount,
                    from_ms=from_ms,
                    to_ms=to_ms,
                    hourly_price=prices.get(charge.resource),
                )


def _row(
    tally: Tally,
    place: tuple[int, int, int],
    about: f.About,
    billing: f.Billing,
    spans: tuple[Span, ...],
    evicted: bool,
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
        unknown=_unknown(tally, billing),
    )
