"""The hours of the cluster's GPUs that no bill covers: those held outside any queue, and idle."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gangline_api.answers import GpuHours
from gangline_ledger.tally import Tally
from gangline_ledger.usage.hours import by_day, decimal, hours
from gangline_schemas.totals import UsageRow

_COMPUTE = ("cpu", "memory")
_DATE_LENGTHS = {"day": 10, "month": 7}


class ClusterGpus:
    """Adds up the usage rows of a period, from when GPUs were first counted."""

    def __init__(self, by: Sequence[str], tally: Tally, since_ms: int, until_ms: int) -> None:
        self._by = [name for name in by if name in _DATE_LENGTHS]
        self._since_ms = max(since_ms, tally.gpus.first_ms) if tally.gpus else None
        self._until_ms = until_ms
        self._aliases = (tally.gpus.fact.aliases if tally.gpus else None) or {}
        self._held: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)

    def add(self, row: UsageRow) -> None:
        if self._since_ms is None:
            return
        # What a gang may have held unseen is not known to have been idle.
        queued = (*row.spans, *(row.unknown or ()))
        parts = {"installed": row.installed, "outside": row.outside, "queued": queued}
        for part, spans in parts.items():
            for span in (span for span in spans or () if span.resource not in _COMPUTE):
                resource = self._aliases.get(span.resource, span.resource)
                for day, held in by_day(span, self._since_ms, self._until_ms):
                    dates = (day[: _DATE_LENGTHS[name]] for name in self._by)
                    self._held[*dates, resource][part] += held

    def totals(self) -> Iterator[GpuHours]:
        for (*dates, resource), held in sorted(self._held.items()):
            if installed := held["installed"]:
                outside = min(held["outside"], installed)
                # A gang is billed even while it waits for an autoscaler's nodes.
                queued = min(held["queued"], installed - outside)
                yield GpuHours(
                    group=dict(zip(self._by, dates, strict=True)),
                    resource=resource,
                    installed_hours=decimal(hours(resource, installed)),
                    queued_hours=decimal(hours(resource, queued)),
                    outside_hours=decimal(hours(resource, outside)),
                    idle_hours=decimal(hours(resource, installed - outside - queued)),
                )
