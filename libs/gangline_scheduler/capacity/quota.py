"""Quota tables: cohort trees, with borrowing and lending.

For each flavor and resource, a node (a queue or a cohort) has a `total`: its own nominal quota
and what its children lend. It keeps `guaranteed` of that to itself and lends the rest. Its use
beyond `guaranteed` counts as its parent's use.
"""

from collections.abc import Iterable, Iterator
from math import inf

from gangline_ledger.allowances import boosted
from gangline_ledger.charges import FlavorResource, Usage
from gangline_ledger.checks import why_inactive
from gangline_ledger.policies import Policies
from gangline_schemas.policy import AdmissionCheck, ClusterQueue, Cohort, Flavor, Quota, QuotaHolder
from gangline_schemas.quantities import is_device


class QuotaNode:
    """A cohort or a queue in a cohort tree, with its quota and its use."""

    def __init__(self, policy: QuotaHolder) -> None:
        self.name = policy.name
        self.policy = policy
        self.parent: QuotaNode | None = None
        self.root = self
        self.children: list[QuotaNode] = []
        self.height = 0
        # On a cohort that is a root: the StrictFIFO queues beneath it.
        self.strict: list[Queue] = []
        self.quotas: dict[FlavorResource, Quota] = {
            (entry.flavor, resource): quota
            for group in policy.groups
            for entry in group.flavors
            for resource, quota in entry.quotas.items()
        }
        self.total: Usage = {pair: quota.nominal for pair, quota in self.quotas.items()}
        self._borrowing_limits = {pair: q.borrowing_limit for pair, q in self.quotas.items()}
        self.guaranteed: Usage = {}
        self.used: Usage = {}

    def path(self) -> Iterator["QuotaNode"]:
        """This node, then each cohort above it."""
        node: QuotaNode | None = self
        while node:
            yield node
            node = node.parent

    def queues(self) -> Iterator["Queue"]:
        for child in self.children:
            yield from child.queues()

    def use(self, usage: Usage, sign: int = 1) -> None:
        for pair, amount in usage.items():
            node: QuotaNode | None = self
            amount *= sign
            while node and amount:
                before = node.used.get(pair, 0)
                node.used[pair] = before + amount
                kept = node.guaranteed.get(pair, 0)
                amount = max(0, before + amount - kept) - max(0, before - kept)
                node = node.parent

    def available(self, pair: FlavorResource) -> int:
        """Negative when a limit was lowered under running gangs."""
        total, used = self.total.get(pair, 0), self.used.get(pair, 0)
        if self.parent is None:
            return total - used
        above = self.parent.available(pair)
        if (limit := self._borrowing_limits.get(pair)) is not None:
            kept = self.guaranteed.get(pair, 0)
            above = min(above, total - kept - max(0, used - kept) + limit)
        return self.unused_guarantee(pair) + above

    def potential(self, pair: FlavorResource) -> int:
        """What would be available if nothing ran."""
        total = self.total.get(pair, 0)
        if self.parent is None:
            return total
        reach = self.guaranteed.get(pair, 0) + self.parent.potential(pair)
        limit = self._borrowing_limits.get(pair)
        return reach if limit is None else min(reach, total + limit)

    def unused_guarantee(self, pair: FlavorResource) -> int:
        return max(0, self.guaranteed.get(pair, 0) - self.used.get(pair, 0))

    def borrows(self, pair: FlavorResource, more: int = 0) -> bool:
        return self.used.get(pair, 0) + more > self.total.get(pair, 0)

    def borrows_any(self, pairs: Iterable[FlavorResource]) -> bool:
        return any(self.borrows(pair) for pair in pairs)

    def lender(self, pair: FlavorResource, amount: int) -> "QuotaNode":
        """The lowest node, from this one up, whose own subtree has room; else the root."""
        for node in self.path():
            if not node.borrows(pair, amount):
                return node
            amount -= node.unused_guarantee(pair)
        return self.root

    def share(self) -> float:
        """Fair sharing's measure: what it borrows, over its weight."""
        borrowed = self.unweighted_share()
        return borrowed and (borrowed / self.policy.weight if self.policy.weight else inf)

    def unweighted_share(self) -> float:
        """Its largest borrowed fraction of a resource, per mille."""
        if self.parent is None:
            return 0
        borrowed: dict[str, int] = {}
        for pair, used in self.used.items():
            if (excess := used - self.total.get(pair, 0)) > 0:
                borrowed[pair[1]] = borrowed.get(pair[1], 0) + excess
        largest = 0.0
        for resource, amount in borrowed.items():
            pairs = (pair for pair in self.root.total if pair[1] == resource)
            if lendable := sum(self.parent.potential(pair) for pair in pairs):
                largest = max(largest, 1000 * amount / lendable)
        return largest

    def settle(self, root: "QuotaNode") -> None:
        self.root = root
        for child in self.children:
            child.settle(root)
            self.height = max(self.height, child.height + 1)
            for pair, total in child.total.items():
                self.total[pair] = self.total.get(pair, 0) + total - child.guaranteed.get(pair, 0)
        for pair, quota in self.quotas.items():
            if quota.lending_limit is not None and self.parent:
                self.guaranteed[pair] = max(0, self.total[pair] - quota.lending_limit)


class Queue(QuotaNode):
    """A ClusterQueue, which is a leaf of its tree."""

    policy: ClusterQueue

    def __init__(self, policy: ClusterQueue, policies: Policies) -> None:
        super().__init__(policy)
        self.covered = {resource for group in policy.groups for resource in group.resources}
        # Kueue's reason for a false Active condition, and the words for it.
        self.inactive = _why_inactive(policy, policies)
        # What admitted gangs hold, without reservations. It bounds what preemption can free.
        self.by_priority: dict[int, Usage] = {}
        # Under fair sharing, how many of them there are of each size, rounded down.
        self.sizes: dict[tuple[tuple[FlavorResource, int], ...], int] = {}

    def hold(self, priority: int, usage: Usage, sign: int) -> None:
        held = self.by_priority.setdefault(priority, {})
        for pair, amount in usage.items():
            held[pair] = held.get(pair, 0) + sign * amount
        if not any(held.values()):
            del self.by_priority[priority]

    def count_size(self, usage: Usage, sign: int, *, divisible: bool) -> None:
        """Devices are exact, so that gangs which differ in nothing else have one size."""
        devices = {pair for pair, n in usage.items() if n and is_device(pair[1])}

        def least(pair: FlavorResource, amount: int) -> int:
            if divisible or (devices and pair not in devices):
                return 0
            return amount if devices else 1 << (amount.bit_length() - 1)

        size = tuple(sorted((pair, least(pair, n)) for pair, n in usage.items() if n > 0))
        self.sizes[size] = self.sizes.get(size, 0) + sign
        if not self.sizes[size]:
            del self.sizes[size]

    def queues(self) -> Iterator["Queue"]:
        yield self

    def borrowing_height(self, usage: Usage) -> int:
        """How far up the tree this much more would borrow: 0 within nominal quota."""
        return max((self.lender(pair, n).height for pair, n in usage.items() if n), default=0)


class CohortTrees:
    """Every queue and cohort, with nothing used yet."""

    def __init__(self, policies: Policies) -> None:
        boosts = policies.allowances.boosts.values()
        queues = (boosted(queue, boosts) for queue in policies.all(ClusterQueue))
        self.queues = {queue.name: Queue(queue, policies) for queue in queues}
        self.cohorts = {cohort.name: QuotaNode(cohort) for cohort in policies.all(Cohort)}
        for node in [*self.cohorts.values(), *self.queues.values()]:
            if (name := node.policy.cohort) and name not in self.cohorts:
                self.cohorts[name] = QuotaNode(Cohort(name=name))
        nodes = [*self.cohorts.values(), *self.queues.values()]
        for node in nodes:
            if not node.policy.cohort:
                continue
            if not self._loops(node):
                node.parent = self.cohorts[node.policy.cohort]
                node.parent.children.append(node)
            elif isinstance(node, Queue):
                node.inactive = ("CohortCycle", "is under cohorts whose parents form a cycle")
        for node in nodes:
            if node.parent is None:
                node.settle(node)
        for queue in self.queues.values():
            if queue.parent and queue.policy.strategy == "StrictFIFO":
                queue.root.strict.append(queue)
        self.backfilling = [q for q in self.queues.values() if q.policy.books_starts]

    def _loops(self, node: QuotaNode) -> bool:
        visited: set[str] = set()
        name = node.policy.cohort
        while name and name not in visited:
            visited.add(name)
            name = self.cohorts[name].policy.cohort
        return bool(name)


def _why_inactive(queue: ClusterQueue, policies: Policies) -> tuple[str, str] | None:
    if queue.terminating:
        return "Terminating", "is being deleted"
    if queue.stop_policy != "None":
        return "Stopped", f"is stopped (stopPolicy: {queue.stop_policy})"
    names = (entry.flavor for group in queue.groups for entry in group.flavors)
    if missing := [name for name in names if policies.get(Flavor, name) is None]:
        return "FlavorNotFound", f"names a ResourceFlavor that is missing: {', '.join(missing)}"
    if queue.unsupported:
        return "Unsupported", f"uses what Gangline does not support: {queue.unsupported}"
    return next(filter(None, (_check_problem(r.name, policies) for r in queue.checks)), None)


def _check_problem(name: str, policies: Policies) -> tuple[str, str] | None:
    if check := policies.get(AdmissionCheck, name):
        why = why_inactive(check, policies)
        words = f"names AdmissionCheck {name}, which is inactive: {why}"
        return ("AdmissionCheckInactive", words) if why else None
    refused = policies.refused.get(("AdmissionCheck", name))
    state = f"was refused: {refused}" if refused else "does not exist: create it, or take it off"
    return "AdmissionCheckNotFound", f"names AdmissionCheck {name}, which {state}"
