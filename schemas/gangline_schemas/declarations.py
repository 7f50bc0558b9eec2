"""A kind of workload as data: its resource, and where its pod sets and its status are.

A *path* is field names joined by dots, with `[0]` for an item of a list. A *test* is the type of a
condition that must be true, or `PATH=VALUE`, where `|` separates values that would each do.
"""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from gangline_schemas.base import Model
from gangline_schemas.selectors import SUBDOMAIN

MOST_SUSPEND_FIELDS = 3
_STEP = r"([\w-]+|\*)(\[[0-9]{1,4}\])?"
_PATH = rf"{_STEP}(\.{_STEP})*"


def _matching(pattern: str, fix: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if len(text) > 253 or not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text[:80]!r} is not allowed; write {fix}")
        return text

    return checked


_api_version = _matching(
    rf"(?=.*\.){SUBDOMAIN}/[a-z][a-z0-9]*", "a CRD's GROUP/VERSION, such as example.com/v1"
)
_kind = _matching(r"[A-Z][A-Za-z0-9]*", "the kind as in its manifests, such as Sweep")
_plural = _matching(r"[a-z][-a-z0-9]*", "the resource in lower case, such as sweeps")
_flag = _matching(
    rf"spec(\.[\w-]+){{1,{MOST_SUSPEND_FIELDS}}}",
    f"a path of up to {MOST_SUSPEND_FIELDS} fields below spec, such as spec.suspend",
)
_path = _matching(_PATH, "a path, such as spec.workers[0].template")
_test = _matching(rf"[\w./-]+|{_PATH}=[^=]*", "a condition's type, or PATH=VALUE")
Path = Annotated[str, AfterValidator(_path)]
Test = Annotated[str, AfterValidator(_test)]


class _Written(Model):
    model_config = ConfigDict(extra="forbid")


class PodSetPaths(_Written):
    """Where one pod set is, or one for each entry of a list or a map."""

    # With this, `template`, `count` and `name` are paths within an entry.
    each: Path | None = None
    # By default a map's key, or `main`, with an entry's index after it.
    name: Path | None = None
    template: Path
    # With no path, it is one pod.
    count: Path | None = None
    default_count: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    # A workload may lack it.
    optional: bool = False
    # Whether its pods are made only once others run.
    late: bool | Test = False
    # How many of its pods run, and how many have succeeded. `*` is the pod set's name.
    running: Path | None = None
    succeeded: Path | None = None


class Declaration(_Written):
    """Everything that is needed to queue a kind whose controller has a `suspend` field."""

    api_version: Annotated[str, AfterValidator(_api_version)]
    kind: Annotated[str, AfterValidator(_kind)]
    plural: Annotated[str, AfterValidator(_plural)] | None = None
    suspend: Annotated[str, AfterValidator(_flag)] = "spec.suspend"
    pod_sets: Annotated[tuple[PodSetPaths, ...], Field(min_length=1, max_length=32)]
    # With no test it is ready once it is started, and has stopped once its pods are gone.
    ready: Test | None = None
    suspended: Test | None = None
    succeeded: Test | None = None
    failed: Test | None = None
    # A PriorityClass that outranks those of the templates.
    priority_class: Path | None = None
    # The value of `managedBy`, beside `suspend`, that means its own controller.
    controller: str | None = None
