"""A fixed sample of seeds, and proof that the checker can fail."""

import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import structlog

from gangline_admission.applier.fairness import Fairness
from gangline_admission.core.cache import Cache
from gangline_admission.core.rules import release
from gangline_admission.core.rules.table import RULES
from gangline_kube import objects
from gangline_kube.kinds import suspendable
from gangline_ledger.gang import Phase
from tests.faults.checker import Violation
from tests.faults.run import play

SAMPLE = range(40)
# Any change in the services' awaits changes what a seed plays, so each break is searched for.
SEARCHED = range(400)


@pytest.fixture(autouse=True)
def quiet():
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))


@pytest.mark.parametrize("seed", SAMPLE)
def test_invariants_hold_under_faults_and_gangs_run_once_they_stop(seed):
    assert play(seed).facts["GangQueued"]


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

    async def always(self, gang):
        return True

    monkeypatch.setattr(Fairness, "allows", always)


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


# Each break, the troubles that bring it out, and what the checker then says.
BREAKS = [
    (release_on_the_stamp, "suspend", "released under a pod"),
    (write_unconditionally, "duplicate suspend", "a stamp went back"),
    (time_out_at_once, "jump_clock outage lag slow reprioritize", "a healthy gang timed out"),
    (forget_deletions, "duplicate delete jump_clock", "charged for nothing|left charged"),
    (decide_before_listing, "lag empty_log reprioritize", "before adopting|uncharged"),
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
