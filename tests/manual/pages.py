"""The manual's pages, and the commands and links in them."""

import re
import shlex
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

REPOSITORY = Path(__file__).parents[2]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
# From the program's name to a comment, a redirection or the end of the command.
_CALL = re.compile(r"(?:^|\$ |\$\(|[;|] )gangline ((?:(?! \d?>)[^#;|&)\n])+)", re.MULTILINE)


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


def blocks(page):
    return [token.content for token in tokens(page) if token.type == "fence"]


def shell_block(page, heading):
    """The first under a heading."""
    after = [token.content for token in tokens(page)].index(heading)
    return next(t.content for t in tokens(page)[after:] if t.type == "fence" and t.info == "sh")


def calls(texts):
    """The arguments of each `gangline` command."""
    return [shlex.split(call) for text in texts for call in _CALL.findall(text.replace("\\\n", ""))]


def links(page):
    targets = [link.attrs["href"] for link in inline(page, "link_open")]
    return targets + [image.attrs["src"] for image in inline(page, "image")]


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = (found[n + 1].content for n, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
