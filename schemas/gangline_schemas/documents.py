"""Reads YAML or JSON into documents that remember the line of each field.

Values are typed as kubectl types them: a date or `12:30` stays text, 8.0 is 8, and keys are text.
"""

import codecs
import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from gangline_schemas.errors import GanglineError

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 64
# Keys and values in one file, with an alias counted as all that it stands for.
MAX_VALUES = 500_000

# Keys and list indexes, from a document's root.
FieldPath = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = frozenset(_TAG + name for name in ("null", "bool", "int", "float"))
_ESCAPE = re.compile(rb"(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})|\\.")
# What pasting leaves behind, and a parser's own message does not name.
_STRAYS = {
    "```": "remove the Markdown fence",
    "\N{NO-BREAK SPACE}": "replace the no-break space with a plain one",
    "\t": "replace the tab with spaces",
}


class InvalidDocument(GanglineError, ValueError):
    """A file cannot be read as YAML or JSON."""

    def __init__(self, source: str, line: int | None, problem: str) -> None:
        where = ":".join(str(part) for part in (source, line) if part)
        super().__init__(f"{where}: {problem}" if where else problem)
        self.source, self.line, self.problem = source, line, problem


def format_path(path: Sequence[str | int]) -> str:
    """Such as `spec.containers[0].resources.limits[nvidia.com/gpu]`."""
    return "".join(
        f".{step}" if isinstance(step, str) and re.fullmatch(r"[\w-]+", step) else f"[{step}]"
        for step in path
    ).removeprefix(".")


@dataclass(frozen=True)
class Document:
    """One document of a file, with the line of each field."""

    source: str
    body: dict[str, Any]
    lines: dict[FieldPath, int] = field(default_factory=dict, repr=False)
    # Where this document is within a List.
    root: FieldPath = ()

    def line_of(self, path: Sequence[str | int] = ()) -> int:
        """The line of a field, or of the nearest one around it if it is missing."""
        full = (*self.root, *path)
        while full and full not in self.lines:
            full = full[:-1]
        return self.lines.get(full, 1)


def read_file(path: Path) -> list[Document]:
    """`-` is standard input. One byte past the limit is enough to refuse a larger file."""
    if str(path) == "-":
        return read_documents(sys.stdin.buffer.read(MAX_BYTES + 1), "<stdin>")
    try:
        with path.open("rb") as file:
            return read_documents(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        problem = f"cannot be read ({error.strerror}); check the path"
        raise InvalidDocument(str(path), None, problem) from None


def read_documents(data: bytes, source: str) -> list[Document]:
    """Every object in a file. Empty documents are skipped, and a List gives its items."""
    if len(data) > MAX_BYTES:
        raise InvalidDocument(source, None, f"larger than {MAX_BYTES // 2**20} MiB; split the file")
    try:
        return list(_Reader(source).documents(_join_surrogates(data)))
    except yaml.MarkedYAMLError as error:
        mark, context = error.problem_mark, error.context_mark
        began = f" ({error.context} from line {context.line + 1})" if context else ""
        line = mark.line + 1 if mark else 1
        problem = f"not valid YAML or JSON: {error.problem}{began}; {_syntax_fix(data, line)}"
        raise InvalidDocument(source, line, problem) from None
    except yaml.reader.ReaderError as error:
        problem = f"not text at byte {error.position} ({error.reason}); save the file as UTF-8"
        raise InvalidDocument(source, None, problem) from None


def _join_surrogates(data: bytes) -> bytes:
    """JSON escapes an emoji as two halves, which is the one part of it that YAML refuses."""
    if not data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        return data
    return _ESCAPE.sub(lambda m: json.loads(b'"%s"' % m[1]).encode() if m[1] else m[0], data)


def _syntax_fix(data: bytes, line: int) -> str:
    near = b"\n".join(data.splitlines()[max(0, line - 2) : line])
    fixes = (fix for stray, fix in _STRAYS.items() if stray.encode() in near)
    return next(fixes, "check the indentation, quotes and brackets")


class _Reader:
    def __init__(self, source: str) -> None:
        self._source = source
        self._values = 0
        self._lines: dict[FieldPath, int] = {}
        self._constructor = yaml.constructor.SafeConstructor()

    def documents(self, data: bytes) -> Iterator[Document]:
        self._check_nesting(data)
        for node in yaml.compose_all(data, yaml.CSafeLoader):
            self._lines = {(): node.start_mark.line + 1}
            yield from self._flatten(self._value(node, (), 0), ())

    def _check_nesting(self, data: bytes) -> None:
        """Composing recurses in C, where a deep document would overflow the stack."""
        depth = 0
        for count, event in enumerate(yaml.parse(data, yaml.CSafeLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            self._check_limits(event, depth, count)

    def _check_limits(self, at: yaml.Node | yaml.Event, depth: int, values: int) -> None:
        if depth > MAX_DEPTH:
            raise self._error(at, f"nested more than {MAX_DEPTH} levels deep; flatten it")
        if values > MAX_VALUES:
            raise self._error(at, f"over {MAX_VALUES:,} values, aliases included; split the file")

    def _error(self, at: yaml.Node | yaml.Event, problem: str) -> InvalidDocument:
        line = at.start_mark.line + 1 if at.start_mark else None
        return InvalidDocument(self._source, line, problem)

    def _flatten(self, body: Any, root: FieldPath) -> Iterator[Document]:
        if body is None:
            return
        if not isinstance(body, dict):
            problem = "expected an object; write its fields as `name: value`, one a line"
            raise InvalidDocument(self._source, self._lines[root], problem)
        # As to kubectl, `items` makes a List, however its kind is spelt.
        if isinstance(body.get("items"), list):
            for index, item in enumerate(body["items"]):
                yield from self._flatten(item, (*root, "items", index))
        else:
            yield Document(self._source, body, self._lines, root)

    def _value(self, node: yaml.Node, path: FieldPath, depth: int) -> Any:
        self._values += 1
        self._check_limits(node, depth, self._values)
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth + 1)
        for index, item in enumerate(node.value):
            self._lines[*path, index] = item.start_mark.line + 1
        return [self._value(item, (*path, i), depth + 1) for i, item in enumerate(node.value)]

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        if node.tag not in _TYPED_TAGS or ":" in node.value:
            return node.value
        try:
            value = self._constructor.construct_document(node)
            if type(value) is int and abs(value) >= 2**63:
                return float(value)
        except (ValueError, LookupError, OverflowError):
            kind = node.tag.removeprefix(_TAG)
            raise self._error(node, f"cannot read this as {kind}; put it in quotes") from None
        whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
        return int(value) if whole else value

    def _mapping(self, node: yaml.MappingNode, path: FieldPath, depth: int) -> dict[str, Any]:
        body: dict[str, Any] = {}
        own_lines: dict[str, int] = {}
        # Merged fields go first, so that the mapping's own replace them.
        for key, value in sorted(node.value, key=lambda pair: pair[0].tag != _TAG + "merge"):
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be text; if this is a template, render it first")
            if key.tag == _TAG + "merge":
                body |= self._merged(value, path, depth)
                continue
            if key.value in own_lines:
                problem = f"{key.value!r} is already set on line {own_lines[key.value]}"
                raise self._error(key, f"{problem}; remove one, or separate documents with ---")
            self._lines[*path, key.value] = own_lines[key.value] = key.start_mark.line + 1
            body[key.value] = self._value(value, (*path, key.value), depth)
        return body

    def _merged(self, node: yaml.Node, path: FieldPath, depth: int) -> dict[str, Any]:
        body: dict[str, Any] = {}
        for other in reversed(node.value) if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(other, yaml.MappingNode):
                raise self._error(other, "<< takes a mapping or a list of mappings")
            body |= self._value(other, path, depth)
        return body
