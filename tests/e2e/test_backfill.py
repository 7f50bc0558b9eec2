"""Small gangs keep arriving behind a large urgent one, on the real control plane."""

import pytest
import yaml

from gangline_schemas.reasons import Wait
from gangline_sim.what_if.history import read_history
from gangline_sim.what_if.play import play
from gangline_stack.nodes import node_manifest
from tests.support import scenario_manifests as manifests
from tests.support.cluster import running_control_plane
from tests.support.gangline import Gangline
from tests.support.gangs import job, queue

pytestmark = [pytest.mark.real, pytest.mark.soak]

LIMIT_S = 600


def limited(name, gpus, limit_s, **fields):
    body = job(name, "team", gpus=gpus, terminate_after="0s", **fields)
    body["spec"]["activeDeadlineSeconds"] = limit_s
    return body


@pytest.fixture(scope="module")
def gangline(tmp_path_factory):
    """`a` has a long limit, so that a slow machine changes nothing, and is deleted to end it."""
    with (
        running_control_plane(tmp_path_factory.mktemp("plane")) as plane,
        Gangline(plane, tmp_path_factory.mktemp("gangline")) as gangline,
    ):
        kubectl = gangline.install().kubectl
        plane.add_nodes([node_manifest("only", gpus=8)])
        kubectl.apply(queue("team", gpus=8, backfill=True))
        kubectl.apply(manifests.manifest("WorkloadPriorityClass", "p9", value=9))
        gangline.start("run")

        kubectl.create(limited("a", 6, LIMIT_S))
        gangline.wait_for("GangReady", "a")
        kubectl.create(limited("urgent", 8, 60, priority=9, run_for="1s"))
        gangline.wait_for("GangDeferred", "urgent")
        kubectl.create(limited("long", 1, LIMIT_S, run_for="1s"))
        kubectl.create([limited(f"short-{n}", 1, 120, run_for="1s") for n in range(3)])
        for n in range(3):
            gangline.wait_for("GangReleased", f"short-{n}")

        gangline.why_urgent = gangline.json("why", "urgent")
        manifests_text = yaml.safe_dump_all([limited("new", 8, 60), limited("huge", 9, 60)])
        gangline.checked = gangline.cli("check", "-", stdin=manifests_text, check=False).stdout
        kubectl.run("delete", "job", "a")
        gangline.wait_for("GangReleased", "long")
        yield gangline


def test_small_gangs_start_only_if_they_end_before_the_large_ones_reserved_start(gangline):
    order = [fact.ref.name for _, fact in gangline.facts("GangAdmitted")]
    assert order == ["a", "short-0", "short-1", "short-2", "urgent", "long"]
    reasons = (fact.reason for _, fact in gangline.facts("GangDeferred", "long"))
    held = next(reason for reason in reasons if reason.type is Wait.WOULD_DELAY_HEAD)
    assert abs(held.until_ms - limit_ends_ms(gangline)) <= 1000
    gangline.verify()


def limit_ends_ms(gangline):
    admitted_ms, _ = gangline.wait_for("GangAdmitted", "a")
    return max(admitted_ms, gangline.wait_for("GangStarted", "a").fact.started_ms) + LIMIT_S * 1000


def test_why_and_check_estimate_starts_from_the_limits(gangline):
    assert gangline.why_urgent["gang"]["estimate"]["startMs"] == limit_ends_ms(gangline)
    assert (
        "note: Job new: it would be number 3 in its queue; estimated start in " in gangline.checked
    )
    assert "error: Job huge: spec: it cannot start even on an idle cluster" in gangline.checked


def test_what_if_with_no_change_reproduces_a_real_history(gangline):
    history = gangline.read(read_history)
    again = play(history, {})
    for uid, real in history.actual.gangs.items():
        assert again.gangs[uid].starts_ms == pytest.approx(real.starts_ms, abs=1000, rel=0)
