"""Whether chosen flavors hold a gang now: cohort quota, then pool partitions, then nodes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gangline_ledger.charges import FlavorResource, Usage, usage_of
from gangline_ledger.gang import Gang
from gangline_ledger.policies import Policies
from gangline_ledger.wording import counted
from gangline_scheduler.capacity.capacity import Capacity, nodes_of
from gangline_scheduler.capacity.nodes import Misfit, Scope
from gangline_scheduler.capacity.nodes.leaders import place_workers
from gangline_scheduler.capacity.overlay import Overlay, supposed_owner
from gangline_scheduler.capacity.quota import Queue
from gangline_schemas.gangs import Machine, Placement, Slice
from gangline_schemas.policy import Flavor
from gangline_schemas.reasons import Shortfall


class Option(NamedTuple):
    """A flavor for each resource."""

    flavors: dict[str, str]
    span: str | None = None


class PodSetAssignment(NamedTuple):
    """The flavors for one pod set. Several options are spanned, in order."""

    pod_set: int
    pods: int
    options: tuple[Option, ...]
    # The resources whose quota is in question, while flavors are chosen group by group.
    resources: Sequence[str]
    # The pod set of one pod that shares these flavors and a topology domain.
    leader: int | None = None


Choices = Sequence[PodSetAssignment]


class Fit(NamedTuple):
    """The slices that a gang would hold, or what is short."""

    slices: tuple[Slice, ...] = ()
    shortfalls: tuple[Shortfall, ...] = ()


class FitOptions(NamedTuple):
    """What a fit may count on."""

    # The gangs that are supposed gone under a pool's rules.
    victims: Sequence[Gang] = ()
    borrow: bool = True
    quota: bool = True
    # Whether a shortfall of nodes says what rules each one out, which takes a look at them all.
    words: bool = True


PLAIN = FitOptions()


class Fitter:
    """Fits one gang into one queue's quota, and onto pools and nodes."""

    def __init__(self, capacity: Capacity, gang: Gang, queue: Queue, *, words: bool = True) -> None:
        self.capacity, self.gang, self.queue, self.words = capacity, gang, queue, words
        # What the gang's other pod sets already take of the same quota.
        self.prior: Usage = {}
        self.checks_passed = gang.growth is not None

    def wanted(self, choices: Iterable[PodSetAssignment]) -> Usage:
        """The quota in question, as if no pod set needed more than its first option."""
        usage: Usage = {}
        for choice in _with_leaders(choices):
            for pair, each in self.per_pod(choice, choice.options[0]).items():
                usage[pair] = usage.get(pair, self.prior.get(pair, 0)) + each * choice.pods
        return usage

    def per_pod(self, choice: PodSetAssignment, option: Option) -> Usage:
        demand = self.gang.request.demands[choice.pod_set]
        pairs = (
            (option.flavors[name], name) for name in choice.resources if name in demand.charged
        )
        return {pair: demand.charged_on(*pair) for pair in pairs}

    def fit(self, choices: Choices, options: FitOptions = PLAIN) -> Fit:
        self.capacity.work += 60
        slices: list[Slice] = []
        taken, choices = dict(self.prior), list(_with_leaders(choices))
        with Overlay(self.capacity) as so_far:
            for index, choice in enumerate(choices):
                near = set[str]()
                if index and choices[index - 1].leader == choice.pod_set:
                    near = nodes_of(p for p in slices if p.pod_set == slices[-1].pod_set)
                left, shortfalls = choice.pods, list[Shortfall]()
                for option in choice.options:
                    part = self._take(choice, option, left, taken, options, near)
                    shortfalls += part.shortfalls
                    slices += part.slices
                    left -= sum(piece.count for piece in part.slices)
                    if not left and choice is choices[-1]:
                        break
                    for pair, amount in usage_of(part.slices).items():
                        taken[pair] = taken.get(pair, 0) + amount
                    so_far.add(self.gang, "", part.slices)
                    if not left:
                        break
                if left:
                    return Fit(shortfalls=_of_choice(choice, left, shortfalls))
        if any(choice.leader is not None for choice in choices):
            names = [pod_set.name for pod_set in self.gang.request.spec.pod_sets]
            slices.sort(key=lambda piece: names.index(piece.pod_set))
        return Fit(tuple(slices))

    def accepts(
        self, slices: Sequence[Slice], options: FitOptions = PLAIN, doubted: Collection[str] = ()
    ) -> bool:
        """Whether exactly these slices fit, on the same partitions and nodes.

        The `doubted` nodes are looked at first, which only saves time.
        """
        if options.quota:
            for pair, amount in usage_of(slices).items():
                if amount and amount + self.prior.get(pair, 0) > self._available(pair, options):
                    return False
        with Overlay(self.capacity) as so_far:
            for piece in slices:
                if piece.placement:
                    need = self.capacity.need_of(self.gang, piece)
                    pods = piece.placement.nodes
                    pods = {name: pods[name] for name in sorted(doubted) if name in pods} | pods
                    if not self.capacity.nodes.accepts(self.gang.uid, need, pods):
                        return False
                    if not self._partition_holds(piece, piece.placement, options):
                        return False
                    so_far.add(self.gang, "", [piece])
        return True

    def _available(self, pair: FlavorResource, options: FitOptions) -> int:
        available = self.queue.available(pair)
        if not options.borrow:
            available = min(available, self.queue.total.get(pair, 0) - self.queue.used.get(pair, 0))
        return max(0, available)

    def _take(
        self,
        choice: PodSetAssignment,
        option: Option,
        pods: int,
        taken: Usage,
        options: FitOptions,
        near: Collection[str],
    ) -> Fit:
        """All of these pods or none, except that a spanned flavor takes as many as it can."""
        name = self.gang.request.spec.pod_sets[choice.pod_set].name
        room, shortfalls = pods, list[Shortfall]()
        for pair, each in self.per_pod(choice, option).items() if options.quota else ():
            needed, available = taken.get(pair, 0) + each * pods, self._available(pair, options)
            if each and pods and needed > available:
                room = min(room, max(0, available - taken.get(pair, 0)) // each)
                limit = self.queue.potential(pair)
                beyond = needed > limit and not option.span
                shortfalls.append(
                    Shortfall(
                        cause="Limit" if beyond else "Quota",
                        pod_set=name,
                        flavor=pair[0],
                        resource=pair[1],
                        needed=needed,
                        available=limit if beyond else available,
                    )
                )
        if shortfalls and not (option.span and room):
            return Fit(shortfalls=tuple(shortfalls))
        amounts = {resource: n for (_, resource), n in self.per_pod(choice, option).items()}
        piece = slice_of(name, room, option, amounts, self.capacity.policies)
        fixed = self.capacity.fixed_flavor(option.flavors.values())
        placed = Fit((piece,))
        delayed = not self.checks_passed and self.capacity.provisioned(
            self.queue, option.flavors.values()
        )
        if fixed and room and not delayed:
            placed = self._place(piece, fixed, options, choice.leader, near)
        return Fit(placed.slices, (*shortfalls, *placed.shortfalls))

    def _place(
        self,
        piece: Slice,
        flavor: str,
        options: FitOptions,
        leader: int | None,
        near: Collection[str],
    ) -> Fit:
        capacity, gang = self.capacity, self.gang
        pooled = flavor in capacity.pools.types
        opening = capacity.pools.open_to(gang, flavor, options.victims) if pooled else []
        where = Shortfall(cause="Pool", pod_set=piece.pod_set, flavor=flavor, needed=1)
        if pooled and not opening:
            return Fit(shortfalls=(where.evolve(detail="no partition has a rule for it"),))
        need = capacity.need_of(gang, piece, pooled=pooled)
        packing, shortfalls = capacity.policies.settings.packing, list[Shortfall]()
        scope, words = Scope(near), self.words and options.words
        if leader is None:
            nodes = capacity.nodes.place(
                gang.uid, need, piece.count, packing, (), scope, words=words
            )
        else:
            beside = piece.evolve(
                pod_set=gang.request.spec.pod_sets[leader].name,
                amounts=gang.request.demands[leader].charged,
            )
            leading = capacity.need_of(gang, beside, pooled=pooled)
            nodes = place_workers(
                capacity.nodes, gang.uid, need, piece.count, leading, packing, words=words
            )
        if isinstance(nodes, Misfit):
            numbers = {"needed": piece.count, "available": nodes.fitting, "nodes": nodes.causes}
            shortfalls.append(where.evolve(cause="Nodes", detail=nodes.detail, **numbers))
            if piece.span and nodes.fitting:
                nodes = capacity.nodes.place(gang.uid, need, nodes.fitting, packing)
            if isinstance(nodes, Misfit):
                return Fit(shortfalls=tuple(shortfalls))
        machines: Mapping[str, Machine | None] = dict.fromkeys(nodes)
        if pooled:
            own = {n: m for n in nodes if (m := capacity.pools.held(supposed_owner(gang), n))}
            machines = assign_machines(nodes, own, opening)
            if len(machines) < len(nodes):
                shortfalls.append(where.evolve(needed=len(nodes), available=len(machines)))
                if not piece.span:
                    return Fit(shortfalls=tuple(shortfalls))
        # Nothing but a pin keeps a slice together, so slices outweigh what we do not model.
        wanted = need.constraints
        pinned = not (wanted.node_name or (wanted.unmodelled and not wanted.slice_layers))
        if not pinned and nodes:
            # The scheduler chooses its nodes, so only a selector keeps them in one domain.
            domain = capacity.nodes.required_labels(next(iter(nodes)), need)
            piece = piece.evolve(node_labels=piece.node_labels | domain)
        return Fit(split_by_machine(piece, nodes, machines, pinned), tuple(shortfalls))

    def _partition_holds(self, piece: Slice, placement: Placement, options: FitOptions) -> bool:
        pools = self.capacity.pools
        flavor = pools.flavor_in(piece.flavors.values())
        if flavor is None or placement.machine is None:
            return flavor is None
        new = sum(not pools.held(supposed_owner(self.gang), node) for node in placement.nodes)
        opening = pools.open_to(self.gang, flavor, options.victims)
        return any(m.partition == placement.machine.partition and new <= n for m, n in opening)


def _with_leaders(choices: Iterable[PodSetAssignment]) -> Iterator[PodSetAssignment]:
    for choice in choices:
        yield choice
        if choice.leader is not None:
            yield choice._replace(pod_set=choice.leader, pods=1, leader=None)


def slice_of(
    pod_set: str, count: int, option: Option, amounts: dict[str, int], policies: Policies
) -> Slice:
    found = (policies.get(Flavor, name) for name in dict.fromkeys(option.flavors.values()))
    flavors = [flavor for flavor in found if flavor]
    return Slice(
        pod_set=pod_set,
        count=count,
        flavors=option.flavors,
        amounts=amounts,
        node_labels={key: value for each in flavors for key, value in each.node_labels.items()},
        tolerations=tuple(dict.fromkeys(t for each in flavors for t in each.tolerations)),
        span=option.span,
    )


def assign_machines(
    nodes: Mapping[str, int], own: Mapping[str, Machine], opening: Iterable[tuple[Machine, int]]
) -> dict[str, Machine]:
    """A partition for as many of the nodes as can have one, the fullest nodes first."""
    new = sorted((node for node in nodes if node not in own), key=lambda n: (-nodes[n], n))
    free = (machine for machine, room in opening for _ in range(room))
    return {**own, **dict(zip(new, free, strict=False))}


def split_by_machine(
    piece: Slice, nodes: Mapping[str, int], machines: Mapping[str, Machine | None], pinned: bool
) -> tuple[Slice, ...]:
    """One slice for each partition. Nodes that are not in `machines` are left out."""
    groups: dict[Machine | None, dict[str, int]] = {}
    for node in sorted(nodes.keys() & machines.keys()):
        groups.setdefault(machines[node], {})[node] = nodes[node]
    places = (Placement(nodes=own, pinned=pinned, machine=m) for m, own in groups.items())
    return tuple(piece.evolve(count=sum(p.nodes.values()), placement=p) for p in places)


def _of_choice(
    choice: PodSetAssignment, left: int, shortfalls: list[Shortfall]
) -> tuple[Shortfall, ...]:
    """A spanning gang is held up by its last flavor, which could not take the rest."""
    if len(choice.options) == 1:
        return tuple(shortfalls)
    *earlier, last = shortfalls
    spanned = f"its flavors together take {choice.pods - left} of its {counted(choice.pods, 'pod')}"
    return last.evolve(detail="; ".join(filter(None, (last.detail, spanned)))), *earlier
