"""Work that grows with the cluster is done in pieces, and decides nothing differently."""

from random import Random

from gangline_scheduler import Scheduler, StoredState
from gangline_scheduler.capacity.devices import inventory
from gangline_schemas import facts as f
from gangline_schemas import policy as p
from gangline_schemas.api.policies import to_policy
from gangline_stack.devices import DRIVER, device_class, gpu_slices
from gangline_watcher.devices import project_slice
from tests.support import differing as build
from tests.support.devices import request, template

NODES = 500


class InPieces(build.Driver):
    pauses = 0

    def step(self, inputs):
        self.pauses += len([*self.scheduler.preparing(inputs, self.now_ms)])
        return self.scheduler.decide()


def cluster(driver_type):
    driver = driver_type(Scheduler(stored := StoredState()))
    quotas = {name: p.Quota(nominal=2**60) for name in (DRIVER, "cpu", "memory")}
    queue = p.ClusterQueue(name="q", groups=(build.group(gpu=quotas),), namespaces=())
    templates = template("any", request(2)), template("low", request(2, "gpu.index < 2"))
    objects = map(to_policy, (device_class(), *templates))
    settings = p.Settings(readiness=p.Readiness(enabled=False))
    flavor = p.Flavor(name="gpu", capacity="fixed")
    driver.feed(build.policy(settings, flavor, *objects, queues=[queue]))
    driver.feed([build.node(n) for n in range(NODES)])
    driver.feed([project_slice(*gpu_slices(f"n{n}", 4)) for n in range(NODES)])
    driver.feed([claiming(n, "any") for n in range(5)])
    return driver, stored


def claiming(number, claim):
    pod_set = build.pod_set(Random(number), 20, 0)
    return build.gang(number, "q", (pod_set.evolve(shape=pod_set.shape.evolve(claims=(claim,))),))


def test_a_new_leader_that_works_in_pieces_decides_as_one_that_does_not():
    (whole, its_state), (pieces, stored) = cluster(build.Driver), cluster(InPieces)
    whole.scheduler, pieces.scheduler = Scheduler(its_state), Scheduler(stored, load=False)
    pieces.pauses = len([*pieces.scheduler.loading()])
    for number, claim in enumerate(("any", "low"), 5):
        facts = pieces.feed([claiming(number, claim)])
        assert facts == whole.feed([claiming(number, claim)])
        assert any(isinstance(fact, f.GangAdmitted) for fact in facts)
    assert pieces.pauses and pieces.scheduler.work == whole.scheduler.work


def test_a_new_attribute_is_learnt_before_the_step_decides(monkeypatch):
    (driver, _), shaped, shape_of = cluster(InPieces), [], inventory.shape_of
    monkeypatch.setattr(inventory, "shape_of", lambda *args: shaped.append(1) or shape_of(*args))
    pieces = driver.scheduler.preparing(driver.inputs([claiming(5, "low")]), 0)
    by_pause = [len(shaped) for _ in pieces]
    assert 0 < by_pause[0] < NODES / 2 and len(shaped) == NODES
    assert any(isinstance(fact, f.GangAdmitted) for fact in driver.scheduler.decide())
    assert len(shaped) == NODES
