"""What each node has, and who holds it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gangline_api import answers as a
from gangline_api.queries.source import Source
from gangline_api.queries.state_at import StateAt
from gangline_api.questions import AskNodes
from gangline_ledger.gang import Gang
from gangline_scheduler import NodeReport
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import Ref
from gangline_schemas.inputs import NodeSeen
from gangline_schemas.keys import GPU_PRODUCT_LABELS
from gangline_schemas.policy import Flavor, Pool
from gangline_schemas.quantities import is_device

_HOLDERS = 16
# Node Feature Discovery and the GPU operator set these whether or not a device plugin runs.
_GPU_PRESENT_LABELS = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present")


async def nodes(source: Source, ask: AskNodes) -> a.Nodes:
    state_at = await source.state_at(ask.at)
    reports = state_at.reports.nodes()
    usable = [report for report in reports if node_state(report.node) == "Ready"]
    # A list that is cut short keeps the nodes with problems, then those with devices.
    listed = sorted(reports, key=lambda r: (not _problem(r.node), not devices(r.node.allocatable)))
    listed = sorted(listed[ask.offset :][: ask.limit], key=lambda report: report.node.name)
    rooms = _rooms(state_at, usable)
    allocatable = _sum([report.node.allocatable for report in usable])
    resources = devices(allocatable) or ["cpu"]
    return a.Nodes(
        at_ms=state_at.now_ms,
        nodes=a.Some(items=tuple(_row(state_at, each) for each in listed), total=len(reports)),
        allocatable=allocatable,
        free=_sum([report.free for report in usable]),
        largest=tuple(_largest(rooms, resources)),
        nodes_by_free={
            name: Counter(room[name] for _, room in rooms if room.get(name)) for name in resources
        },
        pools=tuple(pool.name for pool in state_at.policies.all(Pool)),
        attached=tuple(_attached(state_at)),
    )


def devices(amounts: Amounts) -> list[str]:
    return [name for name, amount in amounts.items() if is_device(name) and amount]


def _sum(each: Sequence[Amounts]) -> Amounts:
    total: Counter[str] = Counter()
    for amounts in each:
        total.update(amounts)
    return dict(sorted(total.items()))


def node_state(node: NodeSeen) -> a.NodeState:
    return "NotReady" if not node.ready else "Cordoned" if node.cordoned else "Ready"


def _product(node: NodeSeen) -> str | None:
    labelled = (node.labels.get(label) for label in GPU_PRODUCT_LABELS)
    return next(filter(None, [*labelled, *(card.product for card in node.cards or ())]), None)


def _problem(node: NodeSeen) -> str | None:
    has_gpu = _product(node) or any(node.labels.get(key) == "true" for key in _GPU_PRESENT_LABELS)
    if node.problem or not has_gpu or devices(node.allocatable):
        return node.problem
    if any(map(is_device, node.allocatable)):
        return "it advertises 0 GPUs: its device plugin has stopped, or finds them all unhealthy"
    return "it is labelled as a GPU node and advertises none: is the device plugin running there?"


def _holdings(state_at: StateAt, held: Mapping[str, Amounts]) -> a.Some[a.Holding]:
    holders = [
        a.Holding(name=str(gang.ref), uid=key, resources=amounts)
        if (gang := state_at.gangs.get(key))
        else a.Holding(name=key, resources=amounts)
        for key, amounts in held.items()
    ]
    holders.sort(key=lambda each: (not devices(each.resources), not each.uid, each.name))
    return a.some(holders, _HOLDERS)


def _attached(state_at: StateAt) -> Iterator[a.AttachedRow]:
    for pool, found in state_at.reports.attached_devices():
        held = {holder: {found.resource: count} for holder, count in found.holders.items()}
        yield a.AttachedRow(
            pool=pool,
            resource=found.resource,
            allocatable=found.size,
            requested=found.requested,
            free=found.free,
            holders=_holdings(state_at, held),
        )


def _row(state_at: StateAt, report: NodeReport) -> a.NodeRow:
    node, held = report.node, state_at.reports.machine_held
    machine = next(filter(None, (held(key, node.name) for key in report.holders)), None)
    kinds = ((p.name, k.flavor) for p in state_at.policies.all(Pool) for k in p.machine_types)
    pool = next((name for name, flavor in kinds if is_of(state_at, flavor, node)), None)
    others, state = occupants(state_at, report) if pool else (), node_state(node)
    return a.NodeRow(
        name=node.name,
        state="Occupied" if state == "Ready" and others and not machine else state,
        product=_product(node),
        pool=pool,
        partition=machine.partition if machine else None,
        allocatable=node.allocatable,
        requested=report.requested,
        free=report.free,
        holders=_holdings(state_at, report.holders),
        occupants=others,
        cards=tuple(
            a.CardRow(
                id=use.card.id,
                healthy=use.card.healthy,
                slots=use.card.slots,
                used_slots=use.slots,
                memory_mib=use.card.memory_mib,
                used_memory_mib=use.memory_mib,
                cores=use.card.cores,
                used_cores=use.cores,
            )
            for use in report.cards
        ),
        problem=_problem(node),
    )


def occupants(state_at: StateAt, report: NodeReport) -> tuple[Ref, ...]:
    """The gangs on a pool's machine that the pool has neither given nor promised it to."""
    reports, name = state_at.reports, report.node.name

    def is_entitled(gang: Gang) -> bool:
        promised = gang.reservation.slices if gang.reservation else ()
        return name in reports.machines(promised) or bool(reports.machine_held(gang.uid, name))

    gangs = filter(None, map(state_at.gangs.get, report.holders))
    return tuple(sorted((gang.ref for gang in gangs if not is_entitled(gang)), key=str))


def is_of(state_at: StateAt, flavor: str, node: NodeSeen) -> bool:
    policy = state_at.policies.get(Flavor, flavor)
    return policy is not None and policy.node_labels.items() <= node.labels.items()


def _rooms(state_at: StateAt, usable: Sequence[NodeReport]) -> list[tuple[str, Amounts]]:
    """What each node could give one more pod."""
    held = state_at.reports.machine_held
    return [
        (report.node.name, report.for_one_pod())
        for report in usable
        if report.free.get("pods", 1)
        and not any(held(holder, report.node.name) for holder in report.holders)
    ]


def _largest(rooms: list[tuple[str, Amounts]], resources: list[str]) -> Iterator[a.Room]:
    for resource in resources:
        fitting = (room for room in rooms if room[1].get(resource))
        best = max(fitting, key=lambda r: (r[1][resource], r[1].get("cpu", 0)), default=None)
        if best:
            node, room = best
            free = {name: room[name] for name in (*devices(room), "cpu", "memory") if name in room}
            yield a.Room(resource=resource, node=node, free=free)
