"""Options that several commands share. Flags that kubectl has are spelt as kubectl spells them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Argument, Option

from gangline_api.client import Origin


class Format(StrEnum):
    """The output formats of most commands."""

    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, Option("--output", "-o", case_sensitive=False, help="Output format.")]
Kubeconfig = Annotated[
    str | None, Option(metavar="FILE", help="The kubeconfig to use. Default: as kubectl finds it.")
]
Context = Annotated[str | None, Option(metavar="NAME", help="The kubeconfig context to use.")]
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
    str | None, Option(metavar="HOST:PORT", help="Where to serve. Default: loopback.")
]
Server = Annotated[
    str | None, Option(metavar="URL", help="Ask a Gangline query server, and not the log.")
]
Namespace = Annotated[
    str | None, Option("--namespace", "-n", metavar="NAME", help="The namespace to look in.")
]
AllNamespaces = Annotated[bool, Option("--all-namespaces", "-A", help="Every namespace.")]
At = Annotated[
    str | None,
    Option(metavar="TIME", help="As it stood then: 2026-03-01T14:30:00Z, or 90m for ago."),
]
Limit = Annotated[int, Option("--limit", min=1, max=10_000, help="The most rows of each list.")]
GangName = Annotated[
    str,
    Argument(metavar="JOB", help="NAME, or KIND/NAME such as jobset/train.", show_default=False),
]


@dataclass(frozen=True)
class Where(Origin):
    """Where a reading command's answer comes from."""

    log: LogUrl = None
    server: Server = None
    kubeconfig: Kubeconfig = None
    context: Context = None


@dataclass(frozen=True)
class Scope:
    """The namespaces that a command looks in, and the moment that it looks at."""

    namespace: Namespace = None
    all_namespaces: AllNamespaces = False
    at: At = None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so a dataclass parameter is shown to it as its fields."""
    own = signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }
    members = {name: signature(group).parameters for name, group in groups.items()}
    flat = [
        each.replace(kind=Parameter.KEYWORD_ONLY)
        for name in own
        for each in members.get(name, {name: own[name]}).values()
    ]

    @wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in members[name]})
        command(**values)

    run.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
