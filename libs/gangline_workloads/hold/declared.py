"""Extends the hold to the kinds that the configuration declares.

The manifests are the same for every cluster, so that the chart can ship them. They look a declared
kind up in one CEL map, from GROUP/KIND to the fields of its `suspend`. `extended` fills that map
in, and matches each kind wherever a JobSet is matched. The chart's `_declared.tpl` does the same.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gangline_kube.cluster import Object
from gangline_kube.objects import dig
from gangline_schemas.declarations import MOST_SUSPEND_FIELDS, Declaration
from gangline_schemas.kinds import JOB_SET, KindInfo

# On the pods' guard and the webhook configuration: the declarations that they were made with.
ANNOTATION = "gangline.io/declared-kinds"
# The one entry matches nothing, and gives the map its type.
KINDS = "{'':['']}"
_KEY = "request.kind.group + '/' + request.kind.kind"
IS_DECLARED = f"({_KEY} in {KINDS})"


def extended(manifest: Any, declarations: Sequence[Declaration]) -> Any:
    """A copy of a manifest, or of any part of one."""
    kinds = [KindInfo.of(each) for each in declarations]
    entries = "".join(f"'{k.qualified}':{list(k.suspend_path)}," for k in kinds).replace(" ", "")

    def copy(value: Any) -> Any:
        if isinstance(value, str):
            return value.replace(KINDS, "{" + entries + KINDS[1:])
        if isinstance(value, list):
            return [copy(each) for item in value for each in _with_rules(item, kinds)]
        if not isinstance(value, dict):
            return value
        marks = {ANNOTATION: _text(declarations)} if ANNOTATION in value else {}
        return {key: copy(each) for key, each in value.items()} | marks

    return copy(manifest)


def declared_in(annotated: Object) -> tuple[Declaration, ...]:
    """Helm writes them all but unchecked, and one mistake must not stop the webhook."""
    valid = []
    for each in json.loads(dig(annotated, "metadata", "annotations", ANNOTATION) or "[]"):
        with suppress(ValueError):
            valid.append(Declaration.model_validate(each))
    return tuple(valid)


def mismatched(guard: Object, declarations: Sequence[Declaration]) -> list[str]:
    """The kinds that the installed hold lacks, has too many, or suspends by another field."""

    def held_as(declared: Declaration) -> tuple[str, ...]:
        kind = KindInfo.of(declared)
        return kind.kind, kind.group, kind.plural, *kind.suspend_path

    held = set(map(held_as, declared_in(guard)))
    return sorted({each[0] for each in held ^ set(map(held_as, declarations))})


def is_suspended(of: str) -> str:
    return _with_path(f"{_by_depth(of)}.orValue(false)")


def set_suspended(value: str) -> str:
    """A list of JSONPatch, which also makes the mappings that lead to the field."""

    def add(depth: int, value: str) -> str:
        fields = "".join(f" + '/' + path[{index}]" for index in range(depth))
        return f"[JSONPatch{{op: 'add', path: '/spec'{fields}, value: {value}}}]"

    steps = (
        f"(path.size() == {depth} ? {add(depth, value)} : "
        f"path.size() < {depth} || {_at('object', depth)}.hasValue() ? [] : {add(depth, '{}')})"
        for depth in range(MOST_SUSPEND_FIELDS + 1)
    )
    return _with_path(" + ".join(steps))


def suspending_patch() -> str:
    """A merge patch, quoted for a shell."""
    opened, closed = "path.map(field, '{\"' + field + '\":').join('')", "path.map(f, '}').join('')"
    return _with_path(f"""'\\'{{"spec":' + {opened} + 'true' + {closed} + '}}\\''""")


def _with_path(expression: str) -> str:
    return f"[{KINDS}[{_KEY}]].map(path, {expression})[0]"


def _at(of: str, depth: int) -> str:
    return f"{of}.?spec" + "".join(f"[?path[{index}]]" for index in range(depth))


def _by_depth(of: str) -> str:
    shallower = (f"path.size() == {n} ? {_at(of, n)} : " for n in range(1, MOST_SUSPEND_FIELDS))
    return f"({''.join(shallower)}{_at(of, MOST_SUSPEND_FIELDS)})"


def _with_rules(item: Any, kinds: Sequence[KindInfo]) -> list[Any]:
    if not (isinstance(item, dict) and item.get("apiGroups") == [JOB_SET.group]):
        return [item]
    return [*(item | {"apiGroups": [k.group], "resources": [k.plural]} for k in kinds), item]


def _text(declarations: Sequence[Declaration]) -> str:
    return json.dumps([each.model_dump(exclude_unset=True) for each in declarations])
