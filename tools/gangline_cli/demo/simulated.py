"""The story where there is no control plane to be had."""

import asyncio

from gangline_cli.commands.simulate import play_scenario
from gangline_cli.demo import SCENARIO
from gangline_cli.demo.narrator import Narrator, chapter
from gangline_ledger.fence import Fence
from gangline_log.journal import Cursor
from gangline_log.log import Log
from gangline_schemas.facts import GangReleased


def play() -> None:
    chapter("The real services, on a simulated cluster and clock")
    asyncio.run(_tell(play_scenario([SCENARIO]).log))


async def _tell(log: Log) -> None:
    narrator = Narrator(Cursor(log, Fence()).steps())
    await narrator.until(GangReleased, "one-card", attempt=2)
    await narrator.conclude(log)
