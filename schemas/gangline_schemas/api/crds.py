"""The CustomResourceDefinitions, generated from the models.

Every version of a kind has the same schema, so the API server converts between them without a
webhook. No schema has defaults, so an object reads back as it was written.
"""

from typing import Any

from gangline_schemas.api import allowances, checks, flavors, pools, queues, workloads
from gangline_schemas.api.base import ApiObject

Schema = dict[str, Any]

# Older API servers disregard the length of a quantity, and so overrate the cost of comparing two.
COMPARES_QUANTITIES_FROM_MINOR = 34
_RULES = "x-kubernetes-validations"

MODELS: tuple[type[ApiObject], ...] = (
    queues.ClusterQueue,
    queues.LocalQueue,
    queues.Cohort,
    flavors.ResourceFlavor,
    flavors.Topology,
    workloads.Workload,
    workloads.WorkloadPriorityClass,
    pools.MachinePool,
    allowances.Budget,
    allowances.QuotaBoost,
    checks.AdmissionCheck,
    checks.ProvisioningRequestConfig,
    workloads.MultiKueueConfig,
    workloads.MultiKueueCluster,
)


def _column(name: str, path: str, type: str = "string", *, wide: bool = False) -> Schema:
    return {"name": name, "type": type, "jsonPath": path} | ({"priority": 1} if wide else {})


def _condition(name: str, *, wide: bool = False) -> Schema:
    return _column(name, f".status.conditions[?(@.type=='{name}')].status", wide=wide)


_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_COLUMNS = {
    "ClusterQueue": [
        _column("Cohort", ".spec['cohortName','cohort']"),
        # The one in force, else the one written. A union at the root needs the `..`.
        _column("Strategy", "..['status','spec'].queueingStrategy", wide=True),
        _column("Pending Workloads", ".status.pendingWorkloads", "integer"),
        _column("Admitted Workloads", ".status.admittedWorkloads", "integer", wide=True),
    ],
    "LocalQueue": [
        _column("ClusterQueue", ".spec.clusterQueue"),
        _column("Pending Workloads", ".status.pendingWorkloads", "integer"),
        _column("Admitted Workloads", ".status.admittedWorkloads", "integer"),
    ],
    "Workload": [
        _column("Queue", ".spec.queueName"),
        _column("Reserved in", ".status.admission.clusterQueue"),
        _condition("Admitted"),
        _condition("Finished"),
        _AGE,
    ],
    "AdmissionCheck": [_column("Controller", ".spec.controllerName"), _condition("Active"), _AGE],
    "WorkloadPriorityClass": [_column("Value", ".value", "integer")],
    "Budget": [
        _column("ClusterQueue", ".spec.clusterQueue"),
        _column("Project", ".spec.project"),
        _column("Period", ".spec.period"),
        _condition("Accepted"),
        _condition("Spent"),
    ],
    "QuotaBoost": [
        _column("ClusterQueue", ".spec.clusterQueue"),
        _column("Until", ".spec.until"),
        _condition("Accepted"),
        _condition("Active"),
    ],
    "MachinePool": [
        _column("Size", ".status.size", "integer"),
        _column("Used", ".status.used", "integer"),
        _column("Waiting", ".status.waiting", "integer"),
        _AGE,
    ],
}


def crds(kubernetes_minor: int = COMPARES_QUANTITIES_FROM_MINOR) -> list[Schema]:
    """For Kubernetes 1.`kubernetes_minor` and later."""
    cheaper = {}
    if kubernetes_minor < COMPARES_QUANTITIES_FROM_MINOR:
        cheaper[queues.LENDING_WITHIN_NOMINAL] = queues.LENDING_WITHIN_NOMINAL_IF_INTEGERS
    return [_crd(model, cheaper) for model in MODELS]


def _crd(model: type[ApiObject], cheaper: dict[str, str]) -> Schema:
    kind = model.__name__
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{model.plural}.{model.group}"},
        "spec": {
            "group": model.group,
            "scope": "Namespaced" if model.namespaced else "Cluster",
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "singular": kind.lower(),
                "plural": model.plural,
                "shortNames": list(model.short_names),
                "categories": ["gangline"],
            },
            "conversion": {"strategy": "None"},
            "versions": [_version(model, name, cheaper) for name in model.versions],
        },
    }


def _version(model: type[ApiObject], name: str, cheaper: dict[str, str]) -> Schema:
    source = model.model_json_schema()
    schema = _structural(source, source["$defs"], cheaper)
    schema["description"] = source["description"]
    schema["properties"]["metadata"] = {"type": "object"}
    required = [field for field in schema.pop("required") if field not in ("kind", "metadata")]
    version: Schema = {
        "name": name,
        "served": True,
        "storage": name == model.versions[-1],
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema | ({"required": required} if required else {})},
    }
    if columns := _COLUMNS.get(model.__name__):
        version["additionalPrinterColumns"] = [dict(column) for column in columns]
    if model is workloads.Workload:
        version["selectableFields"] = [{"jsonPath": ".status.admission.clusterQueue"}]
    return version


def _structural(source: Schema, definitions: Schema, cheaper: dict[str, str]) -> Schema:
    """From JSON Schema to the subset that Kubernetes takes: no references, nulls or defaults."""

    def convert(inner: Schema) -> Schema:
        return _structural(inner, definitions, cheaper)

    dropped = ("$defs", "title", "description", "default", "propertyNames")
    schema = {key: value for key, value in source.items() if key not in dropped}
    if "$ref" in schema:
        return convert(definitions[schema.pop("$ref").rpartition("/")[2]] | schema)
    if {"type": "null"} in schema.get("anyOf", ()):
        return convert(schema.pop("anyOf")[0] | schema)
    if "exclusiveMaximum" in schema:
        schema["maximum"] = schema.pop("exclusiveMaximum") - 1
    if "items" in schema:
        schema["items"] = convert(schema["items"])
    if "properties" in schema:
        schema["properties"] = {name: convert(each) for name, each in schema["properties"].items()}
    if "patternProperties" in schema:
        [schema["additionalProperties"]] = schema.pop("patternProperties").values()
    others = schema.pop("additionalProperties", False)
    if others is True:
        schema["x-kubernetes-preserve-unknown-fields"] = True
    elif others:
        schema["additionalProperties"] = convert(others)
    if rules := schema.get(_RULES):
        schema[_RULES] = [r | {"rule": cheaper.get(r["rule"], r["rule"])} for r in rules]
    return schema
