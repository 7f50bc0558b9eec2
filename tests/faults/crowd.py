"""Hundreds of gangs that all differ, under churn. Once faults stop, one that fits starts soon."""

import asyncio
from collections import Counter
from itertools import count

import orjson

from gangline_kube.resources import PODS
from gangline_sim.objects import merged
from tests.faults import truth as real
from tests.faults.plan import NODE_GPUS, PRIORITIES, Plan, Queue, Quota
from tests.faults.processes import now_s
from tests.faults.violation import require
from tests.support import scenario_manifests as build

GANGS = 200
# A step is bounded by its work, so a gang at the tail may need a few.
MOST_STEPS = 25
MOST_WAIT_S = 2
_NODES = 8
_CHURNED = 200


class CrowdPlan(Plan):
    """Two queues with no cohort, in which any gang that fits may start, whatever is ahead of it."""

    def __init__(self, random):
        super().__init__(random)
        [flavor] = self.flavors = [random.choice(["elastic", "fixed"])]
        self.nodes = {f"{flavor}-{n}": flavor for n in range(_NODES)}
        quotas = {flavor: Quota(12 if flavor == "elastic" else 18, None, None)}
        options = {"within": random.choice(["Never", "LowerPriority"])}
        self.queues = {name: Queue(name, None, quotas, options) for name in "ab"}
        self.elastic_share, self.views = 0, False

    def manifests(self):
        for manifest in super().manifests():
            if manifest["kind"] == "Configuration":
                manifest["waitForPodsReady"]["blockAdmission"] = False
                manifest["resources"] = {"excludeResourcePrefixes": ["cpu", "memory"]}
            yield manifest

    def gang(self, name):
        pick, between = self.random.choice, self.random.randint
        sizes = {"gpus": pick([1, 1, 2, 4]), "cpu": f"{between(100, 9000)}m"}
        sizes["memory"] = f"{between(100, 90_000)}Mi"
        life = {"run-for": f"{between(5, 40)}s"}
        return [build.job(name, pick("ab"), between(1, 3), pick(PRIORITIES), **sizes, **life)]


class Waits:
    """Times each gang that has never started, from the step after which it fits."""

    def __init__(self, world):
        self._world, self._plan, self._checker = world, world.plan, world.checker
        self._waiting, self._fits_since, self._reserved = {}, {}, set()
        self._serials, self._stranger = count(), None
        self.bounded = False
        self._appended, world.checker.appended = world.checker.appended, self.appended

    def appended(self, topic, offset, value):
        before = self._checker.steps
        self._appended(topic, offset, value)
        if self._checker.steps > before:
            for fact in orjson.loads(value)["facts"]:
                self._take(fact)
            if self.bounded:
                self.check()
                asyncio.get_running_loop().call_soon(self._churn)

    def _take(self, fact):
        uid, kind = fact.get("gang"), fact["type"]
        if kind == "GangQueued":
            [demand], queue = fact["request"]["demands"], fact["request"]["spec"]["queue"]
            size = demand["count"], demand["real"][build.GPU]
            self._waiting[uid] = fact["ref"]["name"], queue, size
        elif kind == "CapacityReserved":
            self._reserved.add(uid)
        elif kind in ("GangAdmitted", "GangAdopted", "GangEnded", "ReservationDropped"):
            self._reserved.discard(uid)
            if kind != "ReservationDropped":
                self._waiting.pop(uid, None)

    def check(self):
        """What a preemptor has reserved is not free, so nobody is timed meanwhile."""
        kinds = set() if self._reserved else {each[1:] for each in self._waiting.values()}
        fitting = {kind for kind in kinds if self._fits(*kind)}
        here = self._checker.steps, now_s()
        self._fits_since = {
            uid: self._fits_since.get(uid, here)
            for uid, each in self._waiting.items()
            if each[1:] in fitting
        }
        for uid, (step, since_s) in self._fits_since.items():
            late = here[0] - step > MOST_STEPS or now_s() - since_s > MOST_WAIT_S
            require(not late, f"fits but waits: {self._waiting[uid]}")

    def _fits(self, queue, size):
        (pods, gpus), [flavor] = size, self._plan.flavors
        holdings = self._checker.holdings.values()
        used = sum(each.gpus() for each in holdings if each.queue == queue)
        if used + pods * gpus > self._plan.queues[queue].quotas[flavor].nominal:
            return False
        planned, running = Counter(), Counter()
        for node, taken, _ in (place for each in holdings for place in each.places()):
            planned[node] += taken
        for pod in filter(real.is_live, self._world.truth.pods()):
            running[pod["spec"].get("nodeName")] += real.gpus(pod)
        free = (NODE_GPUS - max(planned[node], running[node]) for node in self._plan.nodes)
        return flavor == "elastic" or sum(each // gpus for each in free) >= pods

    def _churn(self):
        """A pod of no gang comes or goes after every step, which wakes those that wait for room."""
        store = self._world.store
        if self._stranger:
            store.delete(store.get(PODS, "default", self._stranger))
            self._stranger = None
        elif (serial := next(self._serials)) < _CHURNED:
            self._stranger = f"stranger{serial}"
            template = build.job("", "", cpu=1, gpus=0)["spec"]["template"]
            node = self._plan.random.choice(list(self._plan.nodes))
            place = {"metadata": {"name": self._stranger, "namespace": "default"}}
            store.create(PODS, merged(template, place | {"spec": {"nodeName": node}}))


async def storm(world, users, random):
    """Half of the gangs come under faults, and the rest after."""
    waits = Waits(world)
    for number in range(GANGS // 2):
        await users.submit()
        if number % 25 == 24:
            world.suffer(random.choice(["kill", "pause"]))
            await asyncio.sleep(random.uniform(0, 10))
    world.heal()
    # Longer than any pause or late write.
    await asyncio.sleep(200)
    waits.bounded = True
    for _ in range(GANGS // 2):
        await users.submit()
    for _ in range(120):
        await asyncio.sleep(1)
        waits.check()
    waits.bounded = False
