"""What must hold once faults have stopped."""

from collections import Counter

from gangline_kube.resources import WORKLOADS
from gangline_log import replay
from gangline_log.history import usage_rows
from gangline_scheduler import Scheduler
from gangline_schemas import keys
from gangline_schemas.topics import Topic
from gangline_sim.objects import condition_holds
from tests.faults import truth as real
from tests.faults.plan import NODE_GPUS
from tests.faults.users import view_of
from tests.faults.violation import require
from tests.faults.world import LONGEST_JUMP_S
from tests.support.replay import state_at
from tests.support.scenario_manifests import GPU

# Longer than any timer, even one that a clock running ahead has set.
_QUIET_MS = (LONGEST_JUMP_S + 100) * 1000
_MOST_ROUNDS = 30


async def check(world, plan, users):
    await world.advance(1000 * world.weather.outage_s("api"))
    users.regain_nodes()
    await _rest(world)
    _check_at_rest(world, plan)
    _clear_the_hopeless(world, plan)
    for _ in range(_MOST_ROUNDS):
        ran = users.finish_pods()
        await _rest(world)
        _check_at_rest(world, plan)
        if not (ran or _clear_the_hopeless(world, plan) or users.finish_pods()):
            break
    _check_all_ran(world)
    await _check_replay(world)


async def _rest(world):
    for _ in range(_MOST_ROUNDS):
        before = world.store.version, world.records
        await world.advance(_QUIET_MS)
        if before == (world.store.version, world.records):
            world.note("at rest")
            return
    require(False, "never at rest")


def _check_at_rest(world, plan):
    truth, holdings = world.truth, world.checker.holdings.values()
    charged, used = Counter(), Counter()
    for holding in holdings:
        for flavor in plan.flavors:
            charged[holding.name.partition("-")[0], flavor] += holding.gpus(flavor)
    # By now a pod that is still terminating is stuck, and holds only its node.
    for pod in filter(real.is_staying, truth.pods()):
        name, node = real.gang_of(pod), pod["spec"].get("nodeName")
        # Nobody can tell whose an orphan is that Gangline never started.
        if node and (real.label(pod, keys.ATTEMPT) or truth.workload(name)):
            used[name, plan.nodes[node]] += real.gpus(pod)
    guessed = {holding.name.partition("-")[0] for holding in holdings if holding.adopted}
    for (name, flavor), gpus in used.items():
        flavors = plan.flavors if name in guessed else [flavor]
        require(gpus <= sum(charged[name, f] for f in flavors), f"runs uncharged: {name} {flavor}")
    for holding in holdings:
        _check_holding(truth, holding)
    for view in world.store.all(WORKLOADS):
        why = world.checker.inactive.get(view_of(view), "User")
        switched_on = view["spec"].get("active") is not False and not condition_holds(
            view, "Finished"
        )
        require(why == "User" or not switched_on, f"shown as active: {view_of(view)} {why}")
    state = world.leader().state
    for gang in state.ledger.gangs.values():
        require(gang.reason or not gang.queued, f"waits with no reason: {gang.ref}")
    missed = Scheduler(state.copy()).step([], world.clock.now_ms())
    missed = [f"{f.type} {getattr(f, 'ref', '')}" for f in missed if f.type != "GangDeferred"]
    require(not missed, f"a fresh look finds more to do: {missed}")


def _check_holding(truth, holding):
    name = holding.name.partition("-")[0]
    pods = [pod for pod in truth.pods(name) if real.is_staying(pod)]
    workload = truth.workload(name)
    may_be_empty = holding.elastic or (workload and not real.wanted(workload))
    require(pods or (may_be_empty and not holding.pods), f"charged for nothing: {holding.name}")
    if holding.ended:
        return
    spared = _is_spared(holding, workload, pods)
    if workload is None:
        started = [pod for pod in pods if real.label(pod, keys.ATTEMPT)]
        ready = all(condition_holds(pod, "Ready") for pod in started)
        require(ready or spared, f"up in part: {name}")
        return
    # Suspending a Job without completions that has a succeeded pod would complete it.
    evictable = "completions" in workload["spec"] or not workload["status"].get("succeeded")
    if evictable:
        whole = real.is_ready(workload) or _has_its_minimum(holding, workload, pods)
        require(whole or spared, f"up in part: {name}")
        require(holding.gpus() <= sum(real.wanted(workload)), f"charged too much: {name}")


def _has_its_minimum(holding, workload, pods):
    least = int(real.annotation(workload, keys.MIN_PARALLELISM) or holding.fewest_pods)
    ready = sum(condition_holds(pod, "Ready") for pod in pods)
    return holding.elastic and ready >= min(least, holding.fewest_pods)


def _is_spared(holding, workload, pods):
    """A service or a gang of one that has been ready is left alone while a pod of it runs."""
    service = real.annotation(workload or pods[0], keys.WORKLOAD_TYPE) == "service"
    running = any(pod["status"]["phase"] == "Running" for pod in pods)
    return holding.was_ready and running and (service or holding.granted_pods == 1)


def _waiting(world):
    """Each gang that wants to start, with its queue and its pods' GPUs."""
    truth = world.truth
    for workload in truth.workloads():
        if real.is_suspended(workload) and not real.has_ended(workload):
            yield [workload], real.wanted(workload)
    for name in dict.fromkeys(real.gang_of(p) for p in truth.pods() if real.label(p, real.GROUP)):
        pods = [pod for pod in truth.pods(name) if pod["status"]["phase"] != "Failed"]
        pods = [pod for pod in pods if pod["metadata"]["uid"] not in truth.superfluous]
        gated = [pod for pod in pods if pod["spec"].get("schedulingGates")]
        running = [pod for pod in pods if real.is_live(pod) and pod not in gated]
        if gated and not running and len(pods) >= int(real.annotation(pods[0], real.GROUP_SIZE)):
            yield gated, [real.gpus(pod) for pod in gated]


def _clear_the_hopeless(world, plan):
    """Delete what may never fit or never end, since it can rightly hold others up."""
    doomed = []
    for items, sizes in _waiting(world):
        queue = plan.queues[real.label(items[0], keys.QUEUE)]
        machines = sum(-(-n // (NODE_GPUS // size)) for size, n in Counter(sizes).items())
        if not any(
            sum(sizes) <= quota.nominal and machines <= plan.node_count(flavor)
            for flavor, quota in queue.quotas.items()
        ):
            doomed += items
    for job in filter(real.is_elastic, world.truth.workloads()):
        pods = list(filter(real.is_staying, world.truth.pods(real.gang_of(job))))
        stalled = not (real.is_suspended(job) or real.has_ended(job)) and all(
            map(real.is_gated, pods)
        )
        # One that cannot be suspended any more is held by keeping its pods gated.
        held = real.gang_of(job) in world.checker.inactive
        if stalled and (held or not _has_room_to_grow(plan, job)):
            doomed.append(job)
    for pod in world.truth.pods():
        orphan = not real.label(pod, real.GROUP) and not world.truth.workload(real.gang_of(pod))
        if orphan and pod["status"]["phase"] == "Pending":
            doomed.append(pod)
    for item in doomed:
        world.note(f"user: give up on {item['metadata']['name']}")
        world.store.delete(item)
    return bool(doomed)


def _has_room_to_grow(plan, job):
    """Whether an elastic Job that runs no pod wants some, and every flavor could hold them."""
    sizes, queue = real.wanted(job), plan.queues[real.label(job, keys.QUEUE)]
    machines = -(-sum(sizes) // NODE_GPUS)
    return bool(sizes) and all(
        sum(sizes) <= quota.nominal and machines <= plan.node_count(flavor)
        for flavor, quota in queue.quotas.items()
    )


def _check_all_ran(world):
    require(not world.checker.holdings, f"left charged: {list(world.checker.holdings.values())}")
    views = world.store.all(WORKLOADS)
    switched_off = {view_of(view) for view in views if view["spec"].get("active") is False}
    for (first, *_), _ in _waiting(world):
        name = real.gang_of(first)
        asked = real.annotation(first, keys.HOLD) or name in switched_off
        spent = world.checker.inactive.get(name, "User") != "User"
        require(asked or spent, f"fits but never ran: {name}")


async def _check_bills(world):
    billed, checker = Counter(), world.checker
    async for row in usage_rows(world.log, world.clock.now_ms()):
        for span in (span for span in row.spans if span.resource == GPU):
            billed[row.ref.name.partition("-")[0]] += span.amount * (span.to_ms - span.from_ms)
    for name in sorted({*billed, *checker.lives.names()}):
        least, most = checker.lives.bounds(name, checker.log_began_s, world.skew_s, 0)
        gpu_s = billed[name] / 1000
        require(gpu_s <= most, f"billed too much: {name}, {gpu_s} GPU-seconds for {most:.3f}")
        require(gpu_s >= least, f"billed too little: {name}, {gpu_s} GPU-seconds for {least:.3f}")


async def _check_replay(world):
    log, whole = world.log, world.log.whole
    verified = await replay.verify(whole)
    require(verified.steps and not verified.skipped, f"steps were not verified: {verified}")
    if (await log.bounds(Topic.JOURNAL)).first:
        await replay.verify(log)
    live = list(world.leader().state.dump())
    for source, words in ((log, "a snapshot"), (whole, "a full replay")):
        state, _ = await state_at(source)
        require(list(state.dump()) == live, f"state differs: the leader's and that from {words}")
