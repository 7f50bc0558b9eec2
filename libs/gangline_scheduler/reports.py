"""What others may ask about the scheduler's state. Nothing here changes it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from gangline_ledger import lifecycle
from gangline_ledger.charges import FlavorResource
from gangline_ledger.gang import Gang
from gangline_ledger.shares import Account
from gangline_scheduler.allowances import budgets
from gangline_scheduler.assign.flavor_assigner import FlavorAssigner
from gangline_scheduler.assign.flavors import flavor_order
from gangline_scheduler.capacity.assigned import assigned_domains
from gangline_scheduler.capacity.lending import lent_under
from gangline_scheduler.capacity.nodes import NodeReport
from gangline_scheduler.capacity.nodes.claimed import ClassReport
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle.explanation import Explainer
from gangline_scheduler.lifecycle.edits import admits
from gangline_scheduler.lifecycle.stops import jumped_the_start
from gangline_scheduler.pieces import at_once
from gangline_scheduler.queues import refusals
from gangline_scheduler.queues.claims import ClaimReader, can_evaluate
from gangline_scheduler.queues.eligibility import is_managed, pod_of, resolve
from gangline_scheduler.queues.order import Place, Rank, Standing, place_of, rank_of
from gangline_scheduler.state.indexed import SchedulerState
from gangline_scheduler.state.stored import StoredState
from gangline_schemas import inputs as i
from gangline_schemas.devices import AllocatedDevice
from gangline_schemas.facts import GangQueued, Request
from gangline_schemas.gangs import GangSpec, Machine, PodSet, Ref, Slice
from gangline_schemas.policy import Budget, ClusterQueue, DeviceClass, Pool, Quota
from gangline_schemas.reasons import Reason


class QueueReport(NamedTuple):
    """A ClusterQueue's quota and use."""

    policy: ClusterQueue
    # Kueue's reason for a false Active condition, and the words for it.
    inactive: tuple[str, str] | None
    # The cohorts above it, from the nearest up.
    cohorts: tuple[str, ...]
    share: float
    quotas: Mapping[FlavorResource, Quota]
    used: Mapping[FlavorResource, int]
    running: int


class PartitionReport(NamedTuple):
    """How many machines a pool's partition has, and has given out."""

    machine_type: str
    name: str
    size: int
    used: int


class Reports:
    """A read-only view of a scheduler, which is good only between its steps."""

    def __init__(self, state: SchedulerState) -> None:
        self._state, self._capacity, cache = state, state.capacity, state.cache
        self.policies, self.pause, self.unlisted = state.policies, state.pause, cache.unlisted
        self.gangs: Mapping[str, Gang] = state.ledger.gangs
        self.workloads: Mapping[str, i.GangSeen] = cache.gangs
        self.pods: Mapping[str, i.PodSeen] = cache.pods
        # The same pods, by the gang that their labels name.
        self.members: Mapping[str, Mapping[str, i.PodSeen]] = cache.members
        self.spec_active: Mapping[str, i.SpecActiveSeen] = cache.spec_active
        self.heir_of = cache.heir_of

    def set_aside(self) -> dict[str, int]:
        """By topic, how many records could not be read."""
        return {topic: fact.count for topic, fact in self._state.ledger.set_aside.items()}

    def unqueued(self) -> list[tuple[Ref, str]]:
        """The workloads that name a queue and run outside any quota, each with the cause."""
        off = "integrations.frameworks leaves out its kind"
        found = [(seen.ref, off) for seen in self._state.cache.unqueued.values()]
        for uid in self.workloads.keys() - self.gangs.keys():
            seen = self.workloads[uid]
            runs = seen.spec.queue and not (seen.status.suspended or seen.status.outcome)
            if runs and not is_managed(seen.ref.namespace, self.policies):
                found.append((seen.ref, "its namespace is not managed"))
        return sorted(found, key=lambda each: str(each[0]))

    def is_admissible(self, gang: Gang) -> bool:
        return self._state.inadmissible_reason(gang) is None

    def order_key(self, now_ms: int) -> Callable[[Gang], tuple[Rank, Place]]:
        """For sorting the waiting gangs of a queue as it would at this time."""
        ranks = lru_cache(None)(partial(rank_of, ledger=self._state.ledger, now_ms=now_ms))

        def key(gang: Gang) -> tuple[Rank, Place]:
            standing = self._state.pending.standing(gang.uid) or self._state.standing(gang)
            return ranks(standing.group), place_of(gang, standing, [])

        return key

    def order(self, gang: Gang, now_ms: int) -> tuple[Standing, Rank]:
        standing = self._state.standing(gang)
        return standing, rank_of(standing.group, self._state.ledger, now_ms)

    def account(self, local_queue: str) -> Account | None:
        """A LocalQueue's usage under admission fair sharing, at its latest start or end."""
        return self._state.ledger.shares.accounts.get(local_queue)

    def may_start(self, gang: Gang, live: i.GangSeen) -> bool:
        """Whether the start that was decided for a gang may be written on its live workload."""
        unchanged = admits(gang.request.spec, live.spec)
        return unchanged and not jumped_the_start(live.status, self._state)

    def explain(self, gangs: Iterable[Gang], now_ms: int) -> dict[str, Reason]:
        """By uid, why each of these waits, with today's numbers."""
        with self._state.snapshot(now_ms) as snapshot:
            explainer = Explainer(self._state, snapshot)
            return {gang.uid: explainer.reason(gang) for gang in gangs}

    def never_fitting(self, gangs: Iterable[Gang], now_ms: int) -> set[str]:
        """The uids of those waiting gangs that would not fit even if no other gang ran."""
        with self._state.snapshot(now_ms) as snapshot:
            for holder in self.gangs.values():
                if holder.grant:
                    snapshot.planning.remove(holder)
            queues = self._capacity.trees.queues
            return {
                gang.uid
                for gang in gangs
                if (queue := queues.get(gang.cluster_queue or ""))
                and not FlavorAssigner(snapshot, gang, queue, preempt=False, words=False)
                .assign()
                .viable
            }

    def request(self, namespace: str, spec: GangSpec) -> Request:
        return resolve(namespace, spec, {}, self._capacity)

    def would_fit(self, ref: Ref, spec: GangSpec) -> tuple[Request, Reason | None]:
        """What a new gang would request, and what it would lack if it preempted nobody."""
        request = resolve(ref.namespace, spec, {}, self._capacity)
        queue = self._capacity.trees.queues.get(request.cluster_queue or "")
        if queue is None or queue.inactive or request.problem:
            return request, None
        fact = GangQueued(gang="new", ref=ref, attempt=0, created_ms=0, position=0, request=request)
        with self._state.snapshot(0) as snapshot:
            gang = lifecycle.begin(fact, 0)
            found = FlavorAssigner(snapshot, gang, queue, preempt=False).assign()
        return request, None if found.viable else found.reason()

    def refusal(self, namespace: str, spec: GangSpec, *, likely: bool) -> str | None:
        """Why the API server is sure to refuse a gang's pods, or else is `likely` to."""
        policies = self.policies
        pods = [pod_of(each, policies.limits(namespace), policies) for each in spec.pod_sets]
        demands = list(resolve(namespace, spec, {}, self._capacity).demands)
        others = refusals.likely(namespace, spec, policies) if likely else iter(())
        return refusals.certain(namespace, spec, pods, demands, policies) or next(others, None)

    def claim_problems(self, namespace: str, spec: GangSpec) -> Iterator[tuple[PodSet, str]]:
        """The pod sets whose claims cannot be read or charged, each with the cause."""
        request = resolve(namespace, spec, {}, self._capacity)
        queue = self._capacity.trees.queues.get(request.cluster_queue or "")
        for pod_set, demand in zip(request.spec.pod_sets, request.demands, strict=True):
            inventory = self._capacity.nodes.inventory
            reader = ClaimReader(self.policies, inventory, queue.covered if queue else None)
            reader.read(namespace, pod_set.shape.claims or (), demand.real)
            if reader.problem:
                yield pod_set, reader.problem.detail or ""

    def queue(self, name: str | None) -> QueueReport | None:
        queue = self._capacity.trees.queues.get(name or "")
        return self._report(queue) if queue else None

    def queues(self) -> dict[str, QueueReport]:
        return {name: self._report(queue) for name, queue in self._capacity.trees.queues.items()}

    def budgets(self, now_ms: int) -> list[budgets.BudgetReport]:
        ledger = self._state.ledger
        return [budgets.report(ledger, budget, now_ms) for budget in self.policies.all(Budget)]

    def cohort_share(self, name: str) -> float | None:
        cohort = self._capacity.trees.cohorts.get(name)
        return cohort.share() if cohort else None

    def neighbours(self, name: str | None, *, on_nodes: bool = False) -> set[str]:
        """The queues that share quota with one or, with `on_nodes`, may also share its nodes."""
        queues = self._capacity.trees.queues
        if (queue := queues.get(name or "")) is None:
            return set()
        if on_nodes and self._capacity.has_fixed_flavor(queue):
            return set(queues)
        return {each.name for each in queue.root.queues()}

    def lent(self, *, by_cohorts: bool = False) -> dict[tuple[str, FlavorResource], int]:
        """By queue or cohort, flavor and resource, how much of its own quota others are using."""
        roots = dict.fromkeys(q.root for q in self._capacity.trees.queues.values() if q.parent)
        return {
            (node.name, pair): amount
            for root in roots
            for pair in root.total
            for node, amount in lent_under(root, pair)
            if amount and isinstance(node, Queue) != by_cohorts
        }

    def flavors_open_to(self, gang: Gang) -> set[str]:
        queue = self.policies.get(ClusterQueue, gang.cluster_queue)
        groups = queue.groups if queue and not gang.inactive else ()
        return {name for group in groups for name in flavor_order(gang, group)[0]}

    def nodes(self) -> list[NodeReport]:
        return self._capacity.nodes.report(self._device_classes())

    def attached_devices(self) -> list[tuple[str, ClassReport]]:
        """By the name of their pool, the devices of each class that several nodes reach."""
        return self._capacity.nodes.report_attached(self._device_classes())

    def devices_of(self, pod: str) -> list[AllocatedDevice]:
        claims = sorted(self._capacity.nodes.inventory.claims_of(pod), key=lambda claim: claim.name)
        return [device for claim in claims for device in claim.devices]

    def domains(
        self, gang: Gang, slices: Sequence[Slice]
    ) -> tuple[Sequence[str], dict[tuple[str, ...], int]]:
        """The levels that say where one pod set's slices are, and its pods in each such domain."""
        return assigned_domains(self._capacity, gang, slices)

    def partitions(self, pool: Pool) -> list[PartitionReport]:
        pools = self._capacity.pools
        return [
            PartitionReport(k.name, p.name, pools.size(k.flavor, p), pools.used[k.flavor, p.name])
            for k in pool.machine_types
            for p in k.partitions
        ]

    def machines(self, slices: Iterable[Slice], flavor: str | None = None) -> dict[str, Machine]:
        """By node, the machines of pools that these slices take, of one flavor or of any."""
        taken = self._capacity.pools.machines(slices)
        return {node: machine for (of, _), node, machine in taken if flavor in (None, of)}

    def machine_held(self, uid: str, node: str) -> Machine | None:
        return self._capacity.pools.held(uid, node)

    def pool_priorities(self, gang: Gang, flavor: str) -> dict[str, int]:
        """A gang's priority in each partition that is open to it."""
        return {name: m.priority for name, m in self._capacity.pools.scores(gang, flavor).items()}

    def _device_classes(self) -> list[DeviceClass]:
        classes = self.policies.all(DeviceClass) if self._capacity.nodes.inventory else []
        return [each for each in classes if can_evaluate(each)]

    def _report(self, queue: Queue) -> QueueReport:
        cohorts = tuple(node.name for node in queue.path())[1:]
        running = len(self._capacity.holders.get(queue.name, ()))
        share, used = queue.share(), dict(queue.used)
        return QueueReport(
            queue.policy, queue.inactive, cohorts, share, queue.quotas, used, running
        )


def reports_on(stored: StoredState, now_ms: int = 0) -> Reports:
    """Reports on a state that no scheduler is running on."""
    state = SchedulerState(stored)
    at_once(state.load())
    for gang in stored.ledger.gangs.values():
        state.enqueue(gang)
    state.rerank(now_ms)
    return Reports(state)
