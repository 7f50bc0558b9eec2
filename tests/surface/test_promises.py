import pytest

from gangline_schemas.base import Model
from tests.surface.commands import choices, is_option, public_commands, reference, value_kind
from tests.surface.promises import PARTS, REPOSITORY, model_lines, promised

REFRESH = "Run `python -m tests.surface`."


@pytest.mark.parametrize("path", PARTS, ids=lambda path: path.stem)
def test_every_promise_is_kept_and_every_addition_is_written_down(path):
    now = set(PARTS[path]())
    assert not sorted(promised(path) - now), "Programs rely on these: see docs/surface.md."
    assert not sorted(now - promised(path)), REFRESH


def test_only_an_addition_keeps_every_line():
    def lines(**fields):
        return set(model_lines("answer", type("Answer", (Model,), {"__annotations__": fields})))

    before = lines(name=str, sizes=list[int])
    assert before < lines(name=str, sizes=list[int], more=bool)
    assert before - lines(name=str)
    assert before - lines(title=str, sizes=list[int])
    assert before - lines(name=str, sizes=list[str])
    assert before - lines(name=str | None, sizes=list[int])


def test_the_reference_of_commands_is_current():
    assert (REPOSITORY / "docs/commands.md").read_text() == reference(), REFRESH


def test_every_option_is_explained_and_names_its_value():
    for name, command in public_commands():
        for param in command.params:
            assert param.help.endswith("."), f"{name} {param.opts}"
            if is_option(param) and value_kind(param).startswith("text"):
                assert param.metavar or choices(param), f"{name} {param.opts}"
