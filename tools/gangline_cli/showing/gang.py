"""`why` and `history`."""

from collections.abc import Iterator

from gangline_api import answers as a
from gangline_cli.showing.screen import Cell, Screen, plain, state
from gangline_cli.showing.status import FROM_WORKLOADS, holders_table, is_growing
from gangline_ledger.short_forms import amounts, between, relative, short, span
from gangline_ledger.wording import counted, timestamp
from gangline_schemas.reasons import Wait


def draw_why(screen: Screen, why: a.Why) -> None:
    gang, now_ms = why.gang, why.at_ms
    screen.line(plain(str(gang.ref), "bold"), ": ", state(gang.state))
    screen.table(["", ""], ([plain(label, "dim"), text] for label, text in _summary(why)))
    if why.from_workloads:
        screen.line(FROM_WORKLOADS, style="dim")
    if why.ahead.total:
        screen.heading("Ahead of it", len(why.ahead.items), why.ahead.total)
        rows: list[list[Cell]] = [
            [
                g.position,
                str(g.ref),
                g.priority,
                span(now_ms - g.since_ms),
                amounts(g.resources),
                _order(g.order),
            ]
            for g in why.ahead.items
        ]
        screen.table(["#", "GANG", "PRIORITY", "WAITED", "ASKS", "ORDERED BY"], rows)
    if why.holders.total:
        screen.heading("Holding what it needs", len(why.holders.items), why.holders.total)
        holders_table(screen, why.holders, now_ms)
    if why.pods.total:
        screen.heading("Pods", len(why.pods.items), why.pods.total)
        named = gang.ref.kind != "PodGroup"  # Its pod sets have only hashes.
        rows = [
            [
                p.name,
                p.pod_set if named else None,
                state(p.state),
                p.node,
                "Ready" if p.ready else p.cause,
                ", ".join(map(short, p.devices)) or None,
            ]
            for p in why.pods.items
        ]
        screen.table(["POD", "POD SET", "STATE", "NODE", "HEALTH", "DEVICES"], rows)
    if why.attempts.total:
        screen.heading("Attempts", len(why.attempts.items), why.attempts.total)
        headers = ["#", "ADMITTED", "FLAVOR", "READY AFTER", "LASTED", "END"]
        screen.table(headers, map(_attempt, why.attempts.items))


def _summary(why: a.Why) -> Iterator[tuple[str, str]]:
    gang, now_ms = why.gang, why.at_ms
    label = f"{gang.reason.type}: " if gang.reason and not is_growing(gang) else ""
    yield "Why", label + gang.message.removeprefix(label.lower())
    queue = f" (ClusterQueue {gang.cluster_queue})" if gang.cluster_queue else ""
    may_fit = not (gang.reason and gang.reason.type is Wait.NEVER_FITS)
    position = f", position {gang.position}" if gang.position and may_fit else ""
    yield "Queue", f"{gang.local_queue}{queue}, priority {gang.priority}{position}"
    if gang.order and may_fit:
        yield "Order", gang.order.message
    if gang.resources and not gang.flavors:
        yield "Asks", ", ".join(filter(None, [counted(gang.pods, "pod"), amounts(gang.resources)]))
    for claim in why.claims:
        yield "Claims", claim
    if why.unpinned:
        yield "Not pinned", why.unpinned
    yield "Since", _when(gang.since_ms, now_ms)
    if estimate := gang.estimate:
        start = _when(estimate.start_ms, now_ms) + "," if estimate.start_ms else "no estimate:"
        if likely := between(estimate.earliest_ms, estimate.latest_ms, now_ms):
            start += f" and likely {likely},"
        yield "Start", f"{start} {estimate.basis}"
    for budget in why.budgets:
        yield "Budget", budget.message.removeprefix("Budget ")
    for deadline in why.deadlines:
        yield "Deadline", f"{_when(deadline.at_ms, now_ms)}: {deadline.message}"


def _order(order: a.Order | None) -> str | None:
    if order is None:
        return None
    usages = (("usage", order.usage), ("user's usage", order.user_usage))
    parts = ["maximum wait"] * order.overdue + ["over budget"] * order.idle_only
    parts += [f"{name} {usage:.4g}" for name, usage in usages if usage is not None]
    parts += [] if order.limit_ms is None else [f"limit {span(order.limit_ms)}"]
    return ", ".join(parts) or None


def _when(at_ms: int, now_ms: int) -> str:
    return f"{timestamp(at_ms)} ({relative(at_ms, now_ms)})"


def _attempt(attempt: a.Attempt) -> list[Cell]:
    def after(at_ms: int | None) -> str | None:
        return None if at_ms is None else span(at_ms - attempt.admitted_ms)

    began: list[Cell] = [attempt.number, timestamp(attempt.admitted_ms), ", ".join(attempt.flavors)]
    return [*began, after(attempt.ready_ms), after(attempt.ended_ms), attempt.end]


def draw_history(screen: Screen, history: a.History) -> None:
    events = history.events
    screen.heading(str(history.ref).lstrip("/"), len(events.items), events.total)
    if not history.complete:
        screen.line("Its beginning is older than the history that the log keeps.")
    if events.items:
        screen.table(
            ["TIME", "ATTEMPT", "EVENT", "WHAT HAPPENED"],
            ([timestamp(e.at_ms), e.attempt or None, e.type, e.message] for e in events.items),
        )
    if history.predecessor:
        screen.line(f"An earlier gang had this name: gangline history {history.predecessor}")
