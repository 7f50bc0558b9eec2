"""Makes the README's picture: python -m docs.screenshot"""

import asyncio
from pathlib import Path

from gangline_cli.commands.simulate import play_scenario
from gangline_runtime.logs import log_only_warnings
from gangline_sim.player import Played
from gangline_sim.site import simulated
from tests.support.browser import LAPTOP, chromium, serving

DOCS = Path(__file__).parent
SCENARIO = DOCS.parent / "examples/scenarios/showcase.yaml"


async def shoot(played: Played) -> None:
    async with (
        simulated(played, SCENARIO.name) as site,
        serving(site) as url,
        chromium() as browser,
    ):
        page = await browser.new_page(viewport=LAPTOP)
        await page.goto(url)
        await page.get_by_title("going by time limits").first.wait_for()
        await page.screenshot(path=DOCS / "images/overview.png")


if __name__ == "__main__":
    log_only_warnings()
    asyncio.run(shoot(play_scenario([SCENARIO])))
