"""Every transcript in this folder. `tests/support/scenario.py` explains the notation."""

from pathlib import Path

import pytest

from gangline_sim.loop import run
from tests.support.scenario import play

HERE = Path(__file__).parent
STORIES = [str(path.relative_to(HERE).with_suffix("")) for path in sorted(HERE.glob("*/*.txt"))]


@pytest.mark.parametrize("story", STORIES)
def test_story(story):
    script, _, expected = (HERE / f"{story}.txt").read_text().partition("----\n")
    assert run(play(script)) == expected.splitlines()
