"""Why a name finds nothing: it is mistyped, or what it names was made after the moment asked."""

from typing import Any

from gangline_api.naming import no_such
from gangline_api.queries.source import Source
from gangline_api.queries.state_at import StateAt
from gangline_api.questions import Dated, NotFound
from gangline_ledger.wording import timestamp
from gangline_schemas.policy import ClusterQueue, LocalQueue, Namespace, Pool

_KINDS = {ClusterQueue: "ClusterQueue", Pool: "MachinePool"}


async def absent(
    source: Source, ask: Dated[Any], state_at: StateAt, kind: type[ClusterQueue | Pool], name: str
) -> NotFound:
    if ask.at and (await source.state_at()).policies.get(kind, name):
        return NotFound(
            f"{_KINDS[kind]} {name} did not exist at {timestamp(state_at.now_ms)};"
            " name a later time"
        )
    return no_such(_KINDS[kind], name, (each.name for each in state_at.policies.all(kind)))


def unknown_namespace(state_at: StateAt, name: str | None) -> str | None:
    """It is no error, as it is none for kubectl."""
    if name is None:
        return None
    known = {each.name for each in state_at.policies.all(Namespace)}
    known |= {each.name.partition("/")[0] for each in state_at.policies.all(LocalQueue)}
    known |= {gang.ref.namespace for gang in state_at.gangs.values()}
    return None if name in known else str(no_such("namespace", name, known))
