"""Options that several commands share. Flags that kubectl has are spelt as kubectl spells them."""

from enum import StrEnum
from typing import Annotated, Literal

from typer import Argument, Option


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


Output = Annotated[Format, Option("--output", "-o", case_sensitive=False, help="Output format.")]
TextOutput = Annotated[
    Literal["text", "json"], Option("--output", "-o", case_sensitive=False, help="Output format.")
]
Kubeconfig = Annotated[
    str | None,
    Option(
        "--kubeconfig", metavar="FILE", help="The kubeconfig to use. Default: as kubectl finds it."
    ),
]
Context = Annotated[
    str | None, Option("--context", metavar="NAME", help="The kubeconfig context to use.")
]
LogUrl = Annotated[
    str | None,
    Option(
        "--log",
        envvar="GANGLINE_LOG",
        metavar="URL",
        help="sqlite:///PATH, or kafka://HOST:PORT with an optional /PREFIX for its topics.",
    ),
]
Listen = Annotated[
    str | None, Option("--listen", metavar="HOST:PORT", help="Where to serve. Default: loopback.")
]
Server = Annotated[
    str | None,
    Option("--server", metavar="URL", help="Ask a Gangline query server, and not the log."),
]
Namespace = Annotated[
    str | None, Option("--namespace", "-n", metavar="NAME", help="The namespace to look in.")
]
AllNamespaces = Annotated[bool, Option("--all-namespaces", "-A", help="Every namespace.")]
At = Annotated[
    str | None,
    Option("--at", metavar="TIME", help="As it stood then: 2026-03-01T14:30:00Z, or 90m for ago."),
]
Limit = Annotated[int, Option("--limit", min=1, max=10_000, help="The most rows of each list.")]
GangName = Annotated[
    str,
    Argument(metavar="JOB", help="NAME, or KIND/NAME such as jobset/train.", show_default=False),
]
