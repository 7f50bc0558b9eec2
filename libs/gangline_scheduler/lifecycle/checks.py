"""Admission checks: noting each answer, and what a Retry, a Rejected or a silence means.

The last step, from Reserved to Admitted, may need nodes, and so is in `cycle/checked.py`.
"""

from gangline_ledger.charges import flavors_of
from gangline_ledger.checks import checks_on
from gangline_ledger.deadlines import backoff_ms, check_deadline
from gangline_ledger.gang import Phase
from gangline_ledger.wording import describe_answer
from gangline_scheduler.lifecycle import release
from gangline_scheduler.lifecycle.context import GangContext
from gangline_scheduler.lifecycle.timeouts import deactivate
from gangline_scheduler.queues.eligibility import local_queue
from gangline_scheduler.queues.growth import outgrows_its_checks
from gangline_schemas import facts as f
from gangline_schemas.inputs import Timer
from gangline_schemas.policy import ClusterQueue
from gangline_schemas.reasons import Stop


def follow_checks(ctx: GangContext) -> f.Fact | None:
    """One rule, so that a gang with no checks pays for one look at its queue."""
    queue = ctx.state.policies.get(ClusterQueue, ctx.gang.cluster_queue)
    if not (ctx.gang.checks or (queue and queue.checks)):
        return None
    return _listed(ctx, queue) or _answered(ctx) or _refused(ctx)


def _listed(ctx: GangContext, queue: ClusterQueue | None) -> f.Fact | None:
    """An edit of the queue adds or removes checks. That stops no gang that has passed."""
    gang = ctx.gang
    if queue is None or gang.grant is None:
        return None
    names = checks_on(queue, flavors_of(gang.grant.slices))
    if set(names) == {each.answer.check for each in gang.checks}:
        return None
    return f.ChecksChanged(**ctx.about, checks=names)


def _answered(ctx: GangContext) -> f.Fact | None:
    known = {each.answer.check: each.answer for each in ctx.gang.checks}
    for answer in ctx.state.cache.answers(ctx.gang):
        if known.get(answer.check, answer) != answer:
            return f.CheckAnswered(**ctx.about, answer=answer)
    return None


def _refused(ctx: GangContext) -> f.Fact | None:
    gang, answers = ctx.gang, [each.answer for each in ctx.gang.checks]
    if gang.inactive or ctx.settings.observe:
        return None
    if any(answer.state == "Rejected" for answer in answers):
        return deactivate(ctx, "AdmissionCheck")
    if retries := [answer for answer in answers if answer.state == "Retry"]:
        wait_ms = max(answer.requeue_after_ms or 0 for answer in retries)
        detail = "; ".join(map(describe_answer, retries))
        return ctx.stop(Stop.ADMISSION_CHECK, detail, wait_ms or None)
    return None


def outgrown(ctx: GangContext) -> f.Fact | None:
    """An elastic gang that has no pod loses nothing by asking its checks about its new size."""
    if outgrows_its_checks(ctx.gang) and not any(piece.count for piece in ctx.gang.slices):
        return ctx.stop(Stop.SPEC_CHANGED, "its admission checks passed for fewer pods")
    return None


def started_already(ctx: GangContext) -> f.Fact | None:
    """Its checks passed in a log that was lost or rolled back. It runs, and so is adopted."""
    stamp = ctx.status.stamp
    return release.released(ctx) if stamp and stamp.order == (ctx.gang.attempt, False) else None


def queue_holds(ctx: GangContext) -> f.Fact | None:
    """A queue that admits nothing takes back the quota of the gangs that have yet to start."""
    gang, policies = ctx.gang, ctx.state.policies
    queue = policies.get(ClusterQueue, gang.cluster_queue)
    if queue is None or queue.stop_policy != "None":
        return ctx.stop(Stop.CLUSTER_QUEUE_STOPPED)
    local = local_queue(gang.ref.namespace, gang.request.spec, policies)
    if local is None or local.stop_policy != "None":
        return ctx.stop(Stop.LOCAL_QUEUE_STOPPED)
    return None


def timed_out(ctx: GangContext) -> f.Fact | None:
    """It counts as a failed attempt, so the gang backs off and tries its other flavors first."""
    gang = ctx.gang
    if not ctx.due(Timer.CHECK) or not (deadline := check_deadline(gang, ctx.state.policies)):
        return None
    detail = describe_answer(deadline.answer)
    order = ctx.stop(Stop.CHECK_TIMEOUT, detail, backoff_ms(gang, ctx.settings.readiness))
    if isinstance(order, f.StopOrdered):
        return order.evolve(cause=order.cause.evolve(timeout_ms=deadline.allowed_ms))
    return order


def all_ready(ctx: GangContext) -> bool:
    gang = ctx.gang
    return gang.phase is Phase.RESERVED and all(c.answer.state == "Ready" for c in gang.checks)
