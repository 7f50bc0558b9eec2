"""A plain kube-scheduler: one pod at a time, onto the least allocated node that can take it.

It counts requests for itself rather than with admission's code, so that it can disagree. Only
the choice of devices is shared.
"""

import asyncio
from collections import Counter, defaultdict

from gangline_kube.cluster import Object
from gangline_kube.resources import NODES, PODS
from gangline_ledger.wording import timestamp
from gangline_schemas.base import Amounts
from gangline_schemas.matching import Requirement, Taint, Toleration, untolerated
from gangline_schemas.quantities import to_amounts
from gangline_sim.claims import Claims
from gangline_sim.objects import condition_holds, merged
from gangline_sim.store import Store
from gangline_stack.pod_behaviour import has_finished

# Takes every pod, in a cluster that has never had a node.
IMAGINARY_NODE = "imaginary"


class Scheduler:
    """Binds simulated pods to nodes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._has_had_nodes = False
        self._pending: dict[str, Object] = {}
        # Pods that fitted nowhere, and are not tried again until something is freed.
        self._parked: set[str] = set()
        self._bound: dict[str, tuple[str, Counter[str]]] = {}
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._queued = False
        self._claims = Claims(store, self._try_again)
        store.observe(PODS, self._pod_changed)
        store.observe(NODES, self._node_changed)

    def _node_changed(self, old: Object | None, node: Object | None) -> None:
        self._has_had_nodes = True
        self._try_again()

    def _try_again(self) -> None:
        self._parked.clear()
        self._enqueue()

    def _pod_changed(self, old: Object | None, pod: Object | None) -> None:
        uid = (pod or old or {})["metadata"]["uid"]
        if pod is None or has_finished(pod):
            self._pending.pop(uid, None)
            self._claims.release(uid)
            if uid in self._bound:
                node, requests = self._bound.pop(uid)
                self._used[node].subtract(requests)
                self._parked.clear()
        elif node := pod["spec"].get("nodeName"):
            self._pending.pop(uid, None)
            if uid not in self._bound:
                self._bound[uid] = node, pod_requests(pod["spec"])
                self._used[node].update(self._bound[uid][1])
        elif not pod["spec"].get("schedulingGates"):
            self._pending[uid] = pod
        self._enqueue()

    def _enqueue(self) -> None:
        if self._pending and not self._queued:
            self._queued = True
            asyncio.get_running_loop().call_soon(self._schedule)

    def _schedule(self) -> None:
        for uid, pod in list(self._pending.items()):
            if uid in self._parked:
                continue
            node = self._choose(pod) if self._has_had_nodes else IMAGINARY_NODE
            condition = {
                "type": "PodScheduled",
                "status": str(node is not None),
                "reason": None if node else "Unschedulable",
                "lastTransitionTime": timestamp(self._store.clock.now_ms()),
            }
            if node is None:
                self._parked.add(uid)
            status = {"conditions": [merged({}, condition)]}
            if node or not pod["status"].get("conditions"):
                self._store.put(pod, merged(pod, {"spec": {"nodeName": node}, "status": status}))
        self._queued = False

    def _choose(self, pod: Object) -> str | None:
        """A node, on which its devices are then allocated."""
        spec, demand = pod["spec"], self._claims.demand(pod)
        if demand is None:
            return None
        requests = pod_requests(spec)
        ranked = []
        for node in self._store.all(NODES):
            name = node["metadata"]["name"]
            size, used = to_amounts(node["status"].get("allocatable")), self._used[name]
            counted = (r for r in requests if size.get(r) or r not in demand.extended)
            if all(used[r] + requests[r] <= size.get(r, 0) for r in counted) and _allows(
                node, spec
            ):
                ranked.append((_allocated(used + requests, size), used["pods"], name, node))
        for *_, name, node in sorted(ranked):
            if (claims := self._claims.allocate(node, demand)) is not None:
                self._claims.make(pod, claims)
                return str(name)
        return None


def pod_requests(spec: Object) -> Counter[str]:
    def requests(holder: Object) -> Counter[str]:
        return Counter(to_amounts((holder.get("resources") or {}).get("requests")))

    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        peak |= running + requests(container)
        if container.get("restartPolicy") == "Always":
            running += requests(container)
    running = sum(map(requests, spec["containers"]), running)
    total = Counter({**(running | peak), **requests(spec), "pods": 1})
    return total + Counter(to_amounts(spec.get("overhead")))


def _allocated(used: Amounts, size: Amounts) -> float:
    return sum(used[name] / size[name] for name in ("cpu", "memory") if size.get(name))


def _allows(node: Object, spec: Object) -> bool:
    labels, node_spec = node["metadata"].get("labels", {}), node.get("spec", {})
    taints = map(Taint.model_validate, node_spec.get("taints") or ())
    tolerations = tuple(map(Toleration.model_validate, spec.get("tolerations") or ()))
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return (
        condition_holds(node, "Ready")
        and not node_spec.get("unschedulable")
        and (spec.get("nodeSelector") or {}).items() <= labels.items()
        and untolerated(taints, tolerations) is None
        and (not required or any(_matches(term, node) for term in required["nodeSelectorTerms"]))
    )


def _matches(term: Object, node: Object) -> bool:
    values = {
        "matchExpressions": node["metadata"].get("labels", {}),
        "matchFields": {"metadata.name": node["metadata"]["name"]},
    }
    results = [
        Requirement.model_validate(requirement).matches(values[part])
        for part in values
        for requirement in term.get(part) or ()
    ]
    return bool(results) and all(results)
