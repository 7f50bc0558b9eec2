"""`nodes` and `pool describe`."""

from collections.abc import Sequence

from gangline_api import answers as a
from gangline_cli.showing.screen import Cell, Screen, state
from gangline_ledger.short_forms import amount, amounts, short, span
from gangline_ledger.wording import counted, timestamp
from gangline_schemas.gangs import Ref
from gangline_schemas.quantities import DEVICE_CLASS_PREFIX

_NAMED_HOLDERS = 4


def draw_nodes(screen: Screen, answer: a.Nodes) -> None:
    nodes = answer.nodes
    screen.heading("Nodes", len(nodes.items), nodes.total)
    if not nodes.total:
        screen.line("The log has no nodes.")
        return
    screen.table(
        ["NODE", "STATE", "PRODUCT", "RESOURCE", "ALLOCATABLE", "REQUESTED", "FREE", "HELD BY"],
        (row for node in nodes.items for row in _node_rows(node)),
    )
    if cards := [(node, card) for node in nodes.items for card in node.cards]:
        screen.heading("Shared cards")
        screen.table(
            ["NODE", "CARD", "SLOTS", "MEMORY (MiB)", "CORES", ""], (_card(*each) for each in cards)
        )
    if answer.attached:
        screen.heading("Devices that several nodes reach")
        screen.table(
            ["POOL", "RESOURCE", "ALLOCATABLE", "REQUESTED", "FREE", "HELD BY"],
            map(_attached, answer.attached),
        )
    screen.gap()
    for node in nodes.items:
        if node.problem:
            screen.line(f"! {node.name}: {node.problem}", style="yellow")
    for name in answer.devices:
        screen.line(_totals(answer, name))
    by_node: dict[str, list[a.Room]] = {}
    for room in answer.largest:
        by_node.setdefault(room.node, []).append(room)
    rooms = "; or ".join(map(_room, by_node.values()))
    lacking = "a GPU" if answer.devices else "cpu"
    screen.line(f"Largest pod that still fits: {rooms or f'none that asks for {lacking}'}.")


def _totals(answer: a.Nodes, name: str) -> str:
    total, used = answer.installed[name], answer.in_use[name]
    offered = answer.offered.get(name, 0)
    parts = [
        f"{offered} of {total} {name.removeprefix(DEVICE_CLASS_PREFIX)} free",
        f"{used} in use",
    ]
    if (idle := total - used - offered) > 0:
        parts.append(f"{idle} idle but not on offer")
    closed = total - answer.allocatable.get(name, 0)
    return ", ".join(parts) + (f"; {closed} on cordoned or unready nodes." if closed else ".")


def _room(rooms: Sequence[a.Room]) -> str:
    flavors = ", ".join(dict.fromkeys(room.flavor for room in rooms if room.flavor))
    return f"{amounts(rooms[0].free)} on {rooms[0].node}" + (f" ({flavors})" if flavors else "")


def _node_rows(node: a.NodeRow) -> list[list[Cell]]:
    unready = node.withheld if node.state == "Ready" else state(node.state)
    named = [*filter(None, [node.held_by]), *node.occupants]
    lead: list[Cell] = [node.name, unready, node.product]
    rows: list[list[Cell]] = []
    for name in [name for name in node.allocatable if "/" in name] or ["cpu"]:
        columns = node.allocatable, node.requested, node.free
        sizes = (amount(name, of.get(name, 0)) for of in columns)
        holders = _holders(node.holders.items, name, () if rows else named)
        rows.append([*lead, short(name), *sizes, holders])
        lead = [""] * len(lead)
    return rows


def _attached(row: a.AttachedRow) -> list[Cell]:
    holders = _holders(row.holders.items, row.resource, ())
    return [row.pool, short(row.resource), row.allocatable, row.requested, row.free, holders]


def _holders(holders: Sequence[a.Holding], resource: str, occupants: Sequence[Ref]) -> str:
    """An occupant is named even if it has none of the resource, since it blocks the machine."""
    held = {
        holder.name: f"{holder.name} ({amount(resource, count)})"
        for holder in holders
        if (count := holder.resources.get(resource))
    }
    return _first_few([*held.values(), *(name for name in map(str, occupants) if name not in held)])


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED_HOLDERS]) + (" and more" if len(names) > _NAMED_HOLDERS else "")


def _card(node: a.NodeRow, card: a.CardRow) -> list[Cell]:
    slots, cores = f"{card.used_slots}/{card.slots}", f"{card.used_cores}/{card.cores}"
    memory = f"{card.used_memory_mib}/{card.memory_mib}"
    return [node.name, card.id, slots, memory, cores, "" if card.healthy else "unhealthy"]


def draw_pool(screen: Screen, pool: a.Pool) -> None:
    screen.heading(f"MachinePool {pool.name}")
    if pool.problem:
        screen.line(f"! Its latest version was refused: {pool.problem}", style="yellow")
    screen.table(
        ["TYPE", "PARTITION", "USED"],
        ([part.machine_type, part.name, f"{part.used}/{part.size}"] for part in pool.partitions),
    )
    screen.heading("Machines", len(pool.machines), pool.totals["machines"])
    screen.table(
        ["NODE", "TYPE", "STATE", "PARTITION", "SCORE", "FOR", "USER", "GANG", "OCCUPIED BY"],
        (_machine(machine, pool.at_ms) for machine in pool.machines),
        empty="No node has the labels of its flavors.",
    )
    screen.heading("Requests", len(pool.requests), pool.totals["requests"])
    screen.table(
        ["GANG", "TYPE", "SIZE", "WAITED", "USER", "SCORES", "WAITS FOR"],
        (_request(request, pool.at_ms) for request in pool.requests),
        empty="Nothing waits.",
    )
    failures = pool.recent_launch_failures
    screen.heading("Recent launch failures", len(failures), pool.totals["recent_launch_failures"])
    screen.table(
        ["TIME", "GANG", "ATTEMPT", "TYPE", "WHY"],
        ([timestamp(f.at_ms), str(f.gang), f.attempt, f.machine_type, f.message] for f in failures),
        empty="None in the last day.",
    )


def _machine(machine: a.MachineRow, now_ms: int) -> list[Cell]:
    return [
        *(machine.node, machine.machine_type, state(machine.state)),
        *(machine.partition, machine.score),
        None if machine.since_ms is None else span(now_ms - machine.since_ms),
        machine.user,
        str(machine.gang) if machine.gang else None,
        _first_few([*map(str, machine.occupants)]) or None,
    ]


def _request(request: a.PoolRequest, now_ms: int) -> list[Cell]:
    gang = request.gang
    scores = ", ".join(f"{name} {score}" for name, score in request.scores.items())
    return [
        *(str(gang.ref), request.machine_type, counted(gang.pods, "pod")),
        *(span(now_ms - gang.since_ms), request.user, scores or "none open", gang.message),
    ]
