"""What each node has, and who holds it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gangline_api import answers as a
from gangline_api.naming import natural, no_such
from gangline_api.queries.filters import absent
from gangline_api.queries.offers import Offer, flavors_with_quota, largest, offer_of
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
    reports = sorted(state_at.reports.nodes(), key=lambda report: natural(report.node.name))
    if ask.pool:
        if state_at.policies.get(Pool, ask.pool) is None:
            raise await absent(source, ask, state_at, Pool, ask.pool)
        reports = [report for report in reports if _pool_of(state_at, report.node) == ask.pool]
    there = _sum([report.node.allocatable for report in reports])
    if ask.resource:
        if not there.get(ask.resource):
            known = (name for name, amount in there.items() if amount)
            raise no_such("resource", ask.resource, known, " on these nodes")
        reports = [report for report in reports if report.node.allocatable.get(ask.resource)]
    usable = [report for report in reports if node_state(report.node) == "Ready"]
    all_flavors = list(state_at.policies.all(Flavor))
    offers = {report.node.name: offer_of(state_at, report, all_flavors) for report in reports}
    # A list that is cut short keeps the nodes with problems, then those with devices.
    listed = sorted(reports, key=lambda r: (not _problem(r.node), not devices(r.node.allocatable)))
    listed = sorted(listed[ask.offset :][: ask.limit], key=lambda report: natural(report.node.name))
    rows = tuple(_row(state_at, each, offers[each.node.name]) for each in listed)
    resources = [ask.resource] if ask.resource else devices(there) or ["cpu"]
    flavors = {name: tuple(flavors_with_quota(state_at, reports, name)) for name in resources}
    rooms = list(offers.values())
    return a.Nodes(
        at_ms=state_at.now_ms,
        nodes=a.Some(items=rows, total=len(reports)),
        allocatable=_sum([report.node.allocatable for report in usable]),
        free=_sum([report.free for report in usable]),
        installed=_sum([report.node.allocatable for report in reports]),
        in_use=_sum([_in_use(report) for report in reports]),
        offered=_sum([r.for_all_pods() for r in reports if not offers[r.node.name].withheld]),
        devices=tuple(
            sorted(devices(there), key=lambda name: (not name.endswith("/gpu"), -there[name]))
        ),
        flavors=flavors,
        largest=tuple(room for name in resources for room in largest(rooms, name, flavors[name])),
        nodes_by_free={
            name: Counter(each.room[name] for each in rooms if each.room.get(name))
            for name in resources
        },
        pools=tuple(pool.name for pool in state_at.policies.all(Pool)),
        attached=tuple(
            row
            for row in _attached(state_at)
            if not ask.pool and ask.resource in (None, row.resource)
        ),
    )


def _in_use(report: NodeReport) -> Amounts:
    return {name: size - report.free[name] for name, size in report.node.allocatable.items()}


def _pool_of(state_at: StateAt, node: NodeSeen) -> str | None:
    kinds = ((p.name, k.flavor) for p in state_at.policies.all(Pool) for k in p.machine_types)
    return next((name for name, flavor in kinds if is_of(state_at, flavor, node)), None)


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
    holders.sort(key=lambda each: (not devices(each.resources), not each.uid, natural(each.name)))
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


def _row(state_at: StateAt, report: NodeReport, offer: Offer) -> a.NodeRow:
    node, held = report.node, state_at.reports.machine_held
    owner = next((state_at.gangs[key] for key in report.holders if held(key, node.name)), None)
    machine, pool = owner and held(owner.uid, node.name), _pool_of(state_at, node)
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
        held_by=owner.ref if owner else None,
        withheld=offer.withheld,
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
