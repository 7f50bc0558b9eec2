"""A note for each sound gang: its place, when it would start, and whom it would preempt."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from gangline_api.answers import Prospect
from gangline_api.questions import AskProspect
from gangline_check.context import CheckContext
from gangline_check.findings import Finding, finding
from gangline_check.fitting import queued_gang
from gangline_cli.asking import asked
from gangline_cli.options import Where
from gangline_ledger.short_forms import between, relative

# Each costs a forecast.
MAX_GANGS = 10
_NAMED = 5


def prospects(around: CheckContext, findings: Sequence[Finding], where: Where) -> Iterator[Finding]:
    """Raises a GanglineError if there is neither a log nor a server to ask."""
    faulty = {(each.file, each.object) for each in findings if each.severity == "error"}
    gangs = (
        (note, *gang)
        for document in around.documents
        if (gang := queued_gang(document, around))
        and ((note := finding("note", document, (), "")).file, note.object) not in faulty
    )
    for note, ref, spec in islice(gangs, MAX_GANGS):
        answer = asked(where, AskProspect, namespace=ref.namespace, spec=spec.encode().decode())
        yield replace(note, message=_words(answer))


def _words(answer: Prospect) -> str:
    estimate, victims = answer.estimate, answer.preempts
    parts = [f"it would be number {answer.position} in its queue"] if answer.position else []
    if estimate.start_ms is None:
        parts.append(f"no estimated start: {estimate.basis}")
    else:
        likely = between(estimate.earliest_ms, estimate.latest_ms, answer.at_ms)
        start = likely or relative(estimate.start_ms, answer.at_ms)
        parts.append(f"estimated start {start} ({estimate.basis})")
        more = f" and {len(victims) - _NAMED} more" if len(victims) > _NAMED else ""
        parts.append(f"it would preempt {', '.join(map(str, victims[:_NAMED])) or 'nobody'}{more}")
    return "; ".join(parts)
