"""What is worth an Event, and the Event itself. Pure."""

from hashlib import blake2s
from typing import NamedTuple

from gangline_kube.cluster import Object
from gangline_ledger import wording
from gangline_ledger.gang import STARTED, Gang, Phase
from gangline_schemas import facts as f
from gangline_schemas.reasons import Reason

PENDING = "Pending"
_MAX_MESSAGE = 1024
_MAX_NAME_PREFIX = 200


class Notice(NamedTuple):
    """The content of one Event."""

    reason: str
    message: str
    # Tells it from the object's other Events of this reason, and is the same on every retry.
    occasion: str
    warning: bool = True


def notice_of(fact: f.AnyGangFact, gang: Gang) -> Notice | None:
    match fact:
        case f.GangDeferred():
            return _pending(gang, fact.reason)
        case f.GangAdmitted() if fact.checks:
            return Notice("QuotaReserved", _told(fact), f"{gang.uid} {fact.attempt}", False)
        case f.CheckAnswered(answer=answer):
            occasion = f"{gang.uid} {fact.attempt} {answer.check} {answer.state}"
            refused = answer.state in ("Retry", "Rejected")
            return Notice("UpdatedAdmissionCheck", _told(fact), occasion, refused)
        case f.GangStarted():
            return _started(gang)
        case f.GangStopped():
            return Notice("Stopped", _told(fact), str(fact.attempt), warning=False)
        case f.TimeoutExtended() | f.CleanupOrdered():
            return Notice(fact.type, _told(fact), f"{fact.attempt} {gang.extended_ms}", False)
        case f.GangReshaped() if fact.added:
            return Notice("Grew", _told(fact), str(fact.billing.at_ms), warning=False)
        case f.ShrinkOrdered():
            return Notice("Shrunk", _told(fact), str(gang.shrinks), warning=False)
        case f.PodsStuck():
            return Notice("PodsStuck", _told(fact), str(fact.attempt))
        case f.GangDeactivated():
            timed_out = fact.why == "MaximumExecutionTimeExceeded"
            reason = fact.why if timed_out else "Deactivated"
            return Notice(reason, _told(fact), str(gang.deactivations), fact.why != "User")
        case f.GangRequeued() if fact.after != "Backoff":
            retry = f"retry {gang.retries} of {gang.request.spec.options.max_retries}"
            return Notice(fact.after, f"{_told(fact)}, {retry}", str(gang.queued_ms))
    return None


def standing_notice(gang: Gang) -> Notice | None:
    """The last Event that a gang in this state must have had."""
    if gang.phase in STARTED:
        return _started(gang)
    return _pending(gang, gang.reason) if gang.phase is Phase.WAITING and gang.reason else None


def policy_notice(problem: str | None, ignored: tuple[str, ...]) -> Notice | None:
    if problem:
        return Notice("Refused", problem, problem)
    return Notice("FieldsIgnored", _ignored(ignored), str(ignored)) if ignored else None


def event(notice: Notice, about: Object, at_ms: int) -> Object:
    """`about` is an object reference."""
    occasion = "\n".join((about.get("uid", ""), notice.reason, notice.occasion))
    digest = blake2s(occasion.encode(), digest_size=8).hexdigest()
    name = f"{about['name'][:_MAX_NAME_PREFIX].rstrip('.-')}.{digest}"
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": about.get("namespace") or "default", "name": name},
        "involvedObject": about,
        "type": "Warning" if notice.warning else "Normal",
        "reason": notice.reason,
        "message": notice.message[:_MAX_MESSAGE],
        "source": {"component": "gangline"},
        "count": 1,
        **dict.fromkeys(("firstTimestamp", "lastTimestamp"), wording.timestamp(at_ms)),
    }


def _pending(gang: Gang, reason: Reason) -> Notice:
    occasion = f"{gang.uid} {gang.attempt} {reason.type} {reason.detail}"
    if gang.growth:
        message = f"Its extra pods wait: {wording.describe_reason(reason)}"
        return Notice(PENDING, message, f"{occasion} {gang.growths} {gang.shrinks}")
    return Notice(PENDING, _with_ignored(wording.describe_reason(reason), gang), occasion)


def _started(gang: Gang) -> Notice:
    message = f"Admitted by clusterQueue {gang.cluster_queue}"
    if gang.grant:
        message += f": {wording.describe_slices(gang.grant.slices)}"
    ignored = bool(gang.request.spec.ignored)
    return Notice("Started", _with_ignored(message, gang), f"{gang.uid} {gang.attempt}", ignored)


def _with_ignored(message: str, gang: Gang) -> str:
    ignored = gang.request.spec.ignored
    return f"{message}. {_ignored(ignored)}" if ignored else message


def _ignored(fields: tuple[str, ...]) -> str:
    return f"Gangline ignores {', '.join(fields)}"


def _told(fact: f.AnyGangFact) -> str:
    text = wording.describe(fact)
    return text[0].upper() + text[1:]
