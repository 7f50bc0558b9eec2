"""What has happened to a queue, or to another policy object."""

from contextlib import aclosing

from gangline_api import answers as a
from gangline_api.naming import is_kind, no_such
from gangline_api.queries.source import Source
from gangline_api.questions import AskHistory
from gangline_ledger.ledger import Ledger
from gangline_ledger.wording import describe
from gangline_log import snapshots
from gangline_log.journal import Cursor
from gangline_schemas import facts as f
from gangline_schemas.gangs import Ref
from gangline_schemas.policy import Boost, Budget

_KINDS = (
    *("ClusterQueue", "LocalQueue", "Cohort", "ResourceFlavor", "MachinePool"),
    *("WorkloadPriorityClass", "Budget", "QuotaBoost", "Configuration"),
)
_SHORT = {"cq": "ClusterQueue", "lq": "LocalQueue", "queue": "LocalQueue"}


def policy_in(ask: AskHistory) -> Ref | None:
    """The object of `KIND/NAME`, or of `NAMESPACE/localqueue/NAME`."""
    match ask.gang.split("/"):
        case [*scope, word, name] if len(scope) < 2:
            kind = _SHORT.get(word.lower()) or next((k for k in _KINDS if is_kind(word, k)), None)
            if kind == "LocalQueue":
                namespace = scope[0] if scope else ask.namespace or ask.home or "default"
                return Ref(kind=kind, namespace=namespace, name=name)
            return Ref(kind=kind, namespace="", name=name) if kind and not scope else None
    return None


async def policy_history(source: Source, ask: AskHistory, ref: Ref) -> a.History:
    """A ClusterQueue's history includes that of its boosts and budgets."""
    key = ref.kind, f"{ref.namespace}/{ref.name}".lstrip("/")
    until_ms, base = source.time_ms(ask.at), await snapshots.earliest(source.log)
    policies = Ledger.load(base).policies
    known: set[tuple[str, str]] = {(policy.kind, policy.name) for policy in policies}
    complete, events = key not in known, []
    # The budgets and boosts that have named it.
    related: set[tuple[str, str]] = {(p.kind, p.name) for p in policies if _names_queue(p, ref)}
    async with aclosing(Cursor(source.log, base.fence).steps()) as steps:
        async for step in steps:
            if until_ms is not None and step.time_ms > until_ms:
                break
            for fact in step.facts:
                if isinstance(fact, f.GangFact | f.RecordsSetAside):
                    continue
                known.add(about := (fact.kind, fact.name))
                if isinstance(fact, f.PolicyChanged) and _names_queue(fact.new, ref):
                    related.add(about)
                if about == key or about in related:
                    told = {"type": fact.type, "message": describe(fact)}
                    events.append(a.Event(at_ms=step.time_ms, attempt=0, **told))
    if key not in known:
        raise no_such(*key, (name for kind, name in known if kind == ref.kind))
    return a.History(
        uid="/".join(key), ref=ref, complete=complete, events=a.latest(events, ask.limit)
    )


def _names_queue(policy: object, ref: Ref) -> bool:
    named = isinstance(policy, Budget | Boost) and policy.cluster_queue == ref.name
    return named and ref.kind == "ClusterQueue"
