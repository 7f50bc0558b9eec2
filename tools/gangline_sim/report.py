"""What a played scenario comes to: a timeline, and one row for each gang."""

from dataclasses import dataclass

from gangline_kube.cluster import Object
from gangline_ledger.wording import describe, describe_reason
from gangline_schemas import facts as f
from gangline_sim.player import Played


@dataclass(slots=True)
class _Life:
    name: str
    cluster_queue: str | None
    queued_ms: int
    admitted_ms: int | None = None
    attempts: int = 0
    evictions: int = 0
    outcome: str | None = None


def timeline(played: Played) -> list[Object]:
    """Every fact but those of the policy with which the scenario began, if it is all honoured."""
    return [
        {
            "seconds": at_ms / 1000,
            "subject": _subject(fact),
            "type": fact.type,
            "message": describe(fact),
        }
        for at_ms, fact in played.facts
        if at_ms or not isinstance(fact, f.PolicyChanged) or (fact.new and fact.new.ignored)
    ]


def _subject(fact: f.Fact) -> str:
    if isinstance(fact, f.GangFact):
        return str(fact.ref)
    return fact.topic if isinstance(fact, f.RecordsSetAside) else f"{fact.kind}/{fact.name}"


def gangs(played: Played) -> list[Object]:
    """`waitSeconds` is until the first admission, and None for a gang that had none."""
    rows = []
    for uid, life in _lives(played).items():
        gang = played.ledger.gangs.get(uid)
        wait_ms = None if life.admitted_ms is None else life.admitted_ms - life.queued_ms
        rows.append(
            {
                "gang": life.name,
                "clusterQueue": life.cluster_queue,
                "state": gang.state if gang else life.outcome,
                "waitSeconds": None if wait_ms is None else wait_ms / 1000,
                "attempts": life.attempts,
                "evictions": life.evictions,
                "reason": describe_reason(gang.reason) if gang and gang.reason else None,
            }
        )
    return rows


def summary(played: Played, rows: list[Object]) -> Object:
    waits_s = [row["waitSeconds"] for row in rows if row["waitSeconds"] is not None]
    return {
        "ending": played.ending,
        "seconds": played.ended_ms / 1000,
        "gangs": len(rows),
        "admitted": len(waits_s),
        "evictions": sum(row["evictions"] for row in rows),
        "meanWaitSeconds": round(sum(waits_s) / len(waits_s), 3) if waits_s else None,
        "maxWaitSeconds": max(waits_s, default=None),
    }


def _lives(played: Played) -> dict[str, _Life]:
    lives: dict[str, _Life] = {}
    for at_ms, fact in played.facts:
        match fact:
            case f.GangQueued():
                lives.setdefault(fact.gang, _Life(str(fact.ref), fact.request.cluster_queue, at_ms))
            case f.GangChanged():
                lives[fact.gang].cluster_queue = fact.request.cluster_queue
            case f.GangAdmitted() | f.GangAdopted():
                life = lives[fact.gang]
                life.admitted_ms = life.admitted_ms if life.attempts else at_ms
                life.attempts += 1
            case f.GangStopped():
                lives[fact.gang].evictions += 1
            case f.GangEnded():
                lives[fact.gang].outcome = fact.outcome
    return lives
