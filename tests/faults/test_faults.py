"""A fixed sample of seeds, and proof that the checker can fail."""

import asyncio
import logging
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import structlog

from gangline_admission.applier.timeout_guard import TimeoutGuard
from gangline_kube import objects
from gangline_kube.resources import JOBS
from gangline_ledger.gang import Phase
from gangline_scheduler.cycle.bounds import Bounds
from gangline_scheduler.cycle.decisions import Decisions
from gangline_scheduler.lifecycle import arrival, release
from gangline_scheduler.lifecycle.table import RULES
from gangline_scheduler.state.buffer import StepBuffer
from gangline_scheduler.state.cache import Cache
from gangline_sim import loop
from gangline_sim.what_if.history import read_history
from gangline_sim.what_if.play import play as replay
from gangline_workloads.kinds import suspendable
from tests.faults import crowd
from tests.faults.run import excused_share, play
from tests.faults.violation import Violation
from tests.faults.wires import FaultyCluster
from tests.support import scenario_manifests as build
from tests.support.what_if import report_on

SAMPLE = range(40)
ONCE_FAILED = (
    # A gated group after a lost log, a replaced elastic gang, a group's second life and a stray's.
    *(66, 150, 237, 268),
    # An elastic gang is left with only pods that are stuck.
    *(1096, 1157, 12269, 14574),
    # An adopted gang's machines are in two partitions.
    12161,
    # A Job with no completions has a success and a gated pod, whose siblings will never be made.
    14903,
    # Admission's clock is behind at a start, and the gang's pods then wait long at our gate.
    30208,
    # A gang is short of a pod when its last one succeeds, and a slow starter's pod exits well.
    *(31020, 31190, 31364),
    # A Job's watch lags while its last pod exits, and a stuck pod is taken for a spare one.
    *(11318, 12509, 13219),
    # A victim finishes before it is stopped, and another's release has a third gang reviewed.
    *(10189, 10358),
    # The leader that starts a gang has a slow clock, and the next has not.
    32962,
    # A victim is deleted without its pods.
    40172,
    # A gang moves for ever past its own stuck pods, and two evict each other by a pool and a queue.
    *(40821, 43451),
    # A Job is held that has only gated pods, and a group's finished pods go during a lost watch.
    *(40968, 41546),
    # A pin lands on an orphan, whose machine another gang has just been given.
    43844,
    # A reserved node has a neighbour's terminating pod, or pods that were started by hand.
    *(44365, 51032, 54335, 46465, 46717, 46827),
    # A Job that wants no pods is started by hand.
    50497,
    # A copy's pods bear the original's uid, a gang asks for less, and orphans are off their plan.
    *(45472, 48673, 49174),
    # A Job's watch lags for all of its life, and the Job has yet to count a pod's success.
    49679,
    # A Job is suspended and resumed unseen, and its pods are slow to die.
    56798,
    # A Job is scaled to zero and back during its controller's backoff.
    64341,
)
# Any change in the services' awaits changes what a seed plays, so each break is searched for.
SEARCHED = range(400)
played = cache(play)


@pytest.fixture(autouse=True)
def quiet():
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))


@pytest.mark.parametrize("seed", [*SAMPLE, *ONCE_FAILED])
def test_invariants_hold_under_faults_and_gangs_run_once_they_stop(seed):
    assert played(seed).facts["GangQueued"]


def test_under_a_quarter_of_the_gangs_ever_have_an_excuse_for_a_timeout(capsys):
    # The share is about a fifth, and the sample alone would stray past a quarter by chance.
    excused = sum(played(seed).excused for seed in range(100))
    admitted = sum(played(seed).admitted for seed in range(100))
    with capsys.disabled():
        print(f"\n{excused_share(excused, admitted)}")
    assert 0 < excused < admitted / 4


@pytest.mark.parametrize("seed", SAMPLE)
def test_what_if_finds_no_difference_where_nothing_that_matters_is_changed(seed):
    history = loop.run(read_history(played(seed).log))
    unused = build.cluster_queue("unused", flavors={"elastic": {"gpus": 0}})
    for change in ([], [unused]):
        report = report_on(history, change)
        assert report["affected"] == 0
        assert all(row["actual"] == row["whatIf"] for row in (report["total"], *report["queues"]))


def test_the_replay_that_what_if_rests_on_follows_most_gangs_through_faults():
    """The rest met what it does not replay, such as a late write or a start past the hold."""
    missed = gangs = 0
    for seed in SAMPLE:
        history = loop.run(read_history(played(seed).log))
        again = replay(history, {}).gangs
        for uid, fate in history.actual.gangs.items():
            missed += uid not in again or fate.differs_from(again[uid])
            gangs += 1
    assert missed < gangs / 6


def test_a_seed_writes_the_same_log_in_another_process():
    other = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    elsewhere = subprocess.run(
        [sys.executable, "-m", "tests.faults", "--seed", "3"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": other},
        capture_output=True,
        text=True,
        check=True,
    )
    assert play(3).digest in elsewhere.stdout


def release_on_the_stamp(monkeypatch):
    """Quota must be held until the pods are gone."""
    monkeypatch.setitem(RULES, Phase.DRAINING, (release.released,))


def write_unconditionally(monkeypatch):
    """A write must be conditional on the version at which its stamp was read."""

    async def patch_anyway(cluster, resource, live, patch, *, status=False):
        address = live["metadata"].get("namespace", ""), live["metadata"]["name"]
        return await cluster.patch(resource, *address, patch, status=status)

    for module in (objects, suspendable):
        monkeypatch.setattr(module, "patch_unchanged", patch_anyway)


def time_out_at_once(monkeypatch):
    """A timeout must wait for unbroken contact, and for us to have seen the gang's pods."""

    async def always(self, gang, live):
        return True

    monkeypatch.setattr(TimeoutGuard, "is_due", lambda self, gang: True)
    monkeypatch.setattr(TimeoutGuard, "was_judged_as_it_is", always)


def forget_deletions(monkeypatch):
    """A deletion must leave a tombstone."""
    remove = Cache._remove

    def without_trace(self, source, uid, version):
        changes = remove(self, source, uid, version)
        del self._tombstones[source][uid]
        return changes

    monkeypatch.setattr(Cache, "_remove", without_trace)


def decide_before_listing(monkeypatch):
    """Nothing may be decided before every kind has been listed."""
    monkeypatch.setattr(Cache, "unlisted", lambda self: [])
    _list_jobs_late(monkeypatch)


def _list_jobs_late(monkeypatch):
    """A fault that the weather seldom brings just when the log has been emptied."""
    listing = FaultyCluster.list

    async def late(self, resource, *arguments, **options):
        if resource == JOBS and self._weather.odds:
            await asyncio.sleep(40)
        async for page in listing(self, resource, *arguments, **options):
            yield page

    monkeypatch.setattr(FaultyCluster, "list", late)


def queue_an_ending_job(monkeypatch):
    """A Job between FailureTarget and Failed must not be taken for a new gang."""
    monkeypatch.setattr(arrival, "_is_over", lambda status: False)


def keep_a_preemptor_waiting(monkeypatch):
    """A preemptor must start once its victims have gone."""
    fits_today = Decisions.fits_today

    def unless_reserved(self, gang, grant):
        return not gang.reservation and fits_today(self, gang, grant)

    monkeypatch.setattr(Decisions, "fits_today", unless_reserved)


def bill_until_noticed(monkeypatch):
    """A bill must end when the pods did, however late that is seen."""
    _shift_bills(monkeypatch, lambda bill, now_ms: {"at_ms": max(bill.at_ms, now_ms)})


def bill_half(monkeypatch):
    """A bill must cover all the time that the pods were seen to run."""
    _shift_bills(monkeypatch, lambda bill, _: {"since_ms": (bill.since_ms + bill.at_ms) // 2})


def _shift_bills(monkeypatch, changes):
    billing = StepBuffer.billing

    def shifted(self, *arguments, **options):
        bill = billing(self, *arguments, **options)
        return bill.model_copy(update=changes(bill, self.now_ms))

    monkeypatch.setattr(StepBuffer, "billing", shifted)


# Each break, the troubles that bring it out, and what the checker then says.
BREAKS = [
    (release_on_the_stamp, "suspend", "released under a pod"),
    (write_unconditionally, "duplicate suspend", "a stamp went back"),
    (time_out_at_once, "jump_clock outage lag slow reprioritize", "a healthy gang timed out"),
    (forget_deletions, "duplicate delete jump_clock", "charged for nothing|left charged"),
    (decide_before_listing, "lag empty_log reprioritize", "before adopting|uncharged"),
    (queue_an_ending_job, "end_pod slow corrupt", "ended twice"),
    (keep_a_preemptor_waiting, "reprioritize slow corrupt", "a preemptor did not start"),
]


@pytest.mark.parametrize(("break_rule", "focus", "complaint"), BREAKS)
def test_the_checker_catches_a_broken_rule(break_rule, focus, complaint, monkeypatch):
    break_rule(monkeypatch)
    for seed in SEARCHED:
        try:
            play(seed, focus=focus.split())
        except Violation as violation:
            if re.search(complaint, str(violation)):
                return
    pytest.fail("No seed showed it.")


@pytest.mark.parametrize("seed", range(4))
def test_only_an_attempts_own_answers_start_it_and_no_request_outlives_it(seed):
    assert play(seed, focus=("checks",)).facts["GangQueued"]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 12))]
)
def test_among_hundreds_of_differing_gangs_one_that_fits_starts_at_once(seed):
    assert play(seed, focus=("crowd",)).admitted > crowd.GANGS * 0.9


def test_the_checker_catches_a_gang_that_is_not_woken(monkeypatch):
    monkeypatch.setattr(crowd, "GANGS", 60)
    monkeypatch.setattr(Bounds, "is_over", lambda self, sleep: False)
    with pytest.raises(Violation, match="fits but waits"):
        play(0, focus=("crowd",))
