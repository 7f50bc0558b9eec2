"""What the manual names exists, and its commands that need no cluster run."""

import re
import shutil
from urllib.parse import urlsplit

import pytest
from typer.testing import CliRunner

from gangline_cli.main import app
from gangline_sim.loop import START_MS
from tests.manual.pages import PAGES, REPOSITORY, anchors, blocks, calls, inline, links
from tests.surface.commands import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
_PATH = re.compile(
    r"(?<![\w/.-])(?:benchmarks|deploy|docs|examples|libs|schemas|services|tests|tools)/[\w./*-]+"
)
# Paths that a page asks its reader to create.
_TO_BE_MADE = {"examples/kinds/trial.yaml", "tests/data/format-NAME"}
_OFFLINE = {"audit", "history", "log", "nodes", "replay", "simulate", "status", "usage", "what-if"}
# Stand-ins for the files that a page's reader brings.
_READERS_FILES = {
    "log.db": "tests/data/format-1/log.sqlite",
    "jobs.csv": "tests/surface/samples/trace.csv",
    "train.yaml": "tests/surface/samples/misspelt.yaml",
    "more-quota.yaml": "tests/surface/samples/more-quota.yaml",
    "backfill-and-fixed-flavors.yaml": "tests/surface/samples/more-quota.yaml",
}


def command_of(words):
    command = ROOT
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        assert words[0] in command.commands, f"There is no command {words[0]}."
        command, words = command.commands[words[0]], words[1:]
    return command, words


def spans(page):
    return [span.content for span in inline(page, "code_inline")]


@each_page
def test_commands_in_blocks_parse(page):
    for words in calls(blocks(page)):
        command, arguments = command_of(words)
        command.make_context("gangline", arguments)


@each_page
def test_commands_in_sentences_and_their_options_exist(page):
    for words in calls(span for span in spans(page) if span != "gangline backup 1"):
        command, arguments = command_of(words)
        known = {"--help", *(flag for param in command.params for flag in param.opts)}
        assert set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", " ".join(arguments))) <= known, words


@each_page
def test_paths_in_the_repository_exist(page):
    named = {path.rstrip("./") for path in _PATH.findall("\n".join(blocks(page) + spans(page)))}
    assert not [path for path in named - _TO_BE_MADE if not any(REPOSITORY.glob(path))]


@each_page
def test_links_and_anchors_resolve(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = (page.parent / link.path).resolve() if link.path else page
            assert target.exists(), link.path
            assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_the_readme_links_to_every_page():
    linked = {REPOSITORY / urlsplit(link).path for link in links(PAGES[0])}
    assert not set(PAGES[1:]) - linked


def needs_no_cluster(words):
    return (words[0] in _OFFLINE or "--offline" in words) and not any(
        word == "--follow" or word.startswith(("kafka://", "$")) for word in words
    )


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """With the stored log, on the day after it was written."""
    for name, source in _READERS_FILES.items():
        shutil.copy(REPOSITORY / source, tmp_path / name)
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GANGLINE_LOG", "sqlite:///log.db")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr(
        "gangline_runtime.clock.SystemClock.now_ms", lambda _: START_MS + 86_400_000
    )


@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize(
    "words", [w for p in PAGES for w in calls(blocks(p)) if needs_no_cluster(w)], ids=" ".join
)
def test_commands_that_need_no_cluster_run(words):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    # The manual shows `check` finding a mistake.
    assert done.exit_code == (words[0] == "check"), done.output
    assert done.stdout
