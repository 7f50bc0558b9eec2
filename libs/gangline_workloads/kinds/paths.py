"""Follows the paths and the tests of a `Declaration` through an object."""

import re
from typing import Any

from gangline_kube.cluster import Object
from gangline_kube.objects import true_conditions
from gangline_schemas.errors import GanglineError

_STEP = re.compile(r"\[([0-9]+)\]|([^.\[]+)")


class BadWorkload(GanglineError):
    """A workload lacks what its kind promises. The message names the field and the fix."""


def value_at(obj: Any, path: str, star: str = "") -> Any:
    """None if nothing is there. `*` finds the key `star` of a map, or the item so named."""
    for index, field in _STEP.findall(path):
        if index:
            obj = obj[int(index)] if isinstance(obj, list) and int(index) < len(obj) else None
        elif field == "*":
            obj = _named(obj, star)
        else:
            obj = obj.get(field) if isinstance(obj, dict) else None
    return obj


def _named(entries: Any, name: str) -> Any:
    if isinstance(entries, list):
        entries = {value_at(each, "name"): each for each in entries}
    pairs = entries.items() if isinstance(entries, dict) else ()
    return next((value for key, value in pairs if str(key).lower() == name), None)


def passes(obj: Object, test: str) -> bool:
    path, compares, values = test.partition("=")
    if not compares:
        return test in true_conditions(obj)
    value = value_at(obj, path)
    text = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
    return text in values.split("|")


def template_at(obj: Any, path: str, within: str = "") -> Object:
    """`within` is the path of `obj` itself, with a dot after it."""
    template = value_at(obj, path)
    if not (isinstance(template, dict) and value_at(template, "spec.containers")):
        raise BadWorkload(
            f"{within}{path} finds no pod template with containers; "
            "add one there, or correct the declared path."
        )
    return template
