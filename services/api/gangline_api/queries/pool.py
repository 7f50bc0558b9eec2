"""One MachinePool: its machines, who waits for them, and the starts that got none."""

from collections.abc import Iterator

from gangline_api import answers as a
from gangline_api.naming import natural
from gangline_api.queries.filters import absent
from gangline_api.queries.gang_history import GangHistory
from gangline_api.queries.nodes import is_of, node_state, occupants
from gangline_api.queries.source import Source
from gangline_api.queries.state_at import StateAt
from gangline_api.questions import AskPool, BadQuestion
from gangline_ledger.gang import LIVE
from gangline_ledger.wording import describe_cause
from gangline_schemas.policy import MachineType, Pool
from gangline_schemas.reasons import Stop

_RECENT_MS = 86_400_000
_LAUNCH_FAILURES = (Stop.READY_TIMEOUT, Stop.UNSCHEDULED_TIMEOUT, Stop.FAILED_TO_START)


async def pool(source: Source, ask: AskPool) -> a.Pool:
    state_at = await source.state_at(ask.at)
    problem = state_at.policies.refused.get(("MachinePool", ask.name))
    if (found := state_at.policies.get(Pool, ask.name)) is None:
        if problem:
            raise BadQuestion(f"MachinePool {ask.name} was refused: {problem}")
        raise await absent(source, ask, state_at, Pool, ask.name)
    kinds, reports = found.machine_types, state_at.reports
    machines = [row for kind in kinds for row in _machines(state_at, kind)]
    wanting = [
        (g, k) for g in state_at.waiting for k in kinds if k.flavor in reports.flavors_open_to(g)
    ]
    listed = wanting[: ask.limit]
    past = await source.gang_history(state_at.now_ms - _RECENT_MS)
    failures = [each for kind in kinds for each in _failures(past, kind, state_at.now_ms)]
    failures.sort(key=lambda failure: -failure.at_ms)
    return a.Pool(
        at_ms=state_at.now_ms,
        name=found.name,
        problem=problem,
        partitions=tuple(a.PartitionRow(**each._asdict()) for each in reports.partitions(found)),
        machines=tuple(machines[: ask.limit]),
        requests=tuple(
            a.PoolRequest(
                gang=row,
                machine_type=kind.name,
                user=gang.request.spec.user,
                scores=reports.pool_priorities(gang, kind.flavor),
            )
            for (gang, kind), row in zip(listed, state_at.rows([g for g, _ in listed]), strict=True)
        ),
        recent_launch_failures=tuple(failures[: ask.limit]),
        totals={
            "machines": len(machines),
            "requests": len(wanting),
            "recent_launch_failures": len(failures),
        },
    )


def _machines(state_at: StateAt, kind: MachineType) -> Iterator[a.MachineRow]:
    """A machine that is held is listed even when its node has gone."""
    held = {
        node: (gang, machine)
        for gang in state_at.gangs.values()
        for node, machine in state_at.reports.machines(gang.slices, kind.flavor).items()
    }
    reports = state_at.reports.nodes()
    nodes = {each.node.name: each for each in reports if is_of(state_at, kind.flavor, each.node)}
    for name in sorted(nodes.keys() | held.keys(), key=natural):
        usable = name in nodes and node_state(nodes[name].node) == "Ready"
        others = occupants(state_at, nodes[name]) if name in nodes else ()
        row = a.MachineRow(
            node=name,
            machine_type=kind.name,
            state="Unavailable" if not usable else "Occupied" if others else "Idle",
            occupants=others,
        )
        if name in held:
            gang, machine = held[name]
            holding = "Allocated" if gang.phase in LIVE else "Draining"
            row = row.model_copy(
                update={
                    "state": holding if usable else row.state,
                    "partition": machine.partition,
                    "gang": gang.ref,
                    "since_ms": gang.admitted_ms,
                    "user": gang.request.spec.user,
                    "score": machine.priority,
                }
            )
        yield row


def _failures(past: GangHistory, kind: MachineType, now_ms: int) -> Iterator[a.LaunchFailure]:
    for life in past.lives.values():
        for stop in life.stops:
            failed = stop.cause.type in _LAUNCH_FAILURES and not stop.scheduled
            if failed and kind.flavor in stop.flavors and 0 <= now_ms - stop.at_ms < _RECENT_MS:
                yield a.LaunchFailure(
                    at_ms=stop.at_ms,
                    gang=life.ref,
                    attempt=stop.attempt,
                    machine_type=kind.name,
                    message=describe_cause(stop.cause),
                )
