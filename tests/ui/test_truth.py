"""What the page says of quota, nodes and time is so, and it can be read at any width."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio
from playwright.async_api import expect

from gangline_api.page.site import Site
from gangline_api.queries.following import FollowedLog
from gangline_log.memory import MemoryLog
from gangline_schemas.topics import Topic
from gangline_sim.objects import merged
from gangline_sim.site import StoppedClock
from gangline_stack.devices import DRIVER
from tests.commands.logs import minute, ms, played, queue, recorded_at
from tests.support.browser import DRAWN, serving
from tests.support.devices import claim_two_of_three_links
from tests.support.kafka import fresh_url, running_broker
from tests.support.scenario import Story
from tests.support.scenario_manifests import cohort, flavor, job, manifest, node, pool
from tests.ui.test_page import copy, history, live, section

pytestmark = [pytest.mark.real, pytest.mark.asyncio(loop_scope="module")]

AMD = "amd.com/gpu"
LONG = "llama3-70b-finetune-instruct-ablation-learning-rate-seed"
TEAMS = [f"team{n}" for n in range(8)]
BUSY = f"at={minute(2.5)}"


def inside(namespace, obj):
    return merged(obj, {"metadata": {"namespace": namespace}})


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site():
    """Each batch comes a minute after the one before."""
    local = manifest("LocalQueue", "main", spec={"clusterQueue": "main"})
    log, _ = await history(
        [
            flavor("a100", fixed=True, nodeLabels={"tier": "a100"}),
            flavor("mi300", nodeLabels={"tier": "mi300"}),
            *(node(f"a100-{n}", {"tier": "a100"}, gpus=8) for n in range(1, 12)),
            node("mi300-1", {"tier": "mi300"}, **{AMD: 8}),
            *pool("h100", 2, all=[2, ["", 1]]),
            *queue("main", flavors={"a100": {"gpus": 88}}, within="LowerPriority"),
            *queue("pooled", flavors={"h100": {"gpus": 16, "cpu": 99}}),
            *queue("mixed", flavors={"mi300": {AMD: 8}}, cohortName="shared"),
            cohort("shared", flavors={"mi300": {AMD: 4}}),
            manifest("WorkloadPriorityClass", "p9", value=9),
            *(manifest("Namespace", team) for team in TEAMS),
            *(inside(team, local) for team in TEAMS),
        ],
        [
            *(inside(team, job("train", "main", gpus=8)) for team in TEAMS),
            *(job(f"{LONG}-{n}", "main", gpus=4) for n in (1, 2)),
            job("prep", "pooled", cpu=4),
            job("rocm", "mixed", **{AMD: 4}),
        ],
        [job("urgent", "main", 3, 9, gpus=8, **{"run-for": "40s"})],
        [
            *pool("late", 1, all=[1, ["", 1]]),
            *(job(f"sweep-{n}", "main", gpus=1, **{"run-for": "1s"}) for n in range(20)),
        ],
        [merged(node("mi300-1", {"tier": "mi300"}, **{AMD: 8}), {"spec": {"unschedulable": True}})],
    )
    async with live(log, clock=StoppedClock(ms(180))) as url:
        yield url


async def test_vendors_and_a_cohorts_own_quota_are_named(page, site):
    await page.goto(f"{site}overview")
    await expect(section(page, "Quota that cohorts own")).to_contain_text("0 of 4 AMD GPUs")
    await expect(section(page, "Queues")).to_contain_text("of 88 NVIDIA GPUs")


async def test_a_pool_or_a_resource_shows_only_its_nodes_and_their_holders(page, site):
    await page.goto(f"{site}nodes?{BUSY}")
    await expect(page.locator(".stats").first).to_contain_text("NVIDIA GPUs")
    await expect(page.locator(".node b").nth(1)).to_have_text("a100-2")
    await page.get_by_role("link", name="h100", exact=True).click()
    await expect(page.locator(".node b")).to_have_text(["h100-1", "h100-2"])
    await expect(page.locator(".node").first).to_contain_text("Held whole by default/prep")
    await page.get_by_role("link", name="cpu", exact=True).click()
    await expect(page.locator(".stats").first).to_contain_text("Free96 cpu")
    await page.goto(f"{site}nodes?resource=gpu")
    await expect(page.get_by_role("alert")).to_contain_text(f"did you mean {AMD} or nvidia.com/gpu")


async def test_each_vendor_is_summed_up_and_a_resource_leaves_only_its_pools(page, site):
    await page.goto(f"{site}nodes?page=9&{BUSY}")
    await expect(page.locator(".stats", has_text="In use")).to_contain_text(["NVIDIA", "AMD"])
    await expect(page.locator(".node")).to_have_count(14)
    await expect(page.get_by_role("heading", name="Pool h100", level=2)).to_be_visible()
    await page.get_by_role("link", name=AMD, exact=True).click()
    await expect(page.locator(".node b")).to_have_text(["mi300-1"])
    await expect(page.get_by_role("heading", name="Pool h100", level=2)).to_have_count(0)


async def test_a_backlog_is_neither_hidden_nor_blamed_on_a_missing_label(page):
    log, _ = await history(
        [
            *pool("h100", 1, all=[1, ["", 1]]),
            *queue("q", flavors={"h100": {"gpus": 99}}),
            *(job(f"wide-{n}", "q", 2, gpus=8) for n in range(12)),
        ],
        [job(f"sweep-{n}", "q", gpus=1, **{"run-for": "1s"}) for n in range(6)],
    )
    async with live(log, clock=StoppedClock(ms(3))) as url:
        await page.goto(f"{url}timeline?limit=6")
        for name in ("wide", "sweep"):
            await expect(page.locator(".lane", has_text=name)).to_have_count(3)
        await page.goto(f"{url}overview")
        await expect(section(page, "Running").locator(".empty")).to_have_text("Nothing runs")
        await page.goto(f"{url}nodes")
        await page.get_by_role("link", name="Show more").click()
        await expect(section(page, "Waiting for pool h100").locator("a.gang")).to_have_count(12)


async def test_cordoned_gpus_stay_in_the_total_with_their_holders(page, site):
    await page.goto(f"{site}nodes?resource={AMD}")
    summary = page.locator(".stats").first
    await expect(summary).to_contain_text("0 AMD GPUsof 8")
    await expect(summary).to_contain_text("Cordoned or not ready8with 4 in use")
    await expect(page.locator(".node a")).to_have_text(["default/rocm"])


async def test_each_owner_has_a_colour_of_its_own_and_the_legend_agrees(page, site):
    await page.goto(f"{site}nodes?at={minute(1.5)}")
    colour = "each => getComputedStyle(each).backgroundColor"
    colours = set()
    for team in TEAMS:
        cell = await page.locator("a.cell", has_text=f"{team}/train").evaluate(colour)
        assert await page.locator(".key", has_text=team).locator("i").evaluate(colour) == cell
        colours.add(cell)
    assert len(colours) == len(TEAMS)


async def test_short_gangs_hide_neither_a_preemption_nor_what_runs(page, site):
    await page.goto(f"{site}timeline?limit=13")
    await expect(section(page, "Preemptions")).to_contain_text("default/urgent")
    await expect(page.locator(".lane", has_text="/train")).to_have_count(8)


async def test_a_typed_time_is_fixed_in_the_url_and_back_undoes_the_slider(page, site):
    await page.goto(f"{site}overview")
    field = page.get_by_label("Time, UTC")
    for typed, moment in ("90m", "01:30:00"), ("2h 30m", "00:30:00"), ("1:00:00", "01:00:00"):
        await field.fill(typed)
        await field.press("Enter")
        await expect(page).to_have_url(f"{site}overview?at=2026-01-01T{moment}Z")
        await expect(field).to_have_value(f"2026-01-01 {moment}")
    await page.get_by_role("slider").fill("50")
    await expect(field).to_have_value("2026-01-01 00:18:00")
    await page.go_back()
    await expect(field).to_have_value("2026-01-01 01:00:00")
    await field.fill("2030-01-01 00:00")
    await field.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("is in the future")
    await expect(page.locator("#pulse")).not_to_contain_text("past")


@pytest.mark.parametrize(
    ("path", "words"),
    [
        (f"gang?name=urgent&at={minute(1)}", "urgent was not queued until 2026-01-01T00:02"),
        (f"nodes?pool=late&{BUSY}", "MachinePool late did not exist at"),
        ("gang?name=train", "team4/job/train and 3 more"),
        ("gang?name=team3/trian", "did you mean team3/train or team0/train"),
        ("overview?queue=mian", "did you mean main"),
        ("overview?namespace=taem1", "There is no namespace taem1; did you mean team1"),
        ("timeline?queue=mian", "did you mean main"),
    ],
)
async def test_what_is_missing_is_explained_and_the_filters_are_kept(page, site, path, words):
    await page.goto(site + path)
    await expect(page.locator(DRAWN)).to_contain_text(words)
    if typed := re.search(r"(queue|namespace)=(\w+)", path):
        await expect(page.locator(f"input[name={typed[1]}]")).to_have_value(typed[2])


async def test_an_outage_on_a_past_view_gives_that_views_time(page, site):
    await page.goto(f"{site}overview?{BUSY}")
    await expect(page.locator(DRAWN)).to_be_visible()
    await page.context.set_offline(True)
    await expect(page.get_by_role("status")).to_contain_text("from 2026-01-01 00:02:30 UTC")


async def test_every_view_fits_a_phone_and_long_names_keep_their_ends(page, site):
    await page.set_viewport_size({"width": 390, "height": 800})
    for path in ("overview?", f"gang?name={LONG}-1&", "nodes?", "timeline?"):
        await page.goto(site + path + BUSY)
        await expect(page.locator(DRAWN)).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") <= 390, path
    assert (await page.locator(".track").first.bounding_box())["width"] > 300
    end = page.locator(".lane").get_by_text("ate-seed-2")
    await end.scroll_into_view_if_needed()
    await expect(end).to_be_in_viewport(ratio=0.99)


async def test_a_phone_shows_a_tables_sentences_without_scrolling_sideways(page, site):
    await page.set_viewport_size({"width": 390, "height": 800})
    await page.goto(f"{site}timeline")
    why = section(page, "Preemptions").locator("td.wide").first
    await expect(why).to_contain_text("preempted by")
    box = await why.bounding_box()
    assert box["x"] + box["width"] <= 390


async def test_back_returns_to_where_the_view_was_scrolled(page, site):
    await page.goto(f"{site}timeline")
    link = page.locator(".lane a.gang").last
    await link.scroll_into_view_if_needed()
    assert (position := await page.evaluate("scrollY")) > 0
    await link.click()
    await expect(page.locator("h1")).to_contain_text("sweep")
    await page.go_back()
    await expect(page.locator(f"{DRAWN} h1")).to_have_text("Timeline")
    assert await page.evaluate("scrollY") == position


async def test_the_focus_follows_its_gang_when_rows_move(page):
    whole, (before, after) = await history(
        [flavor("default"), *queue("team", gpus=8), node("a", gpus=8), job("old", "team", gpus=1)],
        [job("new", "team", gpus=1)],
    )
    await copy(whole, log := MemoryLog(), before)
    async with live(log) as url:
        await page.goto(url)
        await page.get_by_role("link", name="default/old").focus()
        await copy(whole, log, after)
        await expect(page.locator("a.gang")).to_have_text(["default/new", "default/old"])
        await expect(page.get_by_role("link", name="default/old")).to_be_focused()


async def record(url, *queues):
    async def story(world):
        for name in queues:
            await world.apply([flavor("default"), *queue(name, gpus=8)])
            await world.advance(1000)

    await asyncio.to_thread(recorded_at, story, url)


@asynccontextmanager
async def following(page, url):
    async with FollowedLog(url) as log, serving(Site(log.ask)) as address:
        await page.goto(address)
        yield page.locator(".queue h3")


async def test_a_log_that_is_deleted_and_made_again_is_followed(page, tmp_path):
    await record(url := f"sqlite:///{tmp_path}/log.db", "old")
    async with following(page, url) as queues:
        await expect(queues).to_have_text(["old"])
        for file in tmp_path.iterdir():
            file.unlink()
        await expect(page.get_by_role("status")).to_contain_text("There is no log at")
        await expect(page.get_by_role("status")).not_to_contain_text("..")
        await record(url, "new")
        await expect(queues).to_have_text(["new"])


@pytest.mark.soak
@pytest.mark.timeout(600)
async def test_a_kafka_log_that_goes_away_and_comes_back_is_followed(page, tmp_path):
    from aiokafka.admin import AIOKafkaAdminClient

    with running_broker(tmp_path) as broker:
        await record(url := fresh_url(broker.address), "old", "older")
        async with following(page, url) as queues:
            await expect(queues).to_have_text(["old", "older"])
            broker.kill()
            await expect(page.locator("#pulse")).to_have_text("Disconnected", timeout=120_000)
            await expect(queues).to_have_text(["old", "older"])
            await asyncio.to_thread(broker.restart)
            await expect(page.locator("#pulse")).to_contain_text("Idle", timeout=120_000)

            admin = AIOKafkaAdminClient(bootstrap_servers=broker.address)
            await admin.start()
            names = await admin.list_topics()
            await admin.delete_topics([n for n in names if n.endswith(tuple(Topic))])
            await admin.close()
            await expect(page.locator("#pulse")).to_have_text("Disconnected", timeout=120_000)
            await record(url, "new")
            await expect(queues).to_have_text(["new"], timeout=120_000)


async def test_the_map_shows_the_devices_that_several_nodes_reach(page):
    async def story_of_links(world):
        await claim_two_of_three_links(Story(world), "a")
        return world.log

    async with live(await asyncio.to_thread(played, story_of_links)) as url:
        await page.goto(f"{url}nodes")
        fabric = page.locator(".node", has_text="fabric")
        await expect(fabric).to_contain_text(f"{DRIVER}1 free")
        await expect(fabric.get_by_role("link")).to_have_accessible_name(
            f"default/train: 2 {DRIVER}"
        )
        await expect(fabric.locator(".cell.free")).to_have_count(1)
        await page.get_by_role("link", name="cpu", exact=True).click()
        await expect(page.locator(".node b")).to_have_text(["a"])
