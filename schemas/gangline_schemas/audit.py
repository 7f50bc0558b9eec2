"""The records on the `audit` topic: CloudEvents 1.0 in structured JSON, one for each fact."""

from typing import Literal

from pydantic import Field

from gangline_schemas.base import Model
from gangline_schemas.facts import Fact

CONTENT_TYPE = "application/cloudevents+json"


class AuditData(Model):
    """The payload of an audit record: a fact, and the same in words."""

    message: str = Field(description="The fact in words, for people. The wording may change.")
    fact: Fact


class AuditEvent(Model):
    """One audit record, as a CloudEvent."""

    specversion: Literal["1.0"] = "1.0"
    id: str = Field(description="A redelivery repeats it, and no other fact ever has it.")
    source: str = Field(description="/gangline/CLUSTER/LOG")
    type: str = Field(description="io.gangline.FACT.v1. Within a version, changes only add.")
    subject: str = Field(description="The workload or the policy object, by name.")
    time: str = Field(description="When it was decided: RFC 3339 in UTC, with milliseconds.")
    datacontenttype: Literal["application/json"] = "application/json"
    partitionkey: str = Field(description="The record's key: a gang's uid, or KIND/NAME.")
    cluster: str = Field(description="The uid of the cluster's kube-system namespace.")
    log: str = Field(description="Changes with a new log, and after a restore.")
    number: int = Field(description="Counts the records of one key from 1, without gaps.")
    data: AuditData
