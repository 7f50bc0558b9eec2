"""The page, in headless Chromium, over logs that the real services wrote."""

import asyncio
import re
from contextlib import asynccontextmanager
from functools import partial

import pytest
from playwright.async_api import expect
from yarl import URL

from gangline_api.page.site import Site
from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_log.memory import MemoryLog
from gangline_log.reading import read_range
from gangline_schemas.topics import INPUTS, Topic
from gangline_sim.site import StoppedClock
from tests.commands.logs import ms, played, queue
from tests.support.browser import DRAWN, serving
from tests.support.scenario_manifests import configuration, flavor, job, node, pool

pytestmark = [pytest.mark.real, pytest.mark.asyncio(loop_scope="module")]

BUSY = "at=2026-01-01T02:01:00Z"
MARKUP = "<img src=x onerror=alert(1)><b>bold"


def section(page, heading):
    return page.locator("section", has=page.get_by_role("heading", name=heading, exact=True))


async def history(*batches):
    """A log, and the end of each topic after each batch of manifests."""

    async def story(world):
        ends = []
        for batch in batches:
            await world.apply(batch)
            await world.advance(60_000)
            ends.append({topic: (await world.log.bounds(topic)).end for topic in Topic})
        return world.log, ends

    return await asyncio.to_thread(played, story)


async def copy(whole, part, ends, topics=Topic):
    for topic in topics:
        async for batch in read_range(whole, topic, (await part.bounds(topic)).end, ends[topic]):
            await part.append(topic, [record.value for record in batch])


@asynccontextmanager
async def live(log, port=0, clock=None):
    async with Source(log, clock) as source, serving(Site(partial(ask, source)), port) as url:
        yield url


async def test_a_simulation_opens_on_quotas_reasons_and_estimates(page, showcase):
    await page.goto(showcase)
    await expect(page.locator(".queue", has_text="speech")).to_contain_text("borrows 6")
    await expect(page.locator(".queue", has_text="vision")).to_contain_text("lends 6")
    row = section(page, "Waiting").get_by_role("row").filter(has_text="asr-sweep-4")
    await expect(row).to_contain_text("needs 6 nvidia.com/gpu")
    await expect(row).to_contain_text("in 1h 1m")

    await page.get_by_label("Namespace").fill("vision")
    await page.keyboard.press("Enter")
    await expect(section(page, "Waiting").locator("a.gang")).to_have_text(["vision/segmenter"])


async def test_in_a_large_cluster_estimates_wait_to_be_asked_for(page, showcase):
    async def enlarge(route):
        progress = await (await route.fetch()).json()
        await route.fulfill(json=progress | {"gangs": 10_000})

    await page.route("**/api/v1/progress", enlarge)
    await page.goto(f"{showcase}gang?name=asr-sweep-4&{BUSY}")
    await page.get_by_role("link", name="Estimate").click()
    await expect(page.locator(".why")).to_contain_text("in 1h 1m")
    await page.unroute_all(behavior="wait")


async def test_the_slider_goes_to_any_moment_and_writes_it_in_the_url(page, showcase):
    await page.goto(f"{showcase}overview")
    await expect(page.get_by_text("Nothing runs")).to_be_visible()
    await page.get_by_role("slider").fill("50")
    await expect(page).to_have_url(re.compile(r"overview\?at=2026-01-01T00:3\d:\d\dZ$"))
    await expect(section(page, "Running")).to_contain_text("nightly-eval")

    await page.get_by_role("slider").press("Home")
    await expect(page.get_by_label("Time, UTC")).to_have_value("2026-01-01 00:00:00")
    await expect(section(page, "Running").locator("a.gang")).to_have_text(["vision/detector"])
    await page.keyboard.press("End")
    await expect(page).to_have_url(f"{showcase}overview")


async def test_a_deep_link_shows_a_gang_as_it_stood_with_its_deadline(page, showcase):
    await page.goto(f"{showcase}gang?name=vision/bad-image&at=2026-01-01T01:37:00Z")
    await expect(page.locator(".why")).to_contain_text("in 3m (01:40:00): it is evicted unless")
    await expect(section(page, "Pods")).to_contain_text("a100-")

    await page.get_by_role("link", name="Timeline").press("Enter")
    await expect(page).to_have_url(f"{showcase}timeline?at=2026-01-01T01:37:00Z")
    await page.get_by_role("link", name="Preempted by product/notebook").click()
    await expect(page.locator("h1")).to_have_text("product/notebook")
    await page.go_back()
    await expect(page.locator("h1")).to_have_text("Timeline")


async def test_the_map_shows_holders_partitions_and_fragmentation(page, showcase):
    await page.goto(f"{showcase}nodes?{BUSY}")
    await expect(page.locator(".stats").first).to_contain_text("2 nodes with 2")
    await expect(page.locator(".cells .free")).to_have_count(5)
    await expect(page.locator(".node", has_text="notebook").locator(".tag")).to_have_text("dev")


async def test_an_occupied_machine_names_its_gang_and_unsupported_kinds_are_warned_of(page):
    log, _ = await history(
        [*pool("own", 1, all=[1, ["", 1]]), flavor("default"), *queue("other", cpu=8)],
        [configuration(integrations={"externalFrameworks": ["A.v1.io"]})],
        [job("squat", "other", cpu=1)],
    )
    async with live(log) as url:
        await page.goto(f"{url}nodes")
        await expect(page.locator(".node .state")).to_have_text("Occupied")
        await expect(page.locator(".node").get_by_role("link")).to_contain_text("squat")
        await page.goto(url)
        await expect(page.get_by_text("outside any quota: A.v1.io")).to_be_visible()


async def test_every_node_is_on_some_page(page):
    log, _ = await history([node(f"node-{n:02}", gpus=8) for n in range(50)])
    async with live(log) as url:
        await page.goto(f"{url}nodes")
        await expect(page.locator(".stats").first).to_contain_text("50 nodes with 8")
        await page.get_by_role("link", name="Next").click()
        await expect(page.locator(".node b")).to_have_text(["node-48", "node-49"])


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("gang?name=pretrian", "did you mean language/pretrain?"),
        ("nodes?at=teatime", "'teatime' is not a time"),
        ("timeline?at=2020-01-01", "history begins at 2026-01-01T00:00:00Z"),
    ],
)
async def test_a_mistake_in_the_url_is_explained(page, showcase, path, message):
    await page.goto(showcase + path)
    await expect(page.get_by_role("alert")).to_contain_text(message)


async def test_it_follows_the_log_and_says_when_it_is_stale_or_disconnected(page):
    whole, (before, after) = await history(
        [flavor("default"), *queue("team", gpus=8, memory="1Ti"), node("a", gpus=8)],
        [job("train", "team", gpus=8)],
    )
    log, notice = MemoryLog(), page.get_by_role("status")
    await copy(whole, log, before)
    await copy(whole, log, after, INPUTS)
    async with live(log) as url:
        await page.goto(url)
        await expect(page.get_by_text("Nothing runs")).to_be_visible()
        await page.get_by_label("Namespace").fill("half typed")
        await expect(notice).to_contain_text("Admission has")

        await copy(whole, log, after)
        await expect(section(page, "Running")).to_contain_text("default/train")
        await expect(page.locator("#pulse")).to_contain_text("Idle or stopped")
        await expect(page.locator(".queue")).to_contain_text("of 1,024Gi memory")
        await expect(page.get_by_label("Namespace")).to_have_value("half typed")
        await expect(page.get_by_label("Namespace")).to_be_focused()

    await expect(notice).to_contain_text("Disconnected")
    await expect(section(page, "Running")).to_contain_text("default/train")
    async with live(log, URL(url).port, StoppedClock(ms(1.2))):
        await expect(notice).to_be_empty()
        await expect(page.locator("#pulse")).to_contain_text("Live")


async def test_an_empty_log_says_what_is_missing(page):
    async with live(MemoryLog()) as url:
        for view, words in [
            ("overview", "no ClusterQueue"),
            ("timeline", "No gang"),
            ("nodes", "No nodes"),
        ]:
            await page.goto(url + view)
            await expect(page.locator(DRAWN)).to_contain_text(words)
        await expect(page.get_by_role("status")).to_contain_text("decided nothing yet")


async def test_markup_in_a_name_or_a_message_stays_text(page):
    jobs = [job(MARKUP, "team", gpus=8), job("lost", MARKUP, gpus=1)]
    log, _ = await history([flavor("default"), *queue("team", gpus=8), node("a", gpus=8), *jobs])
    async with live(log) as url:
        for path in ("overview", "timeline", "nodes", "gang?name=lost", f"gang?name=no{MARKUP}"):
            await page.goto(url + path)
            await expect(page.locator(DRAWN)).to_contain_text(MARKUP)
            assert await page.locator("main img").count() == 0
