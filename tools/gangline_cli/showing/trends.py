"""What `gangline trends` prints."""

from gangline_api.trend_answers import Figures, Trends
from gangline_cli.showing.screen import Cell, Screen
from gangline_ledger.short_forms import span
from gangline_ledger.wording import timestamp


def draw_trends(screen: Screen, trends: Trends) -> None:
    overall, period = trends.overall, trends.period
    name = overall.cluster_queue or "any queue"
    if not trends.queues:
        screen.line(f"Nothing waited, started or held a GPU in {name} in the last {period}.")
        return
    resources = list(overall.total.gpus)
    headers = ["STARTS", "MEDIAN WAIT", "P95 WAIT", "WAITING", *resources, "EVICTIONS"]

    def cells(figures: Figures) -> list[Cell]:
        means = figures.waiting, *(figures.gpus.get(each, 0) for each in resources)
        evictions = ", ".join(f"{count} {cause}" for cause, count in figures.evictions.items())
        waits = _wait(figures.wait_median_ms), _wait(figures.wait_p95_ms)
        return [figures.starts, *waits, *(f"{mean:.1f}" for mean in means), evictions or None]

    screen.heading(f"The last {period} of {overall.cluster_queue or 'all queues'}")
    rows = [[timestamp(p.since_ms)[:16].replace("T", " "), *cells(p)] for p in overall.points]
    rows.append([f"This {period}", *cells(overall.total)])
    if overall.previous:
        rows.append([f"The {period} before", *cells(overall.previous)])
    screen.table(["FROM (UTC)", *headers], rows)
    if not overall.cluster_queue:
        screen.heading("By queue", len(trends.queues), trends.queue_count)
        rows = [[each.cluster_queue, *cells(each.total)] for each in trends.queues]
        for row, each in zip(rows, trends.queues, strict=True):
            row.insert(4, _wait(each.previous.wait_p95_ms) if each.previous else None)
        screen.table(
            ["QUEUE", *headers[:3], f"P95 THE {period.upper()} BEFORE", *headers[3:]], rows
        )
    screen.gap()
    screen.line("Waits are those of the gangs that started. WAITING and GPUs are means.")


def _wait(wait_ms: int | None) -> str | None:
    return None if wait_ms is None else span(wait_ms)
