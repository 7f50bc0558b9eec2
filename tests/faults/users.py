"""What people, and their hardware, do to gangs. Each deed notes which stops it makes fair."""

from itertools import count

from gangline_kube.resources import JOBS, NODES, PODS, WORKLOADS
from gangline_schemas import keys
from gangline_sim.objects import copied, resource_of
from tests.faults import truth as real
from tests.faults.plan import PRIORITIES
from tests.support.scenario_manifests import behaviour

DEEDS = (
    *("scale", "reprioritize", "suspend", "unsuspend", "hold", "switch", "copy", "delete"),
    *("orphan", "end_pod", "delete_pod", "replace_pods", "lose_node", "rescale"),
)


class Users:
    def __init__(self, world, plan, truth, random):
        self._world, self._store, self._plan, self._truth = world, world.store, plan, truth
        self._random, self._names = random, (f"g{n}" for n in count())
        self._groups, self._copies = {}, set()
        # The gang that the next deed falls on, if it can.
        self.target = None

    async def submit(self):
        name = next(self._names)
        manifests = self._plan.gang(name)
        if manifests[0]["kind"] == "Pod":
            self._groups[name] = manifests
        self._world.note(f"{name} is submitted")
        self._world.note(manifests[0])
        for manifest in manifests:
            await self._world.cluster.create(resource_of(manifest), manifest)

    async def scale(self):
        rigid = [job for job in self._jobs() if not real.is_elastic(job)]
        if job := self._pick("scale", rigid, "SpecChanged"):
            least = 2 if real.annotation(job, keys.MIN_PARALLELISM) else 1
            # Past the hold too, since it does not stop other kinds as they grow.
            edit = self._random.choice([self._edit, self._store.patch])
            edit(job, {"spec": {"parallelism": self._random.randint(least, 3)}})
            name = job["metadata"]["name"]
            if real.is_suspended(self._truth.workload(name)) and not real.is_suspended(job):
                # If it is scaled back before we look, only the hold's suspension is left to see.
                self._truth.excuses[name].add("Suspended")

    async def rescale(self):
        """An elastic Job, which is no excuse for a stop unless it was started without gates."""
        if job := self._pick("rescale", list(filter(real.is_elastic, self._jobs()))):
            if not (real.is_suspended(job) or real.is_gated(job["spec"]["template"])):
                self._truth.excuses[real.gang_of(job)].update(("SpecChanged", "Suspended"))
            size = self._random.choice([0, 1, 1, 2, 2, 3, 4, 5])
            self._world.note(f"user: to {size} pods")
            self._edit(job, {"spec": {"parallelism": size}})

    async def reprioritize(self):
        if workload := self._pick("reprioritize", self._unfinished()):
            labels = {keys.PRIORITY_CLASS: f"p{self._random.choice(PRIORITIES)}"}
            self._edit(workload, {"metadata": {"labels": labels}})

    async def suspend(self):
        running = [w for w in self._unfinished() if not real.is_suspended(w)]
        if workload := self._pick("suspend", running, "Suspended"):
            self._edit(workload, _suspension(workload, True))

    async def unsuspend(self):
        """Past the hold, as where none is installed."""
        held = [w for w in self._unfinished() if real.is_suspended(w)]
        if workload := self._pick("unsuspend", held, "NotAdmitted"):
            self._store.patch(workload, _suspension(workload, False))

    async def hold(self):
        if workload := self._pick("hold or release", self._unfinished(), "Deactivated"):
            value = None if real.annotation(workload, keys.HOLD) else "true"
            self._edit(workload, {"metadata": {"annotations": {keys.HOLD: value}}})

    async def switch(self):
        views = self._store.all(WORKLOADS)
        targeted = [view for view in views if view_of(view) == self.target]
        if view := self._random.choice(targeted or views or [None]):
            name, active = view_of(view), view["spec"].get("active") is False
            self._world.note(f"user: set active to {active} on {name}")
            self._truth.excuses[name].add("Deactivated")
            self._store.patch(view, {"spec": {"active": active}})

    async def copy(self):
        """As `kubectl get -o yaml`, renamed and created again, through the hold or past it."""
        if job := self._pick("copy", [job for job in self._jobs() if real.stamp(job)[0]]):
            name, body = next(self._names), copied(job)
            marks = {key: body["metadata"][key] for key in ("labels", "annotations")}
            body["metadata"] = marks | {"name": name}
            self._copies.add(name)
            if real.annotation(job, keys.HOLD):
                self._truth.excuses[name].add("Deactivated")
            if self._random.random() < 0.5:
                await self._world.cluster.create(JOBS, body)
            else:
                self._world.note(f"{name} passes the hold")
                self._truth.excuses[name].add("NotAdmitted")
                self._store.create(JOBS, body)

    async def delete(self):
        if workload := self._pick("delete", self._truth.workloads()):
            self._store.delete(workload)

    async def orphan(self):
        originals = [job for job in self._jobs() if real.gang_of(job) not in self._copies]
        if job := self._pick("orphan", originals):
            self._store.delete(job, orphan=True)

    async def end_pod(self):
        how = self._random.choice(["run-for", "fail-after"])
        if pod := self._pick(f"end by {how}", self._running_pods()):
            self._store.patch(pod, {"metadata": {"annotations": behaviour({how: "0s"})}})

    async def delete_pod(self):
        pods = [pod for pod in self._truth.pods() if real.is_live(pod)]
        if pod := self._pick("delete", pods):
            self._truth.taken_away.add(pod["metadata"]["uid"])
            if real.label(pod, real.GROUP):  # A group is its pods, so this edits it.
                self._truth.excuses[real.gang_of(pod)].add("SpecChanged")
            self._store.delete(pod)

    async def replace_pods(self):
        """As a pod group's owner does, for those that failed or went."""
        for name, manifests in self._groups.items():
            pods = [pod for pod in self._truth.pods(name) if not real.is_leaving(pod)]
            if pods and all(pod["status"]["phase"] == "Succeeded" for pod in pods):
                continue  # A pod added to a group that has succeeded rightly stays gated.
            for manifest in manifests[sum(pod["status"]["phase"] != "Failed" for pod in pods) :]:
                self._world.note(f"user: replace a pod of {name}")
                if any(pod["status"]["phase"] == "Succeeded" for pod in pods):
                    # It may stand for one that was done, whose share has been returned.
                    self._truth.excuses[name].add("SpecChanged")
                self._truth.added[name] += 1
                await self._world.cluster.create(PODS, manifest)

    async def lose_node(self):
        if node := self._pick("lose or regain", list(map(self._plan.node, self._plan.nodes))):
            if old := self._store.find(NODES, "", node["metadata"]["name"]):
                self._excuse_loss(node["metadata"]["name"])
                self._store.delete(old)
            else:
                self._store.create(NODES, node)

    def _excuse_loss(self, node):
        """A group is its pods, and an operator makes a succeeded pod again once it is gone."""
        for pod in self._truth.pods():
            changes_it = real.label(pod, real.GROUP) or pod["status"]["phase"] == "Succeeded"
            if changes_it and pod["spec"].get("nodeName") == node:
                self._truth.excuses[real.gang_of(pod)].add("SpecChanged")

    def regain_nodes(self):
        for name in self._plan.nodes:
            if not self._store.find(NODES, "", name):
                self._store.create(NODES, self._plan.node(name))

    def finish_pods(self):
        """Returns whether any ran."""
        pods = self._running_pods()
        for pod in pods:
            self._store.patch(pod, {"metadata": {"annotations": behaviour({"run-for": "0s"})}})
        return bool(pods)

    def _running_pods(self):
        return [pod for pod in self._truth.pods() if pod["status"]["phase"] == "Running"]

    def _unfinished(self):
        return [w for w in self._truth.workloads() if not real.has_ended(w)]

    def _jobs(self):
        return [w for w in self._unfinished() if w["kind"] == "Job"]

    def _pick(self, deed, items, *excuses):
        targeted = [item for item in items if real.gang_of(item) == self.target]
        if item := self._random.choice(targeted or items or [None]):
            self._world.note(f"user: {deed} {item['metadata']['name']}")
            self._truth.excuses[real.gang_of(item)].update(excuses)
        return item

    def _edit(self, item, patch):
        self._store.patch(item, patch, review=self._world._review)


def view_of(workload):
    """The gang that a Workload shows: it is named `g1`, or `job-g1-HASH`."""
    parts = workload["metadata"]["name"].split("-")
    return parts[len(parts) > 1]


def _suspension(workload, value):
    patch = {"suspend": value}
    return {"spec": patch if workload["kind"] == "Job" else {"runPolicy": patch}}
