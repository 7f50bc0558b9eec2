"""A CEL selector, evaluated once for all the devices that agree in what it reads."""

import re
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from types import ModuleType
from typing import Any, NamedTuple

from gangline_scheduler.capacity.devices import cel_functions
from gangline_scheduler.capacity.devices.cel_syntax import to_plain

_BUILT_IN = {
    *("size", "contains", "startsWith", "endsWith", "matches"),
    *("int", "uint", "double", "string", "bytes", "type", "dyn"),
    *("hasValue", "value", "or", "orValue"),
}
_EXTENSIONS = (
    "charAt",
    "join",
    "lowerAscii",
    "replace",
    "split",
    "substring",
    "trim",
    "upperAscii",
)
_TYPES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint")
_LIBRARIES = {"cel", "format", "ip", "lists", "math", "optional", "sets", "strings"}
_BOUND = re.compile(r"\.\s*\w+\s*\(\s*(\w+)\s*,")
# Ways to reach an attribute without spelling out its name.
_INDIRECT = re.compile(
    r"""\b(size|all|exists|exists_one|filter|map)\b|[+\\{]"""
    r"""|[]\w)]\[(?!\??("[^"]*"|'[^']*')])|\)\s*in\b(?!\s*\[)"""
)


class Trait(NamedTuple):
    """One attribute or capacity of a device."""

    domain: str
    name: str
    # "bool", "int", "str", "version" or "capacity". Python alone would take True for 1.
    type: str
    value: bool | int | str


class Description(NamedTuple):
    """A device as selectors see it."""

    driver: str
    shareable: bool
    traits: tuple[Trait, ...]


class Selector:
    """An expression that is either `invalid`, or `beyond` this library, or can be evaluated."""

    def __init__(self, expression: str) -> None:
        self.invalid: str | None = None
        self.beyond: str | None = None
        # The names that it may read, or None for any.
        self.reads = (
            None if _INDIRECT.search(expression) else frozenset(re.findall(r"\w+", expression))
        )
        self._compile(expression)

    def verdict(self, device: Description) -> bool | str:
        """Whether it selects the device, or why it fails on it."""
        if self.reads is not None:
            device = device._replace(traits=tuple(t for t in device.traits if t.name in self.reads))
        return _evaluate(self, device)

    def _compile(self, expression: str) -> None:
        try:
            _library().compile(expression)
        except ValueError as error:
            where = re.search(r"<input>:(\d+):(\d+): Syntax error", str(error))
            # Kubernetes allows names in backticks, and deeper nesting.
            if where and "`" not in expression and "Recursion limit" not in str(error):
                self.invalid = f"it has a syntax error at line {where[1]}, column {where[2]}"
                return
        try:
            self.program = _library().compile(plain := to_plain(expression) or "")
        except ValueError:
            self.beyond = "its syntax"
            return
        called = {name for name in self.program.functions() if name[0].isalpha()}
        declared = {"device", *_TYPES, *_BOUND.findall(plain)}
        undeclared = set(self.program.variables()) - declared
        if unknown := called - _BUILT_IN - _functions().keys():
            self.beyond = f"its function {min(unknown)}"
        elif libraries := undeclared & _LIBRARIES:
            self.beyond = f"its functions of {min(libraries)}"
        elif undeclared:
            self.invalid = f"it names {min(undeclared)}, and the only variable is device"


@lru_cache(maxsize=1024)
def selector(expression: str) -> Selector:
    return Selector(expression)


@lru_cache(maxsize=4096)
def _evaluate(compiled: Selector, device: Description) -> bool | str:
    try:
        result = compiled.program.execute(_library().Context(_variables(device), _functions()))
    except KeyError as error:
        return f"no such key: {error.args[0]}"[:200]
    except Exception as error:  # The library gives each of CEL's errors a type of its own.
        return str(error).partition(": ")[0][:200] or type(error).__name__
    return result if isinstance(result, bool) else "its result is not true or false"


def _variables(device: Description) -> dict[str, Any]:
    found: dict[str, Any] = {"attributes": {}, "capacity": {}}
    for domain, name, kind, value in device.traits:
        typed: object = value
        if kind == "capacity":
            typed = cel_functions.quantity(str(value))
        elif kind == "version":
            typed = cel_functions.semver(str(value))
        section = found["capacity" if kind == "capacity" else "attributes"]
        section.setdefault(domain, {})[name] = typed
    plain = {"driver": device.driver, "allowMultipleAllocations": device.shareable}
    return {"device": found | plain}


def _look_up(holder: Any, key: Any) -> object:
    optional = _library().OptionalValue
    if isinstance(holder, optional):
        holder = holder.or_value({})
    entries = dict(enumerate(holder)) if isinstance(holder, list) else holder
    return optional.of(entries[key]) if key in entries else optional.none()


@cache
def _functions() -> dict[str, Callable[..., Any]]:
    extensions = {name: _library().stdlib.STDLIB_FUNCTIONS[name] for name in _EXTENSIONS}
    ours = {"lookUp": _look_up, "domain": lambda domains, name: domains.get(name, {})}
    return extensions | cel_functions.FUNCTIONS | ours


@cache
def _library() -> Any:
    """Most clusters have no selector, and need not spend memory on it."""
    # The package would import its interactive shell, which takes more than the evaluator does.
    sys.modules.setdefault("cel.cli", ModuleType("cel.cli"))
    import cel

    return cel
