"""The scheduler that prunes decides exactly as one that asks every gang at every step."""

from random import Random

import pytest

from gangline_ledger.gang import Phase
from gangline_scheduler.assign.assignment import Assignment, Mode
from gangline_scheduler.capacity.quota import Queue
from gangline_scheduler.cycle import backfill, cycle, headroom, outlook, scanning
from gangline_scheduler.cycle.bounds import Bounds
from gangline_scheduler.cycle.decisions import Decisions
from gangline_scheduler.queues import pending
from gangline_scheduler.queues.order import standing_of
from gangline_scheduler.state import indexed
from gangline_schemas import facts as f
from gangline_schemas import policy as p
from gangline_schemas.gangs import Constraints
from gangline_schemas.inputs import Due, PolicySeen, Timer
from gangline_schemas.reasons import Reason, Wait
from tests.support import differing as build
from tests.support.differing import GI, GPU, Driver, admitted, one_queue

MODES = ("plain", "preemption", "fair", "backfill", "mixed")
# In the last, an unrelated pod puts a booking off.
QUICK = (*range(10), 68)
SEEDS = [n if n in QUICK else pytest.param(n, marks=pytest.mark.soak) for n in range(200)]


@pytest.mark.parametrize("seed", SEEDS)
def test_pruning_changes_no_decision(seed, monkeypatch):
    monkeypatch.setattr(cycle.Cycle, "_wake_after", announce_decision)
    # A step that runs out of work decides among the heads that it has found.
    monkeypatch.setattr(cycle.Cycle, "_over_budget", lambda self: self._step.full)
    monkeypatch.setattr(scanning.Scan, "_is_late", lambda self: False)
    monkeypatch.setattr(headroom, "_MANY_ENDS", 2)
    monkeypatch.setattr(headroom, "_SPARE_NODES", 1 + seed % 3)
    pruned = play(seed, Driver())
    ask_everyone(monkeypatch)
    for number, (ours, theirs) in enumerate(zip(pruned, play(seed, Restless()), strict=True)):
        assert ours == theirs, f"after event {number}"
    assert any(isinstance(fact, f.GangAdmitted) for facts in pruned for fact in facts)


def announce_decision(self, head):
    """Like Kueue, the scheduler lets others use what a decision leaves only at the next release.

    One that asks everyone cannot help seeing it at once, so here each decision is an event too.
    """
    for gang in (head.gang, *(victim.gang for victim in head.assignment.victims)):
        self._pending.wake_tree(gang.cluster_queue)
    self._pending.announce("room")


def ask_everyone(monkeypatch):
    """Each gang is a class and a bucket of its own, has no bound, and wakes at each decision.

    A booking supposes every earlier end, and places its head. A search sees every victim.
    """

    def wake_all(self, head):
        self._pending.wake(self._pending.by_name)

    def as_if_tiny(self, usage, sign, divisible):
        self.sizes[tuple(dict.fromkeys(self.quotas, 0).items())] = 1

    monkeypatch.setattr(pending, "bucket_key", lambda gang, preempts: gang.uid)
    monkeypatch.setattr(Bounds, "lack", lambda self, gang, demands: None)
    monkeypatch.setattr(cycle.Cycle, "_wake_after", wake_all)
    monkeypatch.setattr(outlook, "is_additive", lambda capacity: False)
    monkeypatch.setattr(backfill, "asks_of", lambda snapshot, gang, queue: None)
    monkeypatch.setattr(Queue, "count_size", as_if_tiny)
    monkeypatch.setattr(Decisions, "_blocked_today", lambda self, reservations: set())


class Restless(Driver):
    def step(self, inputs):
        queues = self.scheduler._state.pending
        if inputs:
            queues.wake(queues.by_name)
        return super().step(inputs)


def play(seed, driver, events=70):
    """By event, the decisions that followed it. Reasons are journalled when it suits each."""
    rng = Random(seed)
    mode, fixed, nodes = MODES[seed % len(MODES)], seed // len(MODES) % 2, rng.randint(3, 6)
    records, queues = random_cluster(rng, mode, fixed, nodes)
    driver.feed(records)
    strangers, decisions = [], []
    for number in range(events):
        running, waiting = driver.in_phase(), driver.in_phase(Phase.WAITING)
        chance = rng.random()
        if number > 25 and chance < 0.45 and running:
            records = [driver.finished(rng.choice(running))]
        elif number > 25 and chance < 0.5 and waiting:
            records = [build.gone(driver.scheduler.reports.workloads[rng.choice(waiting)])]
        elif chance < 0.6 and strangers:
            records = [build.gone(strangers.pop(0))]
        elif 0.6 < chance < 0.7:
            records = [build.stranger(number, f"n{rng.randrange(nodes)}", rng.randrange(30_000))]
            strangers += records
        else:
            records = [random_gang(rng, 3 * number + n, queues, mode) for n in range(3)]
        facts = driver.feed(records)
        decisions.append([fact for fact in facts if not isinstance(fact, f.GangDeferred)])
    return decisions


def random_cluster(rng, mode, fixed, nodes):
    names = ["a", "b"] if mode == "mixed" or rng.random() < 0.25 else ["a"]
    capacity = "fixed" if fixed else "elastic"
    flavors = [p.Flavor(name=n, capacity=capacity, node_labels={"flavor": n}) for n in names]
    cpu, count = rng.choice([40_000, 96_000]), rng.randint(2, 4)
    machines = [build.node(n, cpu, labels={"flavor": names[n % len(names)]}) for n in range(nodes)]
    share = nodes * rng.choice([8, 8, 10]) // count // len(names)

    def quotas():
        limits = rng.choice([{}, {}, {"borrowing_limit": 6}, {"lending_limit": share // 2}])
        return {
            GPU: p.Quota(nominal=share, **limits),
            "cpu": p.Quota(nominal=share * rng.choice([5000, 30_000, 30_000])),
            "memory": p.Quota(nominal=share * 400 * GI),
        }

    queues = [
        p.ClusterQueue(
            name=f"q{n}",
            cohort=rng.choice(["all", "all", "some"]),
            groups=(build.group(**{name: quotas() for name in names}),),
            namespaces=(),
            **random_policies(rng, mode),
        )
        for n in range(count)
    ]
    fair = mode == "fair" or (mode == "mixed" and rng.random() < 0.3)
    readiness = p.Readiness(enabled=False)
    settings = p.Settings(readiness=readiness, fair_strategies=build.FAIR if fair else ())
    nested = p.Cohort(name="some", cohort="all")
    return build.policy(settings, nested, *flavors, queues=queues) + machines, queues


def random_policies(rng, mode):
    fields = {}
    if mode in ("preemption", "fair", "mixed"):
        within = rng.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"])
        fields |= {"preempt_within": within, "reclaim": rng.choice(["LowerPriority", "Any", "Any"])}
        fields["preempt_to_borrow"] = rng.random() < 0.2
    if mode == "backfill" or (mode == "mixed" and rng.random() < 0.3):
        fields |= {"strategy": "Backfill", "default_time_limit_ms": 3_600_000}
    elif mode == "mixed" and rng.random() < 0.3:
        fields["strategy"] = "StrictFIFO"
    return fields


@pytest.mark.parametrize(
    "seed", [4, *(pytest.param(n, marks=pytest.mark.soak) for n in range(9, 40))]
)
def test_pruning_changes_no_decision_under_shortest_first(seed, monkeypatch):
    plain = random_policies

    def with_orders(rng, mode):
        fields = plain(rng, mode)
        if rng.random() < 0.7:
            fields |= {
                "strategy": "ShortestFirst",
                "max_wait_ms": 1,
                "preempt_within": "LowerPriority",
            }
        return fields

    def some_overdue(gang, policies, waited):
        due = Due(gang=gang.uid, attempt=0, timer=Timer.MAX_WAIT, at_ms=2**60)
        return standing_of(gang, policies, due if gang.ref.name < "j2" else None)

    monkeypatch.setitem(globals(), "random_policies", with_orders)
    monkeypatch.setattr(indexed, "standing_of", some_overdue)
    test_pruning_changes_no_decision(seed, monkeypatch)


def more_seeds(*quick):
    soak = (
        pytest.param(n, marks=pytest.mark.soak) for n in range(10, 110) if n % 5 == quick[0] % 5
    )
    return [*quick, *soak]


@pytest.mark.parametrize("seed", more_seeds(2, 7))
def test_pruning_changes_no_decision_between_equal_shares(seed, monkeypatch):
    """One flat cohort, where shares tie, with weights and with each list of strategies."""
    plain = random_cluster

    def flat(rng, *args):
        records, queues = plain(rng, *args)
        strategies = rng.choice([build.FAIR, build.FAIR[:1], build.FAIR[1:]])
        edits = {
            "ClusterQueue": lambda: {"cohort": "all", "weight": rng.choice([1, 1, 1, 2, 0.3])},
            "Configuration": lambda: {"fair_strategies": strategies},
        }
        for index, each in enumerate(records):
            if edit := edits.get(getattr(each, "source", None)):
                records[index] = each.evolve(policy=each.policy.evolve(**edit()))
        return records, queues

    monkeypatch.setitem(globals(), "random_cluster", flat)
    test_pruning_changes_no_decision(seed, monkeypatch)


# In seed 43, quota is freed for a gang while its bucket sleeps behind a booking.
@pytest.mark.parametrize(
    "seed",
    [5, 43, *(pytest.param(n, marks=pytest.mark.soak) for n in range(60) if n not in (5, 43))],
)
def test_pruning_changes_no_decision_past_a_budget(seed, monkeypatch):
    """Such a gang yields to the first of each bucket, so both schedulers keep their buckets."""
    plain, prune_nothing, bucket_key = random_cluster, ask_everyone, pending.bucket_key

    def with_a_spent_budget(*args):
        records, queues = plain(*args)
        budget = p.Budget(
            name="b", cluster_queue="q0", period="Month", hours={GPU: "0"}, when_spent="IdleOnly"
        )
        return [PolicySeen(source="Budget", uid="b", version=0, policy=budget), *records], queues

    def in_buckets(monkeypatch):
        prune_nothing(monkeypatch)
        monkeypatch.setattr(pending, "bucket_key", bucket_key)
        monkeypatch.setattr(scanning.Scan, "_refuses_all", lambda self, bucket: False)

    monkeypatch.setitem(globals(), "random_cluster", with_a_spent_budget)
    monkeypatch.setitem(globals(), "ask_everyone", in_buckets)
    test_pruning_changes_no_decision(seed, monkeypatch)


def random_gang(rng, number, queues, mode):
    pods, gpus, fields = rng.choice([1, 1, 2, 4]), rng.choice([0, 1, 1, 2, 2, 4, 8]), {}
    options = {"active_deadline_ms": rng.choice([None, rng.randrange(60_000, 7_200_000)])}
    if mode == "mixed" and rng.random() < 0.2:
        fields = rng.choice(
            [{"min_count": 1}, {"constraints": Constraints(node_selector={"flavor": "b"})}]
        )
    elif mode == "mixed" and rng.random() < 0.1:
        options["flavor_order"] = ("b", "a")
    pod_sets = [build.pod_set(rng, pods, gpus, **fields)]
    if rng.random() < 0.1:
        pod_sets.append(build.pod_set(rng, 1, 0, name="launcher"))
    return build.gang(number, rng.choice(queues).name, tuple(pod_sets), rng.randrange(3), **options)


def refuse_unless(monkeypatch, allowed):
    """A refusal of a type that the waking knows nothing about."""
    assign = scanning.FlavorAssigner.assign

    def refusing(self):
        if allowed(self._gang):
            return assign(self)
        return Assignment(Mode.NO_FIT, {}, objection=Reason(type=Wait.GATED))

    monkeypatch.setattr(scanning.FlavorAssigner, "assign", refusing)


def test_a_refusal_of_an_unknown_type_is_woken_by_any_input(monkeypatch):
    driver, rng, allowed = Driver(), Random(0), set()
    one_queue(driver, gpus=8)
    refuse_unless(monkeypatch, lambda gang: gang.ref.name in allowed)
    assert not admitted(
        driver.feed([build.gang(n, "q", (build.pod_set(rng, 1, 1),)) for n in (1, 2)])
    )
    allowed.add("j2")
    assert admitted(driver.feed([build.stranger(0, None)])) == ["j2"]


@pytest.mark.parametrize("lucky", ["j0", "j299"])
def test_the_front_and_the_tail_are_reached_though_every_step_wakes_everyone(monkeypatch, lucky):
    driver, rng, allowed = Driver(), Random(0), set()
    one_queue(driver, gpus=8)
    refuse_unless(monkeypatch, lambda gang: gang.ref.name in allowed)
    driver.feed([build.gang(n, "q", (build.pod_set(rng, 1, 1),)) for n in range(300)])
    for module in (cycle, scanning):
        monkeypatch.setattr(module, "STEP_WORK", 2000)

    def churn(steps):
        pods = (driver.inputs([build.stranger(n, None)]) for n in range(steps))
        return [fact for inputs in pods for fact in driver.step(inputs)]

    churn(2)
    assert driver.scheduler.busy
    allowed.add(lucky)
    assert admitted(churn(1 if lucky == "j0" else 10)) == [lucky]


def test_preemptors_all_start_though_each_step_has_work_for_only_one(monkeypatch):
    driver, rng = Driver(), Random(0)
    one_queue(driver, gpus=8, preempt_within="LowerPriority")
    driver.feed([build.gang(n, "q", (build.pod_set(rng, 1, 1),)) for n in range(8)])
    monkeypatch.setattr(cycle, "STEP_WORK", 1)
    facts = driver.feed([build.gang(n, "q", (build.pod_set(rng, 1, 1),), 1) for n in range(8, 16)])
    assert admitted(facts) == [f"j{n}" for n in range(8, 16)]


def test_a_queue_that_begins_to_preempt_keeps_its_whole_backlog_in_order():
    driver, rng = Driver(), Random(0)
    one_queue(driver, gpus=1)
    priorities = [0] * 700 + [1]
    driver.feed([build.gang(0, "q", (build.pod_set(rng, 1, 1),))])
    sized = ((build.pod_set(rng, 1, 1),) for _ in priorities)
    driver.feed([build.gang(n, "q", next(sized), p) for n, p in enumerate(priorities, 1)])
    one_queue(driver, gpus=1, preempt_within="LowerPriority")
    [running] = driver.in_phase()
    assert driver.scheduler.reports.gangs[running].ref.name == "j701"
    for name in ("j0", "j1", "j2"):
        assert admitted(driver.feed([driver.finished(driver.in_phase()[0])])) == [name]
