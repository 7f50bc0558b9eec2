import asyncio
from functools import partial

import pytest
from playwright.async_api import expect

from gangline_api.page.site import Site
from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_sim.loop import run
from tests.support.billing import StoppedClock
from tests.support.browser import serving
from tests.support.trends import worsening

pytestmark = [pytest.mark.real, pytest.mark.asyncio(loop_scope="module")]


async def test_worse_waits_are_drawn_for_a_day_a_week_and_one_queue(page):
    log, now_ms = await asyncio.to_thread(run, worsening())
    async with (
        Source(log, StoppedClock(now_ms)) as source,
        serving(Site(partial(ask, source))) as url,
    ):
        await page.goto(url)
        await page.get_by_role("link", name="Trends").click()
        await expect(page.locator(".stats")).to_contain_text("3h the day before: 2h")
        await expect(page.locator("#last")).to_have_text("2026-01-03 23:59:59")
        waits = page.get_by_role("figure", name="Wait before a start")
        await expect(waits.get_by_role("img")).to_have_count(24)

        await page.get_by_role("link", name="Last week").click()
        await page.get_by_role("link", name="main", exact=True).click()
        await expect(page.get_by_role("heading", name="Trends of main")).to_be_visible()
        await page.set_viewport_size({"width": 390, "height": 800})
        bars = [await bar.bounding_box() for bar in await waits.locator("[role] .series-0").all()]
        heights = [bar["height"] / bars[0]["height"] for bar in bars]
        assert heights == pytest.approx([1, 2, 3], abs=0.05)
        assert min(bar["width"] for bar in bars) > 3
        assert await page.evaluate("document.documentElement.scrollWidth") <= 390

        # This week begins at 18:00, so its first midnight is one column in.
        await page.goto(f"{url}trends?period=week&at=2026-01-03T13:00:00Z")
        ticks = waits.locator(".trend-ticks span")
        days = ["12-28", "12-29", "12-30", "12-31", "01-01", "01-02", "01-03"]
        await expect(ticks).to_have_text(days)
        left = await ticks.first.evaluate("each => parseFloat(each.style.left)")
        assert left == pytest.approx(100 / 28, abs=0.01)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 390

        await page.goto(f"{url}trends?queue=mian")
        await expect(page.get_by_role("alert")).to_contain_text("mian; did you mean main")
