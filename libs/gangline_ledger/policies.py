"""The policy objects in force."""

from collections.abc import Iterator
from typing import Any, TypeVar

from gangline_schemas.policy import LimitRange, Named, Policy, Settings

P = TypeVar("P", bound=Named)
_DEFAULTS = Settings()


class Policies:
    def __init__(self) -> None:
        self.settings = _DEFAULTS
        # (kind, name) to what is wrong with its latest version.
        self.refused: dict[tuple[str, str], str] = {}
        self._by_key: dict[tuple[str, str], Policy] = {}
        self._by_type: dict[type[Named], dict[str, Any]] = {}
        self._limit_ranges: dict[str, dict[str, LimitRange]] = {}

    def __iter__(self) -> Iterator[Policy]:
        return iter([self._by_key[key] for key in sorted(self._by_key)])

    def named(self, kind: str, name: str) -> Policy | None:
        return self._by_key.get((kind, name))

    def get(self, model: type[P], name: str | None) -> P | None:
        found: P | None = self._by_type.get(model, {}).get(name or "")
        return found

    def all(self, model: type[P]) -> list[P]:
        return [policy for _, policy in sorted(self._by_type.get(model, {}).items())]

    def limit_ranges(self, namespace: str) -> list[LimitRange]:
        return [found for _, found in sorted(self._limit_ranges.get(namespace, {}).items())]

    def put(self, kind: str, name: str, policy: Policy | None) -> None:
        self.refused.pop((kind, name), None)
        if old := self._by_key.pop((kind, name), None):
            del self._by_type[type(old)][name]
        if policy:
            self._by_key[kind, name] = policy
            self._by_type.setdefault(type(policy), {})[name] = policy
        if isinstance(old, LimitRange):
            del self._limit_ranges[name.partition("/")[0]][name]
        if isinstance(policy, LimitRange):
            self._limit_ranges.setdefault(name.partition("/")[0], {})[name] = policy
        if kind == _DEFAULTS.kind:
            self.settings = policy if isinstance(policy, Settings) else _DEFAULTS
