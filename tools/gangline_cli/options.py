"""Options that several commands share. Flags that kubectl has are spelt as kubectl spells them."""

from enum import StrEnum
from typing import Annotated

from typer import Option


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


Output = Annotated[Format, Option("--output", "-o", case_sensitive=False, help="Output format.")]
Kubeconfig = Annotated[
    str | None, Option("--kubeconfig", help="The kubeconfig to use. Default: as kubectl finds it.")
]
Context = Annotated[str | None, Option("--context", help="The kubeconfig context to use.")]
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
