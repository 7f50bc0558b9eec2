"""A budget or a boost that names what its queue lacks would silently do nothing."""

from gangline_ledger.policies import Policies
from gangline_schemas.documents import FieldPath
from gangline_schemas.policy import Boost, Budget, ClusterQueue


def reference_problem(policy: Budget | Boost, policies: Policies) -> tuple[FieldPath, str] | None:
    if (name := policy.cluster_queue) is None:
        return None
    if (queue := policies.get(ClusterQueue, name)) is None:
        return (
            "spec",
            "clusterQueue",
        ), f"there is no ClusterQueue {name}; create it or fix the name"
    pairs = [(e.flavor, r) for group in queue.groups for e in group.flavors for r in e.quotas]
    if isinstance(policy, Budget):
        covered = dict.fromkeys(resource for _, resource in pairs)
        for resource in policy.hours:
            if resource not in covered:
                fix = f"name one of {', '.join(covered)}"
                return ("spec", "hours"), f"ClusterQueue {name} has no quota for {resource}; {fix}"
        return None
    for index, each in enumerate(policy.extra):
        if (each.flavor, each.resource) not in pairs:
            return ("spec", "quotas", index), (
                f"ClusterQueue {name} has no quota for {each.resource} on"
                f" {each.flavor}; fix the names, or list it there with a nominalQuota of 0"
            )
    return None
