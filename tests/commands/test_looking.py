"""status, why, history and replay, as people run them."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from gangline_kube.resources import JOBS
from gangline_ledger.short_forms import amount
from gangline_schemas import keys
from gangline_schemas.topics import Topic
from tests.commands.logs import job, minute, ms, node, queue, recorded, submit
from tests.support.kinds import examples
from tests.support.scenario_manifests import configuration, flavor, manifest


def names(some):
    return [row["ref"]["name"] for row in some["items"]]


def test_status_sets_each_queues_use_against_its_quota(busy):
    queues = busy.json("status", "--at", minute(5))["queues"]["items"]
    uses = {each["name"]: each["quotas"][0] for each in queues}
    assert [(u["used"], u["nominal"], u["borrowed"], u["lent"]) for u in uses.values()] == [
        (24, 16, 8, 0),
        (0, 16, 0, 8),
    ]
    text = busy.text("status", "--at", minute(5))
    assert "24/16  borrows 8" in text
    assert "lends 8" in text


def test_a_reasons_numbers_are_those_of_the_moment_and_not_of_the_journal(busy):
    def available(at):
        return busy.json("why", "large", "--at", at)["gang"]["reason"]["shortfalls"][0]["available"]

    assert (available(minute(5)), available(minute(12))) == (8, 0)


def test_waiting_gangs_have_a_position_and_an_estimate_or_plainly_none(busy):
    rows = {r["ref"]["name"]: r for r in busy.json("status", "--at", minute(5))["waiting"]["items"]}
    assert [rows[name].get("position") for name in ("large", "later", "lost")] == [1, 2, None]
    assert rows["large"]["estimate"] == {"startMs": ms(60), "basis": "going by time limits"}
    assert rows["later"]["estimate"]["startMs"] == ms(90)
    assert "no estimate: it cannot start until" in busy.text("why", "lost", "--at", minute(5))


def test_a_limit_cuts_lists_short_and_keeps_their_totals(busy):
    waiting = busy.json("status", "--at", minute(5), "--limit", 1)["waiting"]
    assert (names(waiting), waiting["total"]) == (["large"], 3)
    assert "1 of 3" in busy.text("status", "--at", minute(5), "--limit", 1)


def test_why_names_who_is_ahead_and_who_holds_what_is_needed(busy):
    why = busy.json("why", "later", "--at", minute(5))
    assert (names(why["ahead"]), names(why["holders"])) == (["large"], ["asr", "tts"])


def test_why_shows_the_pods_and_the_deadline_of_a_gang_that_is_starting(busy):
    why = busy.json("why", "stuck", "--at", minute(23))
    assert why["gang"]["state"] == "Starting"
    assert [pod["state"] for pod in why["pods"]["items"]] == ["Unscheduled"]
    assert [(d["timer"], d["atMs"]) for d in why["deadlines"]] == [("Ready", ms(27))]
    assert "1 of 1 pod: Unschedulable" in busy.text("why", "stuck", "--at", minute(23))
    later = busy.text("why", "stuck", "--at", minute(27.5))
    assert "BackingOff" in later
    assert "not all ready within 5m" in later


def test_a_gang_that_has_ended_is_explained_from_history(busy):
    why = busy.json("why", "detect")
    assert (why["gang"]["state"], why["gang"]["pods"]) == ("Succeeded", 2)
    assert [attempt["end"] for attempt in why["attempts"]["items"]] == ["succeeded"]


def test_history_tells_a_life_up_to_the_time_asked_for(busy):
    events = busy.json("history", "tts", "--at", minute(11))["events"]["items"]
    types = [event["type"] for event in events]
    assert (types[0], types.count("GangAdmitted")) == ("GangQueued", 1)
    assert "preempted by default/detect" in busy.text("history", "tts")


@pytest.mark.parametrize("name", ["job/asr", "jobs.batch/asr", "Job/asr", "default/asr"])
def test_a_gang_is_named_as_kubectl_names_it_or_as_we_print_it(busy, name):
    assert busy.json("history", name)["ref"]["name"] == "asr"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["why", "detcet"], "did you mean default/detect?"),
        (["why", "jobset/asr"], "did you mean default/asr?"),
        (["why", "asr", "-n", "other"], "in namespace other"),
        (["why", "detect", "--at", minute(5)], f"was not queued until {minute(10)}"),
        (["status", "--queue", "visoin"], "did you mean vision?"),
        (["status", "--at", "teatime"], "is not a time"),
        (["status", "--at", "2020-01-01"], f"history begins at {minute(0)}"),
        (["pool", "describe", "gpus"], "there is no MachinePool gpus"),
        (["status", "--log", "sqlite:////no/such/log.db"], "/no/such/log.db"),
        (["why", "\x1b[2Jx"], "\\x1b[2Jx"),
    ],
)
def test_a_mistake_gets_a_line_that_says_what_to_do(busy, args, words):
    assert words in busy.error(*args)


def test_with_nowhere_to_ask_it_names_the_ways(cli):
    assert "--log" in cli.error("status")


def test_the_log_of_a_local_run_is_found_by_itself(cli, busy_log, tmp_path):
    shutil.copy(busy_log.removeprefix("sqlite:///"), tmp_path / "default.db")
    assert cli.json("status")["queues"]["total"] == 2


def test_one_name_in_two_namespaces_means_the_contexts_own(cli, tmp_path, monkeypatch):
    async def story(world):
        for namespace in ("red", "blue"):
            twin = job("train", "q")
            twin["metadata"]["namespace"] = namespace
            await submit(world, manifest("Namespace", namespace), twin)

    monkeypatch.setenv("GANGLINE_LOG", recorded(story, tmp_path / "log.db"))
    assert "blue/job/train, red/job/train" in cli.error("why", "train")
    assert cli.json("status", "-n", "red")["waiting"]["total"] == 1
    assert cli.json("status", "-A")["waiting"]["total"] == 2
    (tmp_path / "config").write_text("contexts: [{name: b, context: {namespace: blue}}]")
    why = cli.json("why", "train", "--kubeconfig", tmp_path / "config", "--context", "b")
    assert why["gang"]["ref"]["namespace"] == "blue"


def test_status_warns_of_what_was_refused_and_obeys_no_text_of_a_users(cli, tmp_path):
    async def story(world):
        await world.apply([node("n"), flavor("default"), *queue("q", cpu=1)])
        await submit(world, configuration(waitForPodsReady={"timeout": "7m"}))
        await world.log.append(Topic.JOBS, [b"not a record"])
        odd = job("odd", "q", annotations={keys.ADMISSION_GATED_BY: "[/b]\x1b[31m"})
        await submit(world, odd, configuration(waitForPodsReady={"timeout": "soon"}))

    text = cli.text("status", "--log", recorded(story, tmp_path / "log.db"))
    assert "from ConfigMap gangline-system/gangline-config" in text
    assert "timeout 7m" in text
    assert "was refused" in text
    assert "1 record of jobs set aside" in text
    assert "[/b]" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("args", [["status"], ["why", "later"], ["history", "tts"], ["nodes"]])
def test_tables_fit_a_hundred_columns_and_lose_nothing(busy, monkeypatch, args):
    wide = busy.text(*args, "--at", minute(12))
    monkeypatch.setenv("COLUMNS", "100")
    narrow = busy.text(*args, "--at", minute(12))
    assert max(map(len, narrow.splitlines())) <= 100
    assert sorted(narrow.split()) == sorted(wide.split())


def test_replay_verifies_a_log_and_finds_one_altered_decision(busy, busy_log, tmp_path):
    replayed = busy.json("replay", "--verify")
    assert replayed["verified"]["steps"] == replayed["log"]["step"]
    assert replayed["digest"] != busy.json("replay", "--at", minute(5))["digest"]
    assert busy.text("replay", "--verify").splitlines()[-1].startswith("Verified: ")

    copy = shutil.copy(busy_log.removeprefix("sqlite:///"), tmp_path / "altered.db")
    with closing(sqlite3.connect(copy)) as db, db:
        altered = "replace(CAST(value AS TEXT), '\"available\":8', '\"available\":7')"
        db.execute(f"UPDATE journal SET value = CAST({altered} AS BLOB)")
    assert "deciding again gives" in busy.error("replay", "--verify", "--log", f"sqlite:///{copy}")


def test_status_does_not_pass_a_quiet_log_off_as_live_and_says_how_a_hold_ends(cli, tmp_path):
    async def story(world):
        await world.apply([flavor("default"), *queue("q", cpu=1)])
        await submit(world, job("held", "q", annotations={keys.HOLD: "true"}))

    text = cli.text("status", "--log", recorded(story, tmp_path / "log.db"))
    assert "Gangline was idle or stopped" in text
    assert "`gangline release`" in text


def test_status_names_the_listed_kinds_that_run_outside_any_quota(cli, tmp_path):
    listed = {"frameworks": ["batch/job", "kubeflow.org/tfjob"], "externalFrameworks": ["A.v1.io"]}

    async def story(world):
        await submit(world, configuration(integrations=listed))

    text = cli.text("status", "--log", recorded(story, tmp_path / "log.db"))
    assert "outside any quota: A.v1.io" in text


def test_an_inactive_gang_is_timed_from_its_deactivation(cli, tmp_path):
    async def story(world):
        await world.apply([flavor("default"), *queue("q", gpus=1)])
        impatient = job("big", "q", gpus=2, annotations={keys.STARTING_TIMEOUT: "10m"})
        await submit(world, impatient, then_minutes=15)

    gang = cli.json("why", "big", "--log", recorded(story, tmp_path / "log.db"))["gang"]
    assert gang["state"] == "Inactive"
    assert gang["sinceMs"] == pytest.approx(ms(10), abs=5000)


def test_a_spanning_gangs_flavors_are_in_the_order_taken(cli, tmp_path):
    async def story(world):
        quotas = {"cloud": {"gpus": 8}, "owned": {"gpus": 8}}
        await world.apply([node("n", gpus=16), *map(flavor, quotas), *queue("q", flavors=quotas)])
        order = {keys.FLAVOR_ORDER: "owned,cloud"}
        await submit(world, job("wide", "q", 2, gpus=8, annotations=order))

    why = cli.json("why", "wide", "--log", recorded(story, tmp_path / "log.db"))
    assert why["gang"]["flavors"] == why["attempts"]["items"][0]["flavors"] == ["owned", "cloud"]
    assert re.search("on owned; .* on cloud", why["gang"]["message"])


@pytest.mark.parametrize("command", ["why", "history"])
def test_a_pod_groups_pod_sets_are_told_by_their_pods_and_not_by_a_hash(cli, tmp_path, command):
    async def story(world):
        pods = examples("PodGroup")
        for pod in pods:
            pod["metadata"]["labels"][keys.QUEUE] = "q"
        await submit(world, flavor("default"), *queue("q", cpu=0, memory=0, gpus=0), *pods)

    text = cli.text(command, "ring", "--log", recorded(story, tmp_path / "log.db"))
    assert set(re.findall(r"pod set (\w+)", text)) == {"of"}


@pytest.mark.parametrize("resource", ["memory", "ephemeral-storage", "hugepages-1Gi"])
def test_bytes_are_shown_as_people_write_them(resource):
    sizes = 3 * 2**39, 2**30 + 12_345, 100 * 2**20, 0
    assert [amount(resource, size) for size in sizes] == ["1536Gi", "1Gi", "100Mi", "0"]


def test_history_leads_to_the_earlier_gang_of_the_same_name(cli, tmp_path):
    async def story(world):
        await submit(world, flavor("default"), *queue("q", gpus=1), job("train", "q", gpus=1))
        await world.cluster.delete(JOBS, "default", "train")
        await world.advance(60_000)
        await submit(world, job("train", "q", gpus=1))

    log = "--log", recorded(story, tmp_path / "log.db")
    earlier = cli.json("history", "train", *log)["predecessor"]
    assert f"gangline history {earlier}" in cli.text("history", "train", *log)
    assert "predecessor" not in cli.json("history", earlier, *log)
