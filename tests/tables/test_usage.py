import asyncio
import csv
import json

import pytest
from typer.testing import CliRunner

from gangline_api.questions import BadQuestion
from gangline_cli.commands.usage import _as_text
from gangline_cli.main import app
from gangline_ledger.tally import Tally
from gangline_ledger.usage.fold import fold
from gangline_schemas import facts as f
from gangline_schemas.gangs import Charge, Grant, Ref
from gangline_schemas.journal import Step
from gangline_schemas.topics import Topic
from gangline_sim.loop import run
from gangline_sim.world import World
from tests.support import billing as b
from tests.support.billing import GPU, HOUR, MINUTE, gangline
from tests.support.scenario_async import simulated


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    return b.saved_as_sqlite(run(b.worked_example()), tmp_path_factory.mktemp("usage") / "log.db")


def rows(url, *options):
    answer = json.loads(gangline("usage", "--log", url, "-o", "json", *options))
    return [
        (*row["group"].values(), row["hours"], row["lostHours"], row.get("cost"))
        for row in answer["rows"]
        if row["resource"] == GPU
    ]


def test_usage_matches_the_worked_example_to_the_second(url):
    assert rows(url, "--by", "gang") == [
        # 8 GPUs for 30m at 2.10 and 1h0m9s at 3.00, all lost, and then 2h at 3.00.
        ("default/low", "28.020000", "12.020000", "80.460000"),
        ("default/urgent", "2.666667", "0.000000", "8.000000"),
    ]


def test_an_attempt_is_split_at_midnight_in_utc(url):
    assert rows(url, "--by", "day") == [
        ("2026-01-01", "8.000000", "8.000000", "20.400000"),
        ("2026-01-02", "22.686667", "4.020000", "68.060000"),
    ]


def test_a_period_cuts_through_attempts_and_prices(url):
    period = "--since", "2026-01-01T23:29:51Z", "--until", "2026-01-02T00:30:09+01:00"
    assert rows(url, *period) == [("default", "0.040000", "0.040000", "0.102000")]


def test_keys_combine_and_include_namespace_labels(url):
    [row] = rows(url, "--by", "Queue, flavor,user", "--by", "team,label:absent")
    assert row[:6] == ("main", "default", "simulator", "vision", "", "30.686667")


def test_a_misspelt_key_and_a_backward_period_are_refused(url):
    with pytest.raises(BadQuestion, match="'projcet' is not one of project"):
        rows(url, "--by", "projcet")
    with pytest.raises(BadQuestion, match="must be before --until"):
        rows(url, "--since", "2026-01-02", "--until", "2026-01-01")


def test_the_table_and_the_csv_show_cores_and_the_total(url):
    table = gangline("usage", "--log", url)
    assert "cpu (core)" in table
    assert "Total cost: 88.6001\n" in table
    head, cpu, _ = csv.reader(gangline("usage", "--log", url, "-o", "csv").splitlines())
    assert head[:6] == ["project", "resource", "unit", "hours", "lost_hours", "cost"]
    assert cpu[:6] == ["default", "cpu", "core", "3.502500", "1.502500", "0.140100"]
    assert head[6:] == ["unknown_hours", "own_hours", "borrowed_hours", "unrequested_hours"]
    assert cpu[6:] == ["0.000000", "3.502500", "0.000000", "0.000000"]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_no_csv_cell_begins_like_a_formula(name):
    assert _as_text(name)[0] in "'\\"


@simulated
async def test_a_running_attempt_counts_up_to_now_and_a_waiting_one_not_at_all():
    async with World(views=False, bookmark_s=60) as world:
        await b.furnish(world)
        await world.apply([b.job("runs", gpus=8), b.job("waits", gpus=8)])
        await world.advance(90 * MINUTE)
        [row] = (await b.usage_of(world.log, world.clock.now_ms(), by="gang")).rows
        assert (row.group, row.hours) == ({"gang": "default/runs"}, "12.000000")


@simulated
async def test_a_running_attempt_is_not_billed_while_the_log_is_silent():
    async with World(views=False, bookmark_s=60) as world:
        await b.furnish(world)
        await world.apply([b.job("runs", gpus=8)])
        await world.advance(HOUR)
        await world.kill("watcher")
        await world.advance(10 * HOUR)
        [row] = (await b.usage_of(world.log, world.clock.now_ms())).rows
        assert (row.hours, row.unknown_hours) == ("8.000000", "80.000000")


@simulated
async def test_an_outage_of_gangline_inflates_no_bill():
    async with World(views=False) as world:
        await b.furnish(world)
        await world.apply([b.job("train", "1h", gpus=8)])
        await world.advance(MINUTE)
        for service in ("watcher", "admission"):
            await world.kill(service)
        await world.advance(10 * HOUR)
        world.start("watcher")
        world.start("admission")
        await world.advance(MINUTE)
        [row] = (await b.usage_of(world.log, world.clock.now_ms())).rows
        assert row.hours == "8.000000"


def test_a_share_that_was_returned_and_taken_back_is_not_billed_in_between():
    about = {"gang": "g", "ref": Ref(kind="Job", namespace="n", name="g"), "attempt": 1}

    def billing(hour, amount):
        charges = (Charge(flavor="f", resource=GPU, amount=amount),)
        who = {"cluster_queue": "q", "project": "p", "user": "u"}
        return f.Billing(**who, since_ms=0, at_ms=hour * HOUR, charges=charges)

    facts = (
        f.GangAdopted(**about, grant=Grant(cluster_queue="q", slices=()), billing=billing(0, 4)),
        f.GangReshaped(**about, slices=(), billing=billing(1, -3)),
        f.GangReshaped(**about, slices=(), billing=billing(9, 3)),
        f.GangReleased(**about, billing=billing(10, -4), evicted=True),
    )
    _, given = fold(Tally(), Step.model_construct(number=1, time_ms=0, facts=facts))
    held = [sum(s.amount * (s.to_ms - s.from_ms) for s in row.spans) / HOUR for row in given]
    assert [*zip(held, [row.evicted for row in given], strict=True)] == [(3, False), (13, True)]


def test_a_warning_stays_out_of_a_commands_answer(tmp_path):
    log = run(b.worked_example())
    asyncio.run(log.append(Topic.ATTEMPTS, [b"hello"]))
    url = b.saved_as_sqlite(log, tmp_path / "log.db")
    done = CliRunner().invoke(app, ["usage", "--log", url, "-o", "json"])
    assert json.loads(done.stdout)["rows"]
    assert "skipped a record that cannot be read" in done.stderr
