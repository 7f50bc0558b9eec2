"""A pod group's pod sets are named by hashes, so they are told by what their pods ask for."""

from gangline_ledger.short_forms import amounts
from gangline_ledger.wording import counted
from gangline_schemas import facts as f
from gangline_schemas.gangs import Ref
from gangline_schemas.reasons import Reason, Shortfall


def readable(reason: Reason, ref: Ref, request: f.Request) -> Reason:
    return reason.evolve(shortfalls=_renamed(reason.shortfalls, ref, request))


def readable_fact(fact: f.AnyGangFact, request: f.Request) -> f.AnyGangFact:
    match fact:
        case f.GangDeferred():
            return fact.evolve(reason=readable(fact.reason, fact.ref, request))
        case f.GangAdmitted():
            return fact.evolve(skipped=_renamed(fact.skipped, fact.ref, request))
    return fact


def _renamed(
    shortfalls: tuple[Shortfall, ...], ref: Ref, request: f.Request
) -> tuple[Shortfall, ...]:
    if ref.kind != "PodGroup":
        return shortfalls
    names = {
        each.name: f"of {counted(each.count, 'pod')} with {amounts(demand.real) or 'no requests'}"
        for each, demand in zip(request.spec.pod_sets, request.demands, strict=False)
    }
    return tuple(
        short.evolve(pod_set=names.get(short.pod_set, short.pod_set)) for short in shortfalls
    )
