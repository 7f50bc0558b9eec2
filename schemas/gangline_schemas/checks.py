"""What an admission check's controller says of a gang."""

from typing import Literal

from pydantic import Field

from gangline_schemas.base import Model
from gangline_schemas.matching import Toleration

PROVISIONING_CONTROLLER = "kueue.x-k8s.io/provisioning-request"
MAX_MESSAGE = 1000
# For all of one check's podSetUpdates, so that a gang's answers fit in one step.
MAX_UPDATE_BYTES = 16_000

State = Literal["Pending", "Ready", "Retry", "Rejected"]


class PodSetUpdate(Model):
    """What a check adds to the pods of one pod set when they start."""

    name: str
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()


class Answer(Model):
    """One entry of a Workload's `status.admissionChecks`."""

    check: str
    state: State = "Pending"
    message: str = ""
    # With Retry: how long the gang stays out of its queue.
    requeue_after_ms: int | None = None
    # With Ready: what to add to the pods.
    updates: tuple[PodSetUpdate, ...] = ()
