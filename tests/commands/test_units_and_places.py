"""Amounts that stand side by side, and what is said of a waiting gang's place and start."""

import pytest

from gangline_ledger.short_forms import alike
from tests.commands.logs import job, minute, node, queue, recorded, submit
from tests.support.scenario_manifests import flavor


def row_of(text, word):
    [row] = (line for line in text.splitlines() if word in line)
    return " ".join(row.split())


@pytest.fixture(scope="module")
def mixed_log(tmp_path_factory):
    async def story(world):
        await world.apply([flavor("default"), node("n", gpus=8, cpu=64, memory="4Ti")])
        await world.apply(queue("small", cpu=2, memory="1Gi", cohortName="all"))
        await world.apply(queue("large", cpu=1, memory="1Ti", cohortName="all"))
        await submit(world, job("runs", "small", cpu="500m", memory="1536Mi"))
        await submit(world, job("cores", "small", cpu=3))
        await submit(world, job("bytes", "small", memory="1Ti"))
        await submit(world, job("vast", "small", memory="2Ti"))

    return recorded(story, tmp_path_factory.mktemp("logs") / "mixed.db")


def test_a_row_of_status_has_one_unit_for_each_resource(cli, mixed_log):
    text = cli.text("status", "--log", mixed_log)
    assert row_of(text, "borrows").endswith("memory 1.5Gi/1Gi borrows 0.5Gi")
    assert row_of(text, "lends").endswith("memory 0/1024Gi lends 0.5Gi")
    assert row_of(text, "default/runs").endswith("0.5 cpu, 1.5Gi memory")
    assert row_of(text, "default/cores").endswith("needs 3 cpu, 2.5 available")
    assert "default/bytes 1024Gi memory" in row_of(text, "default/bytes")
    assert row_of(text, "default/bytes").endswith("needs 1024Gi memory, 1023.5Gi available")


@pytest.mark.parametrize(
    ("resource", "counts", "shown"),
    [
        ("memory", (2**30 + 2**20, 2**30), ["1.001Gi", "1Gi"]),
        ("memory", (10 * 2**20, 2**40), ["0.01Gi", "1024Gi"]),
        ("memory", (0, 0), ["0", "0"]),
        ("cpu", (1, 10_000), ["0.001", "10"]),
        ("nvidia.com/gpumem", (20_000, 16_384), ["20000", "16384"]),
    ],
)
def test_amounts_that_differ_never_look_equal(resource, counts, shown):
    assert alike(resource, *counts) == shown


def test_a_gang_that_never_fits_is_given_no_place(cli, mixed_log):
    never = cli.text("why", "vast", "--log", mixed_log)
    assert "NeverFits" in never
    assert "Ahead of it" not in never
    assert "position" not in never
    assert cli.json("why", "vast", "--log", mixed_log)["ahead"] == {"items": [], "total": 0}
    in_line = cli.text("why", "bytes", "--log", mixed_log)
    assert "Ahead of it" in in_line
    assert "position 2" in in_line


def test_status_says_what_the_starts_assume_and_which_gangs_have_each_basis(busy):
    backing_off = busy.text("status", "--at", minute(27.5))
    assert "assumes that no more gangs arrive" in backing_off
    assert "  default/large, default/later: going by time limits\n" in backing_off
    assert "  default/stuck: no gang has to finish first\n" in backing_off


def test_status_explains_no_starts_where_it_estimates_none(cli, mixed_log):
    assert "assumes" not in cli.text("status", "--log", mixed_log)


def test_the_wait_of_a_running_gang_is_told_as_that_of_its_extra_pods(cli, tmp_path):
    async def story(world):
        await world.apply([flavor("default"), node("n", gpus=8), *queue("q", gpus=4)])
        await submit(world, job("sweep", "q", 6, gpus=1, elastic=True, least=2))

    log = "--log", recorded(story, tmp_path / "log.db")
    status = cli.text("status", *log)
    assert "Nothing waits" not in status
    assert row_of(status, "waits for 2 more pods").startswith("default/sweep: holds 4 pods")
    assert row_of(cli.text("why", "sweep", *log), "2 more pods").startswith("Why holds 4 pods")
