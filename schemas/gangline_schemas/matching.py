"""Label requirements, taints and tolerations, matched as Kubernetes matches them."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from gangline_schemas.base import Model
from gangline_schemas.quantities import is_device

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
        return len(self.values) == 1 and _compares(value or "", self.operator, self.values[0])


Selector = tuple[Requirement, ...]


def selects(selector: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


class NodeTerm(Model):
    """One term of a required node affinity. An empty term matches no node."""

    labels: Selector = ()
    fields: Selector = ()

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.labels or self.fields)
            and selects(self.labels, labels)
            and selects(self.fields, {"metadata.name": name})
        )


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
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return _compares(taint.value, self.operator, self.value)
        return self.operator == "Exists" or self.value == taint.value


def _compares(have: str, operator: str, bound: str) -> bool:
    if not (_INTEGER.fullmatch(have) and _INTEGER.fullmatch(bound)):
        return False
    return int(have) > int(bound) if operator == "Gt" else int(have) < int(bound)


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> Taint | None:
    """The first taint that keeps a pod with these tolerations away."""
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in tolerations):
            return taint
    return None


def device_tolerations(resources: Iterable[str]) -> tuple[Toleration, ...]:
    """GKE and EKS let a pod onto the nodes that are tainted with a device that it asks for."""
    devices = sorted(filter(is_device, resources))
    return tuple(Toleration(key=name, operator="Exists", effect="NoSchedule") for name in devices)
