"""The policy objects in force."""

from collections.abc import Iterator
from typing import Any, TypeVar

from gangline_ledger.allowances import Allowances
from gangline_schemas.policy import LimitRange, Limits, Named, Policy, ResourceQuota, Settings

P = TypeVar("P", bound=Named)
_DEFAULTS = Settings()


class Policies:
    """The policy objects in force, by kind and name."""

    def __init__(self) -> None:
        self.settings = _DEFAULTS
        # (kind, name) to what is wrong with its latest version.
        self.refused: dict[tuple[str, str], str] = {}
        self.allowances = Allowances()
        self._by_key: dict[tuple[str, str], Policy] = {}
        self._by_type: dict[type[Named], dict[str, Any]] = {}
        self._by_namespace: dict[tuple[type[Named], str], dict[str, Any]] = {}

    def __iter__(self) -> Iterator[Policy]:
        return iter([self._by_key[key] for key in sorted(self._by_key)])

    def named(self, kind: str, name: str) -> Policy | None:
        return self._by_key.get((kind, name))

    def get(self, model: type[P], name: str | None) -> P | None:
        found: P | None = self._by_type.get(model, {}).get(name or "")
        return found

    def all(self, model: type[P]) -> list[P]:
        return [policy for _, policy in sorted(self._by_type.get(model, {}).items())]

    def in_namespace(self, model: type[P], namespace: str) -> list[P]:
        """A namespace's LimitRanges or ResourceQuotas, by name."""
        found = self._by_namespace.get((model, namespace), {})
        return [policy for _, policy in sorted(found.items())]

    def limits(self, namespace: str) -> list[Limits]:
        """The rules of all a namespace's LimitRanges."""
        return [rule for each in self.in_namespace(LimitRange, namespace) for rule in each.limits]

    def put(self, kind: str, name: str, policy: Policy | None) -> None:
        self.refused.pop((kind, name), None)
        if old := self._by_key.pop((kind, name), None):
            del self._by_type[type(old)][name]
        if policy:
            self._by_key[kind, name] = policy
            self._by_type.setdefault(type(policy), {})[name] = policy
        namespace = name.partition("/")[0]
        if isinstance(old, LimitRange | ResourceQuota):
            del self._by_namespace[type(old), namespace][name]
        if isinstance(policy, LimitRange | ResourceQuota):
            self._by_namespace.setdefault((type(policy), namespace), {})[name] = policy
        if kind == _DEFAULTS.kind:
            self.settings = policy if isinstance(policy, Settings) else _DEFAULTS
