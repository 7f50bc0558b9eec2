"""Machine pools: how many machines each partition and rule has given out, and to whom."""

from collections import Counter
from collections.abc import Iterable, Iterator

from gangline_ledger.gang import Gang
from gangline_ledger.policies import Policies
from gangline_scheduler.capacity.nodes import Nodes
from gangline_schemas.gangs import Machine, Slice
from gangline_schemas.matching import selects
from gangline_schemas.policy import Flavor, Partition, Pool

# A flavor and one of its partitions.
Part = tuple[str, str]


def pool_problem(pool: Pool, policies: Policies) -> str | None:
    """What is wrong with a pool among the other policy objects."""
    others = (other for other in policies.all(Pool) if other.name != pool.name)
    owners = {kind.flavor: other.name for other in others for kind in other.machine_types}
    for index, kind in enumerate(pool.machine_types):
        field = f"spec.machineTypes[{index}].flavor"
        if policies.get(Flavor, kind.flavor) is None:
            return f"{field}: there is no ResourceFlavor {kind.flavor}; create it or fix the name"
        if kind.flavor in owners:
            return f"{field}: {kind.flavor} is in pool {owners[kind.flavor]}; give it one pool"
        owners[kind.flavor] = pool.name
    return None


class Pools:
    """The use of every pool's partitions and rules."""

    def __init__(self, policies: Policies, nodes: Nodes) -> None:
        self._policies = policies
        self._nodes = nodes
        pools = policies.all(Pool)
        self.types = {kind.flavor: (p.name, kind) for p in pools for kind in p.machine_types}
        self.used: Counter[Part] = Counter()
        self._used_by_rule: Counter[tuple[Part, int]] = Counter()
        # Two pod sets of one gang can share a machine, which then counts once.
        self._shares: Counter[tuple[str, str]] = Counter()
        self._held: dict[tuple[str, str], Machine] = {}

    def flavor_in(self, flavors: Iterable[str]) -> str | None:
        return next((name for name in flavors if name in self.types), None)

    def size(self, flavor: str, partition: Partition) -> int:
        if not partition.percent:
            return partition.size
        policy = self._policies.get(Flavor, flavor)
        return self._nodes.count(policy.node_labels) * partition.size // 100 if policy else 0

    def scores(self, gang: Gang, flavor: str) -> dict[str, Machine]:
        """The partitions that are open to a gang, with the first rule that it matches in each."""
        pool, kind = self.types[flavor]
        labels = {
            "workload-type": gang.request.spec.options.workload_type,
            "cloud": self._policies.settings.cloud,
            "project": gang.request.project,
        }
        scores = {}
        for part in kind.partitions:
            matching = ((n, r) for n, r in enumerate(part.rules) if selects(r.selector, labels))
            index, rule = next(matching, (0, None))
            if rule and rule.priority > 0 and rule.quota != 0:
                scores[part.name] = Machine(
                    pool=pool, partition=part.name, rule=index, priority=rule.priority
                )
        return scores

    def priority(self, gang: Gang, part: Part) -> int:
        machine = self.scores(gang, part[0]).get(part[1])
        return machine.priority if machine else 0

    def lead_over(self, gang: Gang, holder: Gang) -> int:
        """How far a gang outranks a holder of machines, in the partition where it does so least.

        In a partition that is closed to it, it has its best priority in the others.
        """
        leads = []
        for part in {part for part, _, _ in self.machines(holder.slices)}:
            best = max((m.priority for m in self.scores(gang, part[0]).values()), default=0)
            leads.append((self.priority(gang, part) or best) - self.priority(holder, part))
        return min(leads, default=0)

    def machines(self, slices: Iterable[Slice]) -> Iterator[tuple[Part, str, Machine]]:
        for piece in slices:
            place = piece.placement
            if place and place.machine and (flavor := self.flavor_in(piece.flavors.values())):
                for node in place.nodes:
                    yield (flavor, place.machine.partition), node, place.machine

    def owners(self) -> list[str]:
        return sorted({owner for owner, _ in self._held})

    def held(self, owner: str, node: str) -> Machine | None:
        return self._held.get((owner, node))

    def use(self, owner: str, gang: Gang, slices: Iterable[Slice], sign: int) -> None:
        for part, node, machine in self.machines(slices):
            key = owner, node
            self._shares[key] += sign
            if self._shares[key] != (sign > 0):
                continue
            if sign > 0:
                self._held[key] = machine
            else:
                # Adopted pod sets on one machine may name different partitions.
                part = part[0], self._held.pop(key).partition
                del self._shares[key]
            self.used[part] += sign
            # The rule that it matches today, since the pool may have been edited.
            if current := self.scores(gang, part[0]).get(part[1]):
                self._used_by_rule[part, current.rule] += sign

    def open_to(
        self, gang: Gang, flavor: str, victims: Iterable[Gang] = ()
    ) -> list[tuple[Machine, int]]:
        """Free machines by partition, where the gang's priority is highest first.

        A machine that one of `victims` gave up counts only where the gang outranks it: otherwise
        two gangs could evict each other for ever.
        """
        barred = Counter(
            part
            for victim in victims
            for part, _ in dict.fromkeys(held[:2] for held in self.machines(victim.slices))
            if self.priority(victim, part) >= self.priority(gang, part)
        )
        scores, free = self.scores(gang, flavor), []
        for partition in self.types[flavor][1].partitions:
            if machine := scores.get(partition.name):
                part = flavor, partition.name
                room = self.size(flavor, partition) - self.used[part]
                if (quota := partition.rules[machine.rule].quota) is not None:
                    room = min(room, quota - self._used_by_rule[part, machine.rule])
                free.append((machine, max(0, room - barred[part])))
        return sorted(free, key=lambda entry: -entry[0].priority)
