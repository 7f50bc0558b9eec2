"""AdmissionCheck and ProvisioningRequestConfig."""

from typing import Annotated, Any, Literal

from pydantic import Field

from gangline_schemas import keys, policy
from gangline_schemas.api.base import ApiObject, OpenPart, Part, extra, keyed_by
from gangline_schemas.api.values import Count, DurationMs, LabelKey, Name
from gangline_schemas.checks import MAX_MESSAGE, PROVISIONING_CONTROLLER

_IMMUTABLE = {"rule": "self == oldSelf", "message": "field is immutable; create a new check"}


class Parameters(Part):
    """A reference to the object that configures a check."""

    api_group: str
    kind: str
    name: str


class AdmissionCheckSpec(Part):
    """The spec of an AdmissionCheck."""

    controller_name: Annotated[
        str, Field(min_length=1, max_length=253), extra(validations=[_IMMUTABLE])
    ]
    parameters: Parameters | None = None
    retry_delay_minutes: Count | None = None


class AdmissionCheck(ApiObject):
    """A condition that a gang must meet after it has quota and before it starts."""

    plural = "admissionchecks"
    short_names = ("ac",)
    spec: AdmissionCheckSpec


class CheckAnnotations(OpenPart):
    """How long a gang may hold quota while it waits for a check."""

    timeout_ms: Annotated[DurationMs | None, Field(alias=keys.CHECK_TIMEOUT)] = None


class RetryStrategy(Part):
    """How often a failed request is made again, and how long after."""

    backoff_limit_count: Count = 3
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 1800


class SelectorFromDetail(Part):
    """A node selector whose value the autoscaler gives."""

    key: LabelKey
    value_from_provisioning_class_detail: Annotated[str, Field(min_length=1, max_length=32768)]


class PodSetUpdates(Part):
    """What a provisioned request adds to the pods."""

    node_selector: Annotated[list[SelectorFromDetail], Field(max_length=8), keyed_by("key")] = []


class ProvisioningSpec(Part):
    """The spec of a ProvisioningRequestConfig."""

    provisioning_class_name: Name
    parameters: Annotated[
        dict[str, Annotated[str, Field(max_length=255)]], Field(max_length=100)
    ] = {}
    managed_resources: Annotated[list[LabelKey], Field(max_length=100)] = []
    retry_strategy: RetryStrategy = RetryStrategy()
    pod_set_updates: PodSetUpdates = PodSetUpdates()
    pod_set_merge_policy: (
        Literal["IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"] | None
    ) = None


class ProvisioningRequestConfig(ApiObject):
    """How a provisioning check asks the cluster's autoscaler for a gang's nodes."""

    plural = "provisioningrequestconfigs"
    short_names = ("prc",)
    spec: ProvisioningSpec


def with_activity(check: policy.AdmissionCheck, obj: dict[str, Any]) -> policy.AdmissionCheck:
    """The check with what its controller reports. We are the controller of a provisioning one."""
    if check.controller == PROVISIONING_CONTROLLER:
        return check
    status = obj.get("status")
    conditions = status.get("conditions") if isinstance(status, dict) else None
    for condition in conditions if isinstance(conditions, list) else ():
        if isinstance(condition, dict) and condition.get("type") == "Active":
            if condition.get("status") == "True":
                return check.evolve(active=True)
            return check.evolve(message=str(condition.get("message", ""))[:MAX_MESSAGE])
    return check


def provisioning_policy(config: ProvisioningRequestConfig) -> policy.ProvisioningConfig:
    spec, retries = config.spec, config.spec.retry_strategy
    selectors = spec.pod_set_updates.node_selector
    return policy.ProvisioningConfig(
        name=config.key,
        provisioning_class=spec.provisioning_class_name,
        parameters=spec.parameters,
        managed_resources=tuple(spec.managed_resources),
        merge=spec.pod_set_merge_policy,
        selectors={each.key: each.value_from_provisioning_class_detail for each in selectors},
        backoff_limit=retries.backoff_limit_count,
        backoff_base_ms=retries.backoff_base_seconds * 1000,
        backoff_max_ms=retries.backoff_max_seconds * 1000,
    )
