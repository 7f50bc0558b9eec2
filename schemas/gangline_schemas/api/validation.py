"""Checks an object against its model, and words each problem with its path and fix."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gangline_schemas.api.rules import rules_of
from gangline_schemas.documents import Document, FieldPath, format_path
from gangline_schemas.errors import GanglineError

M = TypeVar("M", bound=BaseModel)

_FIXES = {
    "missing": "required; add it",
    "model_type": "expected fields indented under it, not {input}",
    "dict_type": "expected a map of names to values, not {input}",
    "list_type": "expected a list, not {input}; begin each item with '- '",
    "string_type": "expected text, not {input}; put it in quotes",
    "int_type": "expected a whole number without quotes, not {input}",
    "float_type": "expected a number without quotes, not {input}",
    "bool_type": "expected true or false without quotes, not {input}",
    "literal_error": "{input} is not allowed; write {expected}",
    "too_long": "has {actual_length} entries; keep at most {max_length}",
    "too_short": "is empty; add an entry",
    "string_pattern_mismatch": "{input} is not a name; use lower-case letters, digits, '-' and '.'",
    "value_error": "{error}",
}


class Problem(NamedTuple):
    """One thing that is wrong with an object, and the path of its field."""

    path: FieldPath
    message: str

    def __str__(self) -> str:
        return f"{format_path(self.path)}: {self.message}" if self.path else self.message


class InvalidObject(GanglineError):
    """An object does not fit its model."""

    def __init__(self, subject: str, problems: Sequence[Problem]) -> None:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        # For a message that names the object already.
        self.detail = f"{problems[0]}{more}"
        super().__init__(f"{subject}: {self.detail}")
        self.problems = tuple(problems)


def located(document: Document, problems: Sequence[Problem]) -> InvalidObject:
    """With the file and line of the first problem as its subject."""
    return InvalidObject(f"{document.source}:{document.line_of(problems[0].path)}", problems)


def nearest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known word that was probably meant."""
    by_lower = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(word[:320].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def validate(model: type[M], body: Any, subject: str) -> M:
    try:
        parsed = model.model_validate(_without_nulls(body))
    except ValidationError as error:
        # A misspelt field also makes its real name missing, and the misspelling says more.
        errors = sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise InvalidObject(subject, [_problem(model, each) for each in errors]) from None
    if problems := list(_broken_rules(parsed, ())):
        raise InvalidObject(subject, problems)
    return parsed


def field_models(model: type[BaseModel]) -> dict[str, type[BaseModel] | None]:
    """Each field by its name in a manifest, with the model of its value or items, if any."""
    return {
        field.alias or name: _model_in(field.annotation)
        for name, field in model.model_fields.items()
    }


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _without_nulls(value: Any) -> Any:
    """To Kubernetes, a field that is null is not set."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _problem(model: type[BaseModel], error: ErrorDetails) -> Problem:
    path = tuple(step for step in error["loc"] if step != "[key]")
    if error["type"] == "extra_forbidden":
        for step in path[:-1]:
            model = field_models(model).get(str(step)) or model
        known = field_models(model)
        meant = nearest(str(path[-1]), known)
        fix = f"did you mean {meant}?" if meant else f"the fields here are {', '.join(known)}"
        return Problem(path, f"unknown field; {fix}")
    if fix := _FIXES.get(error["type"], ""):
        return Problem(path, fix.format(input=reprlib.repr(error["input"]), **error.get("ctx", {})))
    return Problem(path, error["msg"].removeprefix("Input ").removeprefix("String "))


def _broken_rules(value: Any, path: FieldPath) -> Iterator[Problem]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _broken_rules(item, (*path, index))
    elif isinstance(value, BaseModel):
        for rule in rules_of(type(value)):
            yield from (Problem((*path, *at), rule.message) for at in rule.faults(value))
        for name, field in type(value).model_fields.items():
            yield from _broken_rules(getattr(value, name), (*path, field.alias or name))
