"""Budget and QuotaBoost: the two limits that hold for a time."""

import re
import reprlib
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, WithJsonSchema

from gangline_schemas import policy
from gangline_schemas.api.base import ApiObject, Part
from gangline_schemas.api.rules import Faults, repeats, rule
from gangline_schemas.api.values import DECIMAL, INT_OR_STRING, LabelKey, Name, StoredQuantity
from gangline_schemas.gangs import Charge
from gangline_schemas.quantities import to_amount
from gangline_schemas.times import parse_moment_ms


def _amount(value: Any) -> str:
    if not re.fullmatch(DECIMAL, str(value)):
        raise ValueError(
            f'{reprlib.repr(value)} is not an amount; write a plain number, such as 5000 or "12.50"'
        )
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f'the API server takes a fraction only in quotes; write "{value}"')
    return f"{Decimal(str(value)):f}"


Amount = Annotated[str, PlainValidator(_amount), WithJsonSchema(INT_OR_STRING)]
MomentMs = Annotated[int, PlainValidator(parse_moment_ms), WithJsonSchema({"type": "string"})]


class BudgetSpec(Part):
    """The spec of a Budget."""

    cluster_queue: Name | None = None
    project: Annotated[str, Field(min_length=1, max_length=253)] | None = None
    period: Literal["Week", "Month"]
    hours: dict[LabelKey, Amount] = {}
    cost: Amount | None = None
    when_spent: Literal["Wait", "IdleOnly"] = "Wait"

    @rule("set one of clusterQueue and project", "has(self.clusterQueue) != has(self.project)")
    def has_one_scope(self) -> Faults:
        if (self.cluster_queue is None) == (self.project is None):
            yield ("clusterQueue",)

    @rule("set hours, cost or both", "has(self.cost) || (has(self.hours) && size(self.hours) > 0)")
    def has_a_limit(self) -> Faults:
        if self.cost is None and not self.hours:
            yield ("hours",)


class Budget(ApiObject):
    """The resource-hours or the cost that a ClusterQueue or a project may use in a period."""

    group = "gangline.io"
    versions = ("v1alpha1",)
    plural = "budgets"
    spec: BudgetSpec


class ExtraQuota(Part):
    """What a boost adds to one nominal quota."""

    flavor: Name
    resource: LabelKey
    amount: StoredQuantity


class BoostSpec(Part):
    """The spec of a QuotaBoost."""

    cluster_queue: Name
    until: MomentMs
    quotas: Annotated[list[ExtraQuota], Field(min_length=1, max_length=64)]

    @rule("this flavor and resource are listed already; add the two amounts")
    def quotas_appear_once(self) -> Faults:
        listed = enumerate(self.quotas)
        return repeats((("quotas", i), f"{each.flavor} {each.resource}") for i, each in listed)


class QuotaBoost(ApiObject):
    """More nominal quota for a ClusterQueue until a time."""

    group = "gangline.io"
    versions = ("v1alpha1",)
    plural = "quotaboosts"
    short_names = ("boost", "boosts")
    spec: BoostSpec


def read_budget(budget: Budget) -> policy.Budget:
    return policy.Budget(name=budget.key, **dict(budget.spec))


def read_boost(boost: QuotaBoost) -> policy.Boost:
    spec = boost.spec
    extra = tuple(
        Charge(flavor=q.flavor, resource=q.resource, amount=to_amount(q.resource, q.amount))
        for q in spec.quotas
    )
    return policy.Boost(
        name=boost.key, cluster_queue=spec.cluster_queue, until_ms=spec.until, extra=extra
    )
