"""The two compacted tables, as pure state that says which of its records must be written."""

from collections.abc import Iterable

from gangline_ledger.tally import Tally, summed
from gangline_ledger.usage.hours import by_day, day_of, merged
from gangline_schemas import facts as f
from gangline_schemas.gangs import Charge
from gangline_schemas.journal import Step
from gangline_schemas.totals import USAGE_KEPT_MS, DayUsage, QuotaUse, Span, UsageRow

# A key and its value, or None to delete it.
Keyed = tuple[str, bytes | None]
_DayKey = tuple[str, str, str]
# That of a value without second lives.
_REVISION = 1


class Quotas:
    """Charges by ClusterQueue. They follow from the tally, so a new writer rewrites them all."""

    def __init__(self, tally: Tally, published: Iterable[str]) -> None:
        self._used: dict[str, tuple[Charge, ...]] = {}
        self._changed = set(published)
        for holding in tally.holdings.values():
            self._charge(holding.admission.cluster_queue, holding.charges)

    def take(self, step: Step) -> None:
        for fact in step.facts:
            if isinstance(fact, f.GangAdmitted | f.GangAdopted | f.GangReshaped | f.GangReleased):
                self._charge(fact.billing.cluster_queue, fact.billing.charges)

    def _charge(self, queue: str, charges: tuple[Charge, ...]) -> None:
        if charges and queue:
            self._changed.add(queue)
            self._used[queue] = summed(self._used.get(queue, ()) + charges)

    def changes(self, cluster: str) -> list[Keyed]:
        changed, self._changed = sorted(self._changed), set()
        return [
            (q, QuotaUse(cluster=cluster, cluster_queue=q, used=self._used.get(q, ())).encode())
            for q in changed
        ]


class DailyUsage:
    """Usage by day, project and queue. A value names its last step, so none is counted twice."""

    def __init__(self) -> None:
        # Kept encoded: there are thirteen months of them, and few ever change again.
        self._values: dict[_DayKey, tuple[int, bytes]] = {}
        self._changed: set[_DayKey] = set()
        self._first_day = ""

    def recover(self, usage: DayUsage) -> None:
        """Take a record of the topic. A deposed writer may have put an old one over a newer."""
        key = usage.day, usage.project, usage.cluster_queue
        step, value = self._values.get(key, (0, b""))
        if usage.step < step or (
            usage.step == step and usage.revision < DayUsage.model_validate_json(value).revision
        ):
            self._changed.add(key)
        else:
            self._values[key] = usage.step, usage.encode()
            self._changed.discard(key)

    def take_back(self, rows: list[UsageRow]) -> None:
        """Take second lives out of the recovered values that counted them."""
        by_key: dict[_DayKey, list[UsageRow]] = {}
        for row in rows:
            for key in _additions([row]):
                by_key.setdefault(key, []).append(row)
        for key in by_key.keys() & self._values.keys():
            usage = DayUsage.model_validate_json(self._values[key][1])
            if usage.revision < _REVISION:
                counted = _additions([row for row in by_key[key] if row.step <= usage.step])
                less = [(span, -held, lost) for span, held, lost in counted.get(key, ())]
                mended = {"lines": merged(usage.lines, less), "revision": _REVISION}
                self._values[key] = usage.step, usage.model_copy(update=mended).encode()
                self._changed.add(key)

    def take(self, cluster: str, rows: list[UsageRow]) -> None:
        """All the rows of one step."""
        for key, more in _additions(rows).items():
            counted, value = self._values.get(key, (0, b""))
            if counted < (step := rows[0].step):
                lines = merged(DayUsage.model_validate_json(value).lines if value else (), more)
                day, project, queue = key
                usage = DayUsage(
                    cluster=cluster,
                    day=day,
                    project=project,
                    cluster_queue=queue,
                    step=step,
                    lines=lines,
                    revision=_REVISION,
                )
                self._values[key] = step, usage.encode()
                self._changed.add(key)

    def changes(self, now_ms: int) -> list[Keyed]:
        if (first_day := day_of(max(0, now_ms - USAGE_KEPT_MS))) > self._first_day:
            self._first_day = first_day
            for key in [key for key in self._values if key[0] < first_day]:
                del self._values[key]
                self._changed.add(key)
        changed, self._changed = sorted(self._changed), set()
        values = self._values
        return [("/".join(key), values[key][1] if key in values else None) for key in changed]


def _additions(rows: list[UsageRow]) -> dict[_DayKey, list[tuple[Span, int, bool]]]:
    additions: dict[_DayKey, list[tuple[Span, int, bool]]] = {}
    for row in rows:
        for span in row.spans:
            for day, held in by_day(span, row.time_ms - USAGE_KEPT_MS):
                key = day, row.project, row.cluster_queue
                additions.setdefault(key, []).append((span, held, row.evicted))
    return additions
