"""Kubernetes' label syntax, and label selectors as text (`tier in (a,b),!canary`)."""

import re
import reprlib
from typing import Literal

from gangline_schemas.errors import GanglineError
from gangline_schemas.matching import Requirement, Selector

MAX_LENGTH = 4096
LABEL_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"

_TOKEN = re.compile(r"==|!=|[=!(),<>]|[^=!(),<> \t\r\n]+")
_SYMBOLS = frozenset(("==", "!=", "=", "!", "(", ")", ",", "<", ">", ""))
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
    """A text is not a label selector."""


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    if slash and not (len(prefix) <= 253 and re.fullmatch(SUBDOMAIN, prefix)):
        return False
    return re.fullmatch(LABEL_NAME, name) is not None


def is_label_value(text: str) -> bool:
    return text == "" or re.fullmatch(LABEL_NAME, text) is not None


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
        return InvalidSelector(f"at position {self._tokens[-1][1]}: {message}")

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
