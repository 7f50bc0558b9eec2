"""Every deadline, derived from journalled times, so that a restart neither resets nor loses one.

The evictor reports each when it falls due. The scheduler asks again before it acts on a report, so
one that is late or repeated changes nothing. The applier may still put a timeout's stop off.
"""

from collections.abc import Iterator
from hashlib import blake2b
from math import inf
from typing import NamedTuple

from gangline_ledger.gang import LIVE, Gang, Phase
from gangline_ledger.policies import Policies
from gangline_schemas.checks import Answer
from gangline_schemas.gangs import Options
from gangline_schemas.inputs import PodSeen, Timer
from gangline_schemas.policy import AdmissionCheck, ClusterQueue, Readiness
from gangline_schemas.reasons import Wait

TIMEOUTS = (Timer.UNSCHEDULED, Timer.READY, Timer.RECOVERY)
# How long a new replica leaves it to its own controller to remove an old one.
ROLLOUT_PATIENCE_MS = 10_000
# How long past its grace period a terminating pod still holds quota.
STUCK_AFTER_MS = 60_000
# Enough doublings to pass any cap, and few enough that an uncapped wait stays a valid date.
_MAX_DOUBLINGS = 24
# A worker may still be saving its results when the launcher ends.
_CLEANUP_AFTER_MS = 120_000
# These end their own pods. A RayJob keeps its cluster for as long as its user asked.
_TIDY = ("Job", "Pod", "PodGroup", "RayJob")


def deadlines(gang: Gang, policies: Policies) -> dict[Timer, int]:
    standing = {} if gang.stuck_at_ms is None else {Timer.STUCK: gang.stuck_at_ms}
    if policies.settings.observe:
        return standing
    if gang.phase is Phase.WAITING and not gang.inactive:
        standing.update(_while_waiting(gang))
    elif gang.phase is Phase.RESERVED:
        if deadline := check_deadline(gang, policies):
            standing[Timer.CHECK] = deadline.at_ms
    elif gang.phase in LIVE:
        standing.update(_while_live(gang, policies))
    elif gang.outcome in ("Succeeded", "Failed") and not (gang.cleanup or gang.ref.kind in _TIDY):
        standing[Timer.CLEANUP] = (gang.finished_ms or gang.clock_ms) + _CLEANUP_AFTER_MS
    if gang.asks and (at_ms := overdue_at_ms(gang, policies)) is not None:
        standing[Timer.MAX_WAIT] = at_ms
    return standing


def is_stuck(pod: PodSeen, now_ms: int) -> bool:
    return pod.gone_by_ms is not None and pod.gone_by_ms + STUCK_AFTER_MS <= now_ms


def _while_waiting(gang: Gang) -> Iterator[tuple[Timer, int]]:
    if gang.requeue_at_ms is not None:
        yield Timer.BACKOFF, gang.requeue_at_ms
    if gang.request.spec.revision:
        yield Timer.ROLLOUT, gang.waiting_since_ms + ROLLOUT_PATIENCE_MS
    options = gang.request.spec.options
    # Once others have been evicted for it, a gang is owed its start.
    if options.workload_type == "service" or gang.reservation:
        return
    if gang.stopped_ms is None and options.starting_timeout_ms:
        yield Timer.STARTING, gang.waiting_since_ms + options.starting_timeout_ms
    if gang.stopped_ms is not None and options.requeue_timeout_ms:
        yield Timer.REQUEUE, gang.waiting_since_ms + options.requeue_timeout_ms


class CheckDeadline(NamedTuple):
    """When a gang stops waiting for an admission check."""

    at_ms: int
    allowed_ms: int
    answer: Answer


def check_deadline(gang: Gang, policies: Policies) -> CheckDeadline | None:
    """The earliest. Once all are Ready, the nodes that they promised get as long again."""
    awaited = [check for check in gang.checks if check.answer.state != "Ready"] or gang.checks
    standing = (
        CheckDeadline(since_ms + check.timeout_ms, check.timeout_ms, answer)
        for answer, since_ms in awaited
        if (check := policies.get(AdmissionCheck, answer.check)) and check.timeout_ms
    )
    earliest = min(standing, key=lambda deadline: deadline.at_ms, default=None)
    return earliest or _nodes_deadline(gang, policies.settings.readiness)


def _nodes_deadline(gang: Gang, readiness: Readiness) -> CheckDeadline | None:
    """Nodes that were promised and never come would otherwise cost its quota for ever."""
    if not (readiness.enabled and gang.checks and gang.reason and gang.reason.type is Wait.NODES):
        return None
    if any(check.answer.state != "Ready" for check in gang.checks):
        return None
    answer, since_ms = max(gang.checks, key=lambda check: check.since_ms)
    return CheckDeadline(since_ms + readiness.timeout_ms, readiness.timeout_ms, answer)


def _while_live(gang: Gang, policies: Policies) -> Iterator[tuple[Timer, int]]:
    options = gang.request.spec.options
    for timer in TIMEOUTS:
        if allowed_ms := timeout_ms(gang, timer, policies.settings.readiness):
            yield timer, gang.clock_ms + allowed_ms + (gang.extended_ms or 0)
    if options.max_execution_ms and not gang.inactive:
        yield Timer.EXECUTION, gang.admitted_ms + options.max_execution_ms - gang.ran_ms
    if options.replace_after_ms and gang.started_ms is not None:
        yield Timer.REPLACE, gang.started_ms + options.replace_after_ms
    if (until_ms := min_runtime_until_ms(gang, policies)) is not None:
        yield Timer.MIN_RUNTIME, until_ms


def timeout_ms(gang: Gang, timer: Timer, readiness: Readiness) -> int | None:
    """How long this timeout allows, if it is running. None runs while pods wait for us."""
    if (
        gang.pins
        or (gang.growth and gang.reservation and not gang.elastic)
        or not readiness.enabled
    ):
        return None
    options = gang.request.spec.options
    match timer, gang.phase:
        case Timer.UNSCHEDULED, Phase.STARTING if not gang.scheduled:
            return readiness.unscheduled_timeout_ms
        case Timer.READY, Phase.STARTING:
            asked_ms, usual_ms = options.ready_timeout_ms, readiness.timeout_ms
            if options.in_turn and not asked_ms:
                asked_ms = usual_ms * sum(piece.count for piece in gang.slices)
        case Timer.RECOVERY, Phase.RECOVERING:
            if is_left_alone(gang) or options.recovery_timeout_ms == 0:
                return None
            asked_ms, usual_ms = options.recovery_timeout_ms, readiness.recovery_timeout_ms
        case _:
            return None
    return capped_ms(asked_ms, usual_ms, readiness) if asked_ms else usual_ms


def is_left_alone(gang: Gang) -> bool:
    """Whether a gang that has turned unready is spared the recovery timeout for now."""
    return _never_times_out(gang) or (gang.scheduled and times_out_only_without_a_node(gang))


def _never_times_out(gang: Gang) -> bool:
    """A lone pod that did not ask for one. Deleting it would mend nothing."""
    return gang.request.spec.options.recovery_timeout_ms is None and gang.ref.kind == "Pod"


def times_out_only_without_a_node(gang: Gang) -> bool:
    """A service or another gang of one that did not ask: it is left alone while a pod runs."""
    options = gang.request.spec.options
    single = sum(piece.count for piece in gang.grant.slices) == 1 if gang.grant else False
    spared = options.recovery_timeout_ms is None and (single or options.workload_type == "service")
    return spared and not _never_times_out(gang)


def capped_ms(asked_ms: int, usual_ms: int, readiness: Readiness) -> int:
    """What a gang gets of a timeout that it set for itself."""
    return min(asked_ms, max(readiness.max_timeout_ms, usual_ms))


def overdue_at_ms(gang: Gang, policies: Policies) -> int | None:
    """It counts from the gang's place by age, which a preemption does not cost it."""
    queue = policies.get(ClusterQueue, gang.cluster_queue)
    if queue is None or queue.max_wait_ms is None:
        return None
    return gang.queue_key.queued_ms + queue.max_wait_ms


def min_runtime_until_ms(gang: Gang, policies: Policies) -> int | None:
    queue = policies.get(ClusterQueue, gang.cluster_queue)
    if queue is None or not queue.min_runtime_ms or gang.awaits_checks:
        return None
    return max(gang.admitted_ms, gang.started_ms or 0) + queue.min_runtime_ms


def backoff_ms(gang: Gang, readiness: Readiness) -> int:
    """The wait after this attempt fails: doubling, capped from the second, with Kueue's jitter."""
    if readiness.backoff_limit is not None and gang.failures >= readiness.backoff_limit:
        return 0  # It is deactivated instead.
    wait_ms = readiness.backoff_base_ms << min(gang.failures, _MAX_DOUBLINGS)
    if gang.failures and readiness.backoff_max_ms:
        wait_ms = min(wait_ms, readiness.backoff_max_ms)
    digest = blake2b(f"{gang.uid}/{gang.attempt}".encode(), digest_size=2).digest()
    return wait_ms + wait_ms * int.from_bytes(digest) // (10_000 << 16)


def stated_limit_ms(gang: Gang) -> int | None:
    """The longest that one more attempt can run, going by the workload itself."""
    return limit_of(gang.request.spec.options, gang.ran_ms)


def limit_of(options: Options, ran_ms: int) -> int | None:
    limits = [options.active_deadline_ms] if options.active_deadline_ms else []
    if options.max_execution_ms:
        limits.append(max(0, options.max_execution_ms - ran_ms))
    return min(limits, default=None)


def time_limit_ms(gang: Gang, policies: Policies) -> int | None:
    if (limit_ms := stated_limit_ms(gang)) is not None:
        return limit_ms
    queue = policies.get(ClusterQueue, gang.cluster_queue)
    return queue.default_time_limit_ms if queue else None


def planned_end_ms(gang: Gang, policies: Policies) -> float:
    """When what it holds should be free. That may be in the past, or never."""
    if gang.phase not in LIVE:
        return 0 if gang.going else inf
    limit_ms = time_limit_ms(gang, policies)
    return inf if limit_ms is None else max(gang.admitted_ms, gang.started_ms or 0) + limit_ms
