"""Label requirements, taints and tolerations, matched as Kubernetes matches them."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from gangline_schemas.base import Model

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Model):
    """One condition on a label."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        operands = (value or "", *self.values)
        if len(operands) != 2 or not all(_INTEGER.fullmatch(text) for text in operands):
            return False
        have, bound = map(int, operands)
        return have > bound if self.operator == "Gt" else have < bound


Selector = tuple[Requirement, ...]


def selects(selector: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


class NodeTerm(Model):
    """One term of a required node affinity. An empty term matches no node."""

    labels: Selector = ()
    fields: Selector = ()


class Taint(Model):
    """A node's taint."""

    key: str
    value: str = ""
    effect: str


class Toleration(Model):
    """A pod's toleration of taints."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> Taint | None:
    """The first taint that keeps a pod with these tolerations away."""
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in tolerations):
            return taint
    return None
