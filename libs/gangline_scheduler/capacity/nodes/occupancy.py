"""Who is on which node: pods, and planned slots that no pod has filled.

Updates only file things and mark nodes as changed. Sums are made when somebody asks, always from
the current contents, so an update is cheap and its order leaves no trace.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gangline_scheduler.capacity.devices.inventory import Inventory, unfile
from gangline_scheduler.capacity.nodes.cards import Ask, Deck, asks_of, deck_of
from gangline_scheduler.capacity.nodes.claimed import Claimed, Pending
from gangline_scheduler.capacity.nodes.needs import Need, Role, Slots
from gangline_scheduler.capacity.nodes.room import Room
from gangline_scheduler.capacity.requests import pod_total
from gangline_schemas.base import Amounts
from gangline_schemas.gangs import PodShape
from gangline_schemas.inputs import CardUse, NodeSeen, PodSeen, ResourceClaimSeen


class Resident:
    """A pod that is bound or pinned."""

    def __init__(self, pod: PodSeen, node: str) -> None:
        self.pod = pod
        self.node = node
        self.gang = pod.member.gang if pod.member else None
        self.role = Role(pod.member.pod_set, pod.member.span) if pod.member else None
        # A terminating pod uses room and fills no slot.
        self.fills = self.role if pod.gone_by_ms is None else None

    @cached_property
    def amounts(self) -> Amounts:
        return pod_total(self.pod.shape)

    def slot(self, emptying: int | None) -> Role | None:
        """The role whose slot it takes. Nothing replaces a pod of an emptying attempt."""
        member = self.pod.member
        if member and emptying is not None and member.attempt in (None, emptying):
            return self.role
        return self.fills

    @property
    def footprint(self) -> object:
        return self.node, self.pod.member, self.pod.cards, self.pod.shape


class Hold(NamedTuple):
    """A plan's unfilled slots on one node. With none left it still claims the machine."""

    need: Need
    pods: int


class Use(NamedTuple):
    """What pods or planned slots of one holder take on a node."""

    holder: str
    amounts: Amounts
    pods: int
    shape: PodShape
    # What was planned for them, which says more than a pod does.
    need: Need | None
    cards: tuple[CardUse, ...] | None = None
    # How many of a pod's claims have been allocated.
    claims: int = 0


def gang_of(plan_key: str) -> str:
    return plan_key.partition(":")[0]


class Occupancy:
    """What bound pods and planned slots take on each node."""

    def __init__(
        self,
        inventory: Inventory,
        on_change: Callable[[str], None],
        on_reset: Callable[[], None],
        on_suppose: Callable[[str], None],
    ) -> None:
        """`on_change` is told of a node whose room is out of date, and `on_reset` when all are.

        `on_suppose` is told of a node on which nothing has changed but who is hidden.
        """
        self._on_change, self._on_reset, self._on_suppose = on_change, on_reset, on_suppose
        self._named_cards: set[str] = set()
        self._inventory, self.claimed = inventory, Claimed(inventory, self._holder_of)
        # The holder of each pod that has claims and no node. They are allocated before it is bound.
        self._unbound: dict[str, str] = {}
        self._pods: dict[str, Resident] = {}
        self._pods_by_node: dict[str, dict[str, Resident]] = {}
        self._pods_by_gang: dict[str, dict[str, Resident]] = {}
        # By gang, then by role and node: its live pods less its admitted slots, and in all how
        # many pods are off the plan. Kept so that a pod event need not walk the gang.
        self._surplus: dict[str, Counter[tuple[Role, str]]] = {}
        self._off_plan: Counter[str] = Counter()
        self._plans: dict[str, dict[str, tuple[Slots, ...]]] = {}
        self._holds_by_key: dict[str, dict[str, list[Hold]]] = {}
        self._holds_by_node: dict[str, dict[str, list[Hold]]] = {}
        self._unsettled: set[str] = set()
        # By gang, the attempt that has stopped or ended and whose pods are going.
        self._emptying: dict[str, int] = {}
        # Each gang that is supposed gone, with the attempt that is. None stands for all.
        self._hidden: dict[str, int | None] = {}

    def set_pod(self, pod: PodSeen) -> bool:
        """The pod uses room on the node that it is bound to, or else pinned to."""
        node = pod.node or pod.pinned_to
        if node is None:
            freed = pod.uid not in self._unbound and self.drop_pod(pod.uid)
            if pod.shape.claims:
                self._unbound[pod.uid] = _holder(pod)
                self._inventory.pod_changed(pod.uid)
            return freed
        old, new = self._pods.get(pod.uid), Resident(pod, node)
        same = old is not None and old.footprint == new.footprint
        if old and same and old.fills == new.fills:
            return False
        self.drop_pod(pod.uid)
        self._pods[pod.uid] = self._pods_by_node.setdefault(node, {})[pod.uid] = new
        if new.gang is not None:
            self._pods_by_gang.setdefault(new.gang, {})[pod.uid] = new
        self._count(new, 1)
        self._inventory.pod_changed(pod.uid)
        return (old is not None and not same) or self._frees_a_slot(new)

    def drop_pod(self, uid: str) -> bool:
        self._inventory.pod_changed(uid)
        old = self._pods.pop(uid, None)
        if old is None:
            return bool(self._unbound.pop(uid, None) and self._inventory.claims_of(uid))
        unfile(self._pods_by_node, old.node, uid)
        if old.gang is not None:
            unfile(self._pods_by_gang, old.gang, uid)
        self._count(old, -1)
        return True

    def set_plan(self, key: str, slots: Sequence[Slots], emptying: int | None = None) -> None:
        """Holds room under a gang's uid until its pods come, or in full under "uid:suffix".

        `emptying` is the attempt whose pods are going for good, and so need no room beside them.
        """
        before = self._admitted(key)
        self._emptying.pop(key, None)
        if emptying is not None:
            self._emptying[key] = emptying
        for each in slots:
            self.learn(each.need)
        if slots:
            own = tuple(each._replace(nodes=dict(each.nodes)) for each in slots)
            self._plans.setdefault(gang_of(key), {})[key] = own
        else:
            unfile(self._plans, gang_of(key), key)
        self._recount(key)
        if any(each.need.constraints.cards or each.need.devices for each in (*before, *slots)):
            self._pods_changed(key)
        self._hold(key)

    def hide(self, gang: str, attempt: int | None = None) -> None:
        """Supposes that the gang's pods and admitted plan are gone, until `show`."""
        self._hidden[gang] = attempt
        self._gang_changed(gang)

    def show(self, gang: str) -> None:
        self._hidden.pop(gang, None)
        self._gang_changed(gang)

    def freed_by(self, gang: str, attempt: int) -> dict[str, Amounts]:
        """By node, what `hide` would free."""
        self.settle()
        uses: dict[str, list[Use]] = {}
        for each in self._visible_pods(gang):
            if each.pod.member and each.pod.member.attempt in (None, attempt):
                use = Use(gang, each.amounts, 1, each.pod.shape, None)
                uses.setdefault(each.node, []).append(use)
        planned = {} if gang in self._hidden else self._holds_by_key.get(gang, {})
        for node, holds in planned.items():
            held = (Use(gang, need.real, pods, need.shape, need) for need, pods in holds)
            uses.setdefault(node, []).extend(held)
        return {node: total(uses[node]) for node in sorted(uses)}

    def _gang_changed(self, gang: str) -> None:
        for resident in self._pods_by_gang.get(gang, {}).values():
            self._on_suppose(resident.node)
        for node in self._holds_by_key.get(gang, ()):
            self._on_suppose(node)

    def hidden_on(self, node: str) -> tuple[str, ...]:
        """Its hidden pods and plans. Its room goes by nothing else that is supposed."""
        if not self._hidden:
            return ()
        pods = self._pods_by_node.get(node, {}).items()
        return (
            *[uid for uid, resident in pods if self._is_hidden(resident)],
            *[key for key in self._holds_by_node.get(node, ()) if key in self._hidden],
        )

    def _pods_changed(self, gang: str) -> None:
        for resident in self._pods_by_gang.get(gang, {}).values():
            self._on_change(resident.node)

    def learn(self, need: Need) -> None:
        """Rooms leave out what tells devices apart until some need asks, so that most are equal."""
        if need.devices:
            self._inventory.learn(need.devices.reads)
        only = need.constraints.cards
        if only and (new := {*only.ids, *only.not_ids} - self._named_cards):
            self._named_cards |= new
            self._on_reset()

    def settle(self) -> None:
        """Brings held slots up to date with the pods. Call it before reading."""
        while self._unsettled:
            self._hold(self._unsettled.pop())

    def has_pods(self, node: str) -> bool:
        return node in self._pods_by_node

    def pods_on(self, node: str) -> list[PodSeen]:
        return [resident.pod for resident in self._residents(node)]

    def node_of(self, pod: str) -> str | None:
        return self._pods[pod].node if pod in self._pods else None

    def nodes_of(self, gang: str) -> set[str]:
        nodes = {resident.node for resident in self._visible_pods(gang)}
        for key in self._plans.get(gang, ()):
            if key not in self._hidden:
                nodes.update(self._holds_by_key.get(key, ()))
        return nodes

    def anchors(self, gang: str, need: Need) -> set[str]:
        """The nodes where the gang already has pods of this need."""
        live = [resident for resident in self._visible_pods(gang) if resident.fills is not None]
        planned = [slots for plan in self._plans.get(gang, {}).values() for slots in plan]
        if roles := {slots.role for slots in planned if slots.need == need}:
            return {resident.node for resident in live if resident.fills in roles}
        others = {slots.role for slots in planned if slots.need.shape != need.shape}
        return {
            resident.node
            for resident in live
            if resident.fills not in others
            and (resident.pod.shape == need.shape or resident.amounts == need.real)
        }

    def uses(self, node: str) -> Iterator[Use]:
        return self._uses(self._residents(node), self._holds(node))

    def _uses(
        self, residents: Sequence[Resident], planned: Sequence[tuple[str, list[Hold]]]
    ) -> Iterator[Use]:
        for resident in residents:
            pod = resident.pod
            need, claims = self._planned_for(resident), len(self._inventory.claims_of(pod.uid))
            yield Use(_holder(pod), resident.amounts, 1, pod.shape, need, pod.cards, claims)
        for key, holds in planned:
            for need, pods in holds:
                if pods:
                    yield Use(gang_of(key), need.real, pods, need.shape, need)

    def room(self, node: NodeSeen, gang: str | None = None) -> Room:
        """The node's room as this gang finds it, or as a stranger to the node does."""
        residents, holds = self._residents(node.name), self._holds(node.name)
        uses = [*self._uses(residents, holds)]
        claimed = shared = False
        for resident in residents:
            if (member := resident.pod.member) and member.attempt is not None:
                shared |= member.gang != gang
        for key, own in holds:
            if gang_of(key) != gang:
                shared = True
                claimed |= any(hold.need.exclusive for hold in own)
        devices = self.claimed.room(node, pending_on(node, uses))
        return Room(node.allocatable, total(uses), self._deck(node, uses), claimed, shared, devices)

    def empty_room(self, node: NodeSeen) -> Room:
        return Room(
            node.allocatable, {}, self._deck(node, ()), devices=self.claimed.empty_room(node)
        )

    def planned_needs(self) -> list[Need]:
        plans = (plan for of_gang in self._plans.values() for plan in of_gang.values())
        return [each.need for plan in plans for each in plan]

    def nodes_with_pending(self) -> set[str]:
        """At least those where a pod is yet to get its devices."""
        plans = (plan for of_gang in self._plans.values() for plan in of_gang.values())
        return {node for plan in plans for each in plan if each.need.devices for node in each.nodes}

    def _holder_of(self, claim: ResourceClaimSeen) -> str | None:
        if claim.pod is None:
            return f"{claim.namespace}/resourceclaim/{claim.name}"
        if resident := self._pods.get(claim.pod):
            return None if self._is_hidden(resident) else _holder(resident.pod)
        return self._unbound.get(claim.pod)

    def _deck(self, node: NodeSeen, uses: Sequence[Use]) -> Deck | None:
        if node.cards is None:
            return None
        assigned: list[CardUse] = []
        pending: list[Ask] = []
        for use in uses:
            if use.cards is not None:
                assigned += use.cards
            else:
                only = use.need.constraints.cards if use.need else None
                pending += asks_of(use.shape, only) * use.pods
        return deck_of(node.cards, assigned, pending, self._named_cards)

    def _planned_for(self, resident: Resident) -> Need | None:
        plan = self._admitted(resident.gang or "")
        return next((slots.need for slots in plan if slots.role == resident.role), None)

    def _residents(self, node: str) -> list[Resident]:
        residents = self._pods_by_node.get(node, {}).values()
        return [resident for resident in residents if not self._is_hidden(resident)]

    def _holds(self, node: str) -> list[tuple[str, list[Hold]]]:
        holds = self._holds_by_node.get(node, {}).items()
        return [each for each in holds if each[0] not in self._hidden]

    def _is_hidden(self, resident: Resident) -> bool:
        """Evicting a gang does nothing about the pods that are stuck from its earlier attempts."""
        member = resident.pod.member
        if member is None or member.gang not in self._hidden:
            return False
        attempt = self._hidden[member.gang]
        return attempt is None or member.attempt in (None, attempt)

    def _visible_pods(self, gang: str) -> list[Resident]:
        return [] if gang in self._hidden else list(self._pods_by_gang.get(gang, {}).values())

    def _count(self, resident: Resident, change: int) -> None:
        self._on_change(resident.node)
        if resident.gang not in self._surplus:
            return
        self._unsettled.add(resident.gang)
        if resident.fills is None:
            return
        surplus, slot = self._surplus[resident.gang], (resident.fills, resident.node)
        self._off_plan[resident.gang] += max(0, surplus[slot] + change) - max(0, surplus[slot])
        surplus[slot] += change

    def _recount(self, gang: str) -> None:
        self._surplus.pop(gang, None)
        del self._off_plan[gang]
        if plan := self._admitted(gang):
            pods = self._pods_by_gang.get(gang, {}).values()
            surplus = Counter((pod.fills, pod.node) for pod in pods if pod.fills is not None)
            for role, _, nodes in plan:
                surplus.subtract({(role, node): planned for node, planned in nodes.items()})
            self._surplus[gang], self._off_plan[gang] = surplus, (+surplus).total()

    def _admitted(self, gang: str) -> tuple[Slots, ...]:
        return self._plans.get(gang, {}).get(gang, ())

    def _frees_a_slot(self, new: Resident) -> bool:
        """Whether the pod ends a hold without simply taking its place."""
        plan = [slots for slots in self._admitted(new.gang or "") if slots.role == new.fills]
        resized = any(slots.need.real != new.amounts for slots in plan)
        return bool(plan) and (resized or bool(new.pod.cards) or self._off_plan[new.gang or ""] > 0)

    def _hold(self, key: str) -> None:
        old, new = self._holds_by_key.pop(key, {}), self._holds_of(key)
        for node in old.keys() - new.keys():
            unfile(self._holds_by_node, node, key)
            self._on_change(node)
        for node, holds in new.items():
            if holds != old.get(node):
                self._holds_by_node.setdefault(node, {})[key] = holds
                self._on_change(node)
        if new:
            self._holds_by_key[key] = new

    def _holds_of(self, key: str) -> dict[str, list[Hold]]:
        plan = self._plans.get(gang_of(key), {}).get(key, ())
        # No pod belongs to a suffixed key, so such plans count in full.
        live = self._pods_by_gang.get(key, {}).values() if plan else ()
        taken = [(resident.slot(self._emptying.get(key)), resident.node) for resident in live]
        unmatched, missing = Counter(taken), Counter[Role | None]()
        missing.subtract(role for role, _ in taken)
        for slots in plan:
            missing[slots.role] += sum(slots.nodes.values())
        holds: dict[str, list[Hold]] = {}
        for role, need, nodes in plan:
            for node, planned in sorted(nodes.items()):
                filled = min(planned, unmatched[role, node])
                unmatched[role, node] -= filled
                held = max(0, min(planned - filled, missing[role]))
                missing[role] -= held
                if planned:
                    holds.setdefault(node, []).append(Hold(need, held))
        return holds


def total(uses: Sequence[Use]) -> Amounts:
    amounts: Amounts = {}
    for use in uses:
        for name, amount in use.amounts.items():
            if amount and name != "pods":
                amounts[name] = amounts.get(name, 0) + amount * use.pods
        amounts["pods"] = amounts.get("pods", 0) + use.pods
    return amounts


def pending_on(node: NodeSeen, uses: Sequence[Use]) -> Iterator[Pending]:
    for use in uses:
        ask = use.need.devices.on(node.allocatable) if use.need and use.need.devices else None
        if ask and use.claims < ask.claims:
            yield Pending(use.holder, ask, use.pods)


def _holder(pod: PodSeen) -> str:
    return pod.member.gang if pod.member else f"{pod.namespace}/{pod.name}"
