"""Kubernetes label selectors, as text (`tier in (a,b),!canary`) and as LabelSelector objects."""

import re
import reprlib
from collections.abc import Mapping
from typing import Any, Literal

from gangline_schemas.errors import GanglineError
from gangline_schemas.matching import Requirement, Selector

MAX_LENGTH = 4096

_TOKEN = re.compile(r"==|!=|[=!(),<>]|[^=!(),<> \t\r\n]+")
_SYMBOLS = frozenset(("==", "!=", "=", "!", "(", ")", ",", "<", ">", ""))
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_PREFIX = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_NAME_RULE = "use up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
_OPERATORS: dict[str, Literal["In", "NotIn", "Gt", "Lt"]] = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


class InvalidSelector(GanglineError, ValueError):
    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message if position is None else f"at position {position}: {message}")
        # Counted in characters from 1. A LabelSelector object has none.
        self.position = position


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    if slash and not (len(prefix) <= 253 and _PREFIX.fullmatch(prefix)):
        return False
    return _NAME.fullmatch(name) is not None


def is_label_value(text: str) -> bool:
    return text == "" or _NAME.fullmatch(text) is not None


class _Parser:
    def __init__(self, text: str) -> None:
        tokens = [(match[0], match.start() + 1) for match in _TOKEN.finditer(text)]
        self._tokens = [("", len(text) + 1), *reversed(tokens)]

    @property
    def _next(self) -> str:
        return self._tokens[-1][0]

    def _take(self) -> str:
        return self._tokens.pop()[0]

    def _skip(self, token: str) -> bool:
        return self._next == token and self._take() == token

    def _expected(self, what: str, fix: str = "") -> InvalidSelector:
        found = reprlib.repr(self._next) if self._next else "the end"
        message = f"expected {what} but found {found}" + (f"; {fix}" if fix else "")
        return InvalidSelector(message, self._tokens[-1][1])

    def selector(self) -> Selector:
        if not self._next:
            return ()
        requirements = [self._requirement()]
        while self._skip(","):
            requirements.append(self._requirement())
        if self._next:
            raise self._expected("',' or the end")
        return tuple(requirements)

    def _requirement(self) -> Requirement:
        negated = self._skip("!")
        if not is_label_key(self._next):
            raise self._expected("a label key", "" if self._next in _SYMBOLS else _NAME_RULE)
        key = self._take()
        if negated or self._next in ("", ","):
            return Requirement(key=key, operator="DoesNotExist" if negated else "Exists")
        if self._next not in _OPERATORS:
            raise self._expected("one of =, !=, in, notin, > and <")
        symbol = self._take()
        if symbol in (">", "<") and not (
            re.fullmatch("[0-9]+", self._next) and int(self._next) < 2**63
        ):
            raise self._expected("a whole number")
        values = self._values() if symbol in ("in", "notin") else (self._value(),)
        return Requirement(key=key, operator=_OPERATORS[symbol], values=values)

    def _values(self) -> tuple[str, ...]:
        if not self._skip("("):
            raise self._expected("'('", "list the values as in (a,b)")
        values = {self._value()}
        while self._skip(","):
            # Kubernetes takes commas two at a time, and will not close the list after a pair.
            if self._skip(","):
                values.add("")
                if self._next == ")":
                    raise self._expected("a label value", "remove the extra comma")
            values.add(self._value())
        if not self._skip(")"):
            raise self._expected("',' or ')'")
        return tuple(sorted(values))

    def _value(self) -> str:
        if self._next in _SYMBOLS:
            return ""
        if not is_label_value(self._next):
            raise self._expected("a label value", _NAME_RULE)
        return self._take()


def parse_selector(text: str) -> Selector:
    """An empty text selects everything."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise InvalidSelector(f"write the selector as text of at most {MAX_LENGTH} characters")
    return _Parser(text).selector()


def format_selector(selector: Selector) -> str:
    return ",".join(map(_format_requirement, selector))


def _format_requirement(requirement: Requirement) -> str:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if operator in ("Exists", "DoesNotExist"):
        return key if operator == "Exists" else f"!{key}"
    if len(values) == 1:
        return key + {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[operator] + values[0]
    return f"{key} {operator.lower()} ({','.join(values)})"


def from_label_selector(selector: Mapping[str, Any]) -> Selector:
    """From `matchLabels` and `matchExpressions`. An empty object selects everything."""
    try:
        labels = sorted((selector.get("matchLabels") or {}).items())
        return (
            *(_checked(key, "In", [value]) for key, value in labels),
            *(
                _checked(each.get("key"), each.get("operator"), each.get("values") or [])
                for each in selector.get("matchExpressions") or ()
            ),
        )
    except (AttributeError, TypeError):
        raise InvalidSelector(
            "write matchLabels as a map of strings, and matchExpressions as a list of "
            "{key, operator, values}"
        ) from None


def _checked(key: Any, operator: Any, values: Any) -> Requirement:
    if not isinstance(key, str) or not is_label_key(key):
        raise InvalidSelector(f"{reprlib.repr(key)} is not a label key; {_NAME_RULE}")
    if operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
        raise InvalidSelector(f"the operator for {key} must be In, NotIn, Exists or DoesNotExist")
    takes_values = operator in ("In", "NotIn")
    if not isinstance(values, list | tuple) or bool(values) != takes_values:
        needs = "a list of one or more values" if takes_values else "no values"
        raise InvalidSelector(f"{key} {operator} takes {needs}")
    for value in values:
        if not isinstance(value, str) or not is_label_value(value):
            raise InvalidSelector(f"{reprlib.repr(value)} is not a label value; {_NAME_RULE}")
    return Requirement(key=key, operator=operator, values=tuple(values))
