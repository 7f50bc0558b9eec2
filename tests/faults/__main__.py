"""Play seeds of the fault simulation: `python -m tests.faults --seeds 0..4999`."""

import gc
import logging
import sys
import traceback
from collections import Counter
from typing import Annotated

import orjson
import structlog
import typer

from tests.faults.run import excused_share, play

_UNSHOWN = ("gang", "ref", "type", "attempt", "billing", "request", "skipped")


def _show(at_s, event):
    if isinstance(event, dict) and "gang" in event:
        rest = {key: value for key, value in event.items() if key not in _UNSHOWN}
        head = f"{event['ref']['name']}#{event['attempt']} {event['type']}"
        event = f"{head} {orjson.dumps(rest).decode() if rest else ''}"
    print(f"{at_s:9.3f} {event}")


def main(
    seeds: Annotated[str, typer.Option(help="FIRST..LAST, both included.")] = "0..99",
    seed: Annotated[int | None, typer.Option(help="Play only this one.")] = None,
    verbose: Annotated[bool, typer.Option(help="Print each fault, deed and fact.")] = False,
    focus: Annotated[str, typer.Option(help="Only these troubles, as in crash,empty_log.")] = "",
):
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    first, last = (seed, seed) if seed is not None else map(int, seeds.split(".."))
    gc.freeze()
    gc.set_threshold(50_000)
    failed, excused, admitted, facts = 0, 0, 0, Counter()
    for each in range(first, last + 1):
        try:
            played = play(each, _show if verbose else None, focus.split(","))
        except Exception as error:
            failed += 1
            print(f"seed {each}: {type(error).__name__}: {error}", flush=True)
            if verbose and not isinstance(error, AssertionError):
                traceback.print_exc(file=sys.stdout)
            continue
        facts += played.facts
        excused, admitted = excused + played.excused, admitted + played.admitted
        if seed is not None:
            print(f"seed {each}: log digest {played.digest}")
        elif (each - first) % 50 == 49:
            print(f"{each - first + 1} played, {failed} failed", flush=True)
    print(f"{last - first + 1} played, {failed} failed; facts: {dict(facts.most_common())}")
    print(excused_share(excused, admitted))
    raise typer.Exit(bool(failed))


typer.run(main)
