"""CEL expressions that each give a list of JSONPatch, to be joined with `+`."""

from collections.abc import Iterable

Path = tuple[str, ...]


def joined(patches: Iterable[str]) -> str:
    return f"({' + '.join(patches)})"


def when(condition: str, patches: str, otherwise: str = "[]") -> str:
    return f"(({condition}) ? {patches} : {otherwise})"


def ensure(path: Path) -> str:
    return when(f"!object.?{'.?'.join(path)}.hasValue()", add(path, "{}"))


def add(path: Path, value: str) -> str:
    return f"[JSONPatch{{op: 'add', path: '{pointer(path)}', value: {value}}}]"


def drop(path: Path, key: str) -> str:
    removal = f"[JSONPatch{{op: 'remove', path: '{pointer((*path, key))}'}}]"
    return when(f"object.?{'.?'.join(path)}[?'{key}'].hasValue()", removal)


def pointer(path: Path) -> str:
    return "".join("/" + field.replace("/", "~1") for field in path)
