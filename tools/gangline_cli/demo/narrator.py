"""The demo's voice. It tells only what it reads in the journal."""

import asyncio
import textwrap
from collections.abc import AsyncIterator

import typer

from gangline_ledger.wording import describe
from gangline_log.log import Log
from gangline_schemas import facts as f
from gangline_schemas.errors import GanglineError
from gangline_schemas.journal import Step
from gangline_schemas.reasons import Stop, Wait

PATIENCE_S = 120
_DETAILS = (f.GangScheduled, f.PodsTerminating, f.StopProposed, f.GangReshaped)


class StoryFailed(GanglineError):
    """The demo did not go as its story says."""


def chapter(title: str) -> None:
    typer.secho(f"\n{title}", bold=True)


def quote(command: str, output: str) -> None:
    typer.secho(f"  $ {command}", fg="cyan")
    typer.echo(textwrap.indent(output.rstrip(), "    "))


class Narrator:
    """Prints the journal's facts as the demo goes on."""

    def __init__(self, steps: AsyncIterator[Step]) -> None:
        self._steps = steps
        self._began_ms = 0
        self._told: list[f.GangFact] = []

    async def until(self, kind: type[f.GangFact], name: str, attempt: int | None = None) -> None:
        """Tell what happens, up to such a fact."""
        try:
            async with asyncio.timeout(PATIENCE_S):
                while not any(attempt in (None, each.attempt) for each in self._about(kind, name)):
                    self._tell(await anext(self._steps))
        except (TimeoutError, StopAsyncIteration):
            raise StoryFailed(f"The story did not happen: no {kind.__name__} for {name}.") from None

    async def conclude(self, log: Log) -> None:
        """Fail unless the story went as promised, and deciding it again gives the same."""
        from gangline_log.replay import verify

        stops = [(e.ref.name, e.cause.type) for e in self._told if isinstance(e, f.GangStopped)]
        waits = [(e.ref.name, e.reason.type) for e in self._told if isinstance(e, f.GangDeferred)]
        if stops != [("one-card", Stop.READY_TIMEOUT)] * 2:
            raise StoryFailed("The story did not happen: only one-card should stop, and twice.")
        if ("second", Wait.QUOTA) not in waits:
            raise StoryFailed("The story did not happen: second never waited for quota.")
        steps = (await verify(log)).steps
        chapter(f"The story happened, and deciding its {steps} steps again gave the same facts.")

    def _about(self, kind: type[f.GangFact], name: str) -> list[f.GangFact]:
        return [each for each in self._told if isinstance(each, kind) and each.ref.name == name]

    def _tell(self, step: Step) -> None:
        for fact in step.facts:
            if isinstance(fact, f.GangFact) and not isinstance(fact, _DETAILS):
                self._began_ms = self._began_ms or step.time_ms
                self._told.append(fact)
                seconds = (step.time_ms - self._began_ms) / 1000
                typer.echo(f"  {seconds:5.1f}s  {fact.ref.name:8}  {describe(fact)}")
