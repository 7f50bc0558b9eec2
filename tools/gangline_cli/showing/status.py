"""`status` and `replay`."""

from collections.abc import Iterator, Sequence

from gangline_api import answers as a
from gangline_cli.showing.screen import Cell, Screen, plain, state
from gangline_ledger.short_forms import alike, amounts, between, relative, span
from gangline_ledger.wording import counted, timestamp
from gangline_schemas.api.frameworks import describe_unsupported
from gangline_schemas.durations import format_duration
from gangline_schemas.policy import Settings

FROM_WORKLOADS = "From Workload objects, since Gangline's query server is out of reach."
_FORECAST = (
    "STARTS is an estimate. It assumes that no more gangs arrive, and that each gang ends at its"
    " time limit or, if it has none, as its queue's past runs did."
)
_QUIET_MS = 60_000
_NAMED = 3


def draw_status(screen: Screen, status: a.Status) -> None:
    if status.log is None:
        screen.line(FROM_WORKLOADS, style="dim")
    if status.configuration:
        screen.line(plain("Configuration", "bold"), f" from {status.configuration.source}")
        screen.line(_readiness(status.configuration))
    for warning in _warnings(status):
        screen.line(f"! {warning}", style="yellow")
    if log := status.log:
        if not log.problem and log.at_ms - log.step_ms > _QUIET_MS:
            quiet = f"The log has been quiet for {span(log.at_ms - log.step_ms)}"
            meaning = "Gangline was idle or stopped. See `gangline doctor`."
            screen.line(f"{quiet}: {meaning}", style="dim")
        _queues(screen, status.queues)
        _cohorts(screen, status.cohorts)
        for title, some in (("Budgets", status.budgets), ("Boosts", status.boosts)):
            if some.total:
                screen.heading(title, len(some.items), some.total)
            for each in some.items:
                screen.line(each.message)
    _waiting(screen, status)
    screen.heading("Running", len(status.running.items), status.running.total)
    holders_table(screen, status.running, status.at_ms)
    for gang in filter(is_growing, status.running.items):
        screen.line(f"{gang.ref}: {gang.message}")


def is_growing(gang: a.GangRow) -> bool:
    """Whether its reason is about the pods that it wants to add, and not about the gang."""
    return bool(gang.reason and gang.flavors) and gang.state != "Reserved"


def draw_replay(screen: Screen, replayed: a.Replayed) -> None:
    assert replayed.log
    when = f" at {timestamp(replayed.log.step_ms)}" if replayed.log.step else ""
    screen.line(f"Rebuilt from the log to step {replayed.log.step}{when}.")
    screen.line(f"State digest: {replayed.digest}")
    screen.gap()
    draw_status(screen, replayed)
    if verified := replayed.verified:
        screen.gap()
        skipped = f" {verified.skipped} could not be verified." if verified.skipped else ""
        outcome = f"deciding {counted(verified.steps, 'step')} again gave the same facts"
        screen.line(f"Verified: {outcome}.{skipped}", style="green")


def _readiness(settings: Settings) -> str:
    rules = settings.readiness
    if not rules.enabled:
        return "waitForPodsReady is off"
    recovery = format_duration(rules.recovery_timeout_ms) if rules.recovery_timeout_ms else "off"
    backoff = format_duration(rules.backoff_base_ms)
    backoff += f" to {format_duration(rules.backoff_max_ms)}" if rules.backoff_max_ms else ""
    parts = [f"timeout {format_duration(rules.timeout_ms)}", f"recovery {recovery}"]
    parts += [f"backoff {backoff}", *["blockAdmission"] * rules.block_admission]
    parts += [] if rules.backoff_limit is None else [f"backoffLimitCount {rules.backoff_limit}"]
    return f"waitForPodsReady: {', '.join(parts)}"


def _warnings(status: a.Status) -> Iterator[str]:
    settings = status.configuration
    if status.log and status.log.problem:
        yield status.log.problem
    if settings and settings.observe:
        yield "Gangline only observes: another controller decides."
    elif status.paused:
        yield f"{status.paused}."
    if settings and settings.ignored:
        yield f"These settings are not honoured: {', '.join(settings.ignored)}"
    if settings and settings.unsupported_frameworks:
        yield describe_unsupported(settings.unsupported_frameworks)
    if status.unmatched:
        yield status.unmatched
    for refusal in status.refused.items:
        yield f"{refusal.kind} {refusal.name} was refused: {refusal.problem}"
    for each in status.unqueued.items:
        yield f"{each.ref} names a queue and runs outside any quota: {each.cause}."
    if more := status.unqueued.total - len(status.unqueued.items):
        yield f"{counted(more, 'more workload')} outside any quota."
    for aside in status.set_aside:
        records = counted(aside.count, "record")
        yield f"{records} of {aside.topic} set aside, last at {aside.offset}: {aside.problem}"
    for queue in status.queues.items:
        if queue.problem:
            yield f"ClusterQueue {queue.name} {queue.problem}."


def _queues(screen: Screen, queues: a.Some[a.QueueRow]) -> None:
    screen.heading("Queues", len(queues.items), queues.total)
    rows: list[list[Cell]] = []
    for queue in queues.items:
        lead: list[Cell] = [queue.name, queue.cohort, queue.waiting, queue.running]
        for use in queue.quotas:
            counts = use.used, use.nominal, use.borrowed, use.lent
            used, nominal, borrowed, lent = alike(use.resource, *counts)
            note = f"borrows {borrowed}" if use.borrowed else f"lends {lent}" if use.lent else ""
            rows.append([*lead, use.flavor, use.resource, f"{used}/{nominal}", note])
            lead = [""] * len(lead)
        rows += [] if queue.quotas else [[*lead, None, None, None, ""]]
    headers = ["QUEUE", "COHORT", "WAITING", "RUNNING", "FLAVOR", "RESOURCE", "USED", ""]
    screen.table(headers, rows, empty="There is no ClusterQueue yet.")


def _cohorts(screen: Screen, cohorts: a.Some[a.CohortRow]) -> None:
    if not cohorts.total:
        return
    screen.heading("Quota that cohorts own", len(cohorts.items), cohorts.total)
    rows: list[list[Cell]] = []
    for cohort in cohorts.items:
        for use in cohort.quotas:
            used, nominal = alike(use.resource, use.used, use.nominal)
            rows.append([cohort.name, cohort.parent, use.flavor, use.resource, f"{used}/{nominal}"])
    screen.table(["COHORT", "PARENT", "FLAVOR", "RESOURCE", "USED"], rows)


def _waiting(screen: Screen, status: a.Status) -> None:
    waiting, growing = status.waiting, any(map(is_growing, status.running.items))
    screen.heading("Waiting", len(waiting.items), waiting.total)
    screen.table(
        ["QUEUE", "#", "GANG", "ASKS", "WAITED", "STARTS", "WHY"],
        (
            [
                gang.cluster_queue or gang.local_queue,
                gang.position,
                str(gang.ref),
                amounts(gang.resources, devices_only=True),
                span(status.at_ms - gang.since_ms),
                _starts(gang.estimate, status.at_ms),
                gang.message,
            ]
            for gang in waiting.items
        ),
        empty="No gang waits to start." if growing else "Nothing waits.",
    )
    _bases(screen, waiting.items)


def _bases(screen: Screen, gangs: Sequence[a.GangRow]) -> None:
    by_basis: dict[str, list[str]] = {}
    for gang in gangs:
        if gang.estimate and gang.estimate.start_ms is not None:
            by_basis.setdefault(gang.estimate.basis, []).append(str(gang.ref))
    if by_basis:
        screen.line(_FORECAST, style="dim")
    for basis, names in by_basis.items():
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        screen.line(f"  {', '.join(names[:_NAMED])}{more}: {basis}", style="dim")


def _starts(estimate: a.Estimate | None, now_ms: int) -> str | None:
    if estimate is None:
        return None
    if estimate.start_ms is None:
        return "no estimate"
    likely = between(estimate.earliest_ms, estimate.latest_ms, now_ms)
    return likely or relative(estimate.start_ms, now_ms)


def holders_table(screen: Screen, gangs: a.Some[a.GangRow], now_ms: int) -> None:
    screen.table(
        ["QUEUE", "GANG", "STATE", "ATTEMPT", "FOR", "PODS", "FLAVOR", "HOLDS"],
        (
            [
                gang.cluster_queue or gang.local_queue,
                str(gang.ref),
                state(gang.state),
                gang.attempt or None,
                span(now_ms - gang.since_ms),
                gang.pods,
                ", ".join(gang.flavors),
                amounts(gang.resources),
            ]
            for gang in gangs.items
        ),
        empty="Nothing runs.",
    )
