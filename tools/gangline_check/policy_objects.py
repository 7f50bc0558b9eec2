"""Queues, flavors, pools and the configuration."""

from collections.abc import Iterator
from dataclasses import replace

from gangline_check.against_cluster import missing
from gangline_check.cohorts import check_parents
from gangline_check.context import CONFIG_GROUP, CheckContext, configuration_text, is_policy
from gangline_check.findings import Finding, error, warning
from gangline_check.pool_rules import check_rules
from gangline_check.resource_names import meant_by
from gangline_check.shapes import group_of, mappings_in
from gangline_ledger.policies import Policies
from gangline_scheduler import reference_problem
from gangline_schemas import keys
from gangline_schemas.api import fields
from gangline_schemas.api.configuration import to_settings
from gangline_schemas.api.crds import MODELS
from gangline_schemas.api.fields import Support
from gangline_schemas.api.policies import to_policy
from gangline_schemas.api.validation import InvalidObject, nearest, validate
from gangline_schemas.api.workloads import Workload
from gangline_schemas.documents import Document, FieldPath, InvalidDocument, read_documents
from gangline_schemas.policy import Boost, Budget, MachineType, Pool, QuotaHolder

# Misspelt, they would be passed over as another project's.
_BUILTIN_KINDS = ("ConfigMap", "CronJob", "Job", "LimitRange", "Namespace", "Pod", "ResourceQuota")
_KIND_GROUPS = {model.__name__: model.group for model in MODELS}


def unhonoured(document: Document, path: FieldPath, entry: fields.Entry) -> Finding:
    effect = "gangs wait while it is set" if entry.support is Support.BLOCKS else "it has no effect"
    found = warning(document, path, f"not supported, and {effect}; remove it")
    return replace(found, message=f"{found.message}. {entry.note.removesuffix('.')}")


def _unhonoured_fields(document: Document, section: str) -> Iterator[Finding]:
    for support in (Support.BLOCKS, Support.IGNORED):
        for path, entry in fields.fields_set(section, document.body, support):
            yield unhonoured(document, path, entry)


def check_object(document: Document, around: CheckContext) -> Iterator[Finding]:
    body = document.body
    kind, group = str(body.get("kind")), group_of(body)
    if is_policy(body) and "apiVersion" in body:
        yield from _check_policy(document, around)
    elif bool(body.get("apiVersion")) != bool(body.get("kind")) and "metadata" in body:
        absent = "kind" if body.get("apiVersion") else "apiVersion"
        yield error(document, (absent,), "required; add it")
    elif group in ("", "batch") and (near := nearest(kind, _BUILTIN_KINDS, 0.85) or kind) != kind:
        yield error(document, ("kind",), f"unknown kind; did you mean {near}?")
    elif "apiVersion" in body and "kind" in body and not (kind.isascii() and kind.isalnum()):
        yield error(document, ("kind",), f"{kind[:80]!r} is no kind; use plain letters and digits")
    elif group not in _KIND_GROUPS.values():
        return
    elif _KIND_GROUPS.get(kind) != group:
        meant = nearest(kind, _KIND_GROUPS, 0.5)
        fix = f"did you mean {meant} in {_KIND_GROUPS[meant]}?" if meant else "check the kind"
        yield error(document, ("kind",), f"{group} has no kind {kind}; {fix}")
    elif entry := fields.entry_for(fields.KINDS, (kind,)):
        yield unhonoured(document, ("kind",), entry)
    elif kind == Workload.__name__:
        try:
            validate(Workload, body, "")
        except InvalidObject as invalid:
            yield from (error(document, *problem) for problem in invalid.problems)


def _check_policy(document: Document, around: CheckContext) -> Iterator[Finding]:
    kind = document.body["kind"]
    yield from _unhonoured_fields(document, kind)
    misspelt = [*_misspelt_quotas(document, around)] if kind in ("ClusterQueue", "Cohort") else []
    yield from misspelt
    try:
        policy = to_policy(document.body)
    except InvalidObject as invalid:
        for path, text in invalid.problems:
            # A name that is misspelt in one list also makes the two lists differ.
            if not (misspelt and path[-1:] == ("resources",) and "coveredResources" in text):
                yield error(document, path, text)
        return
    if isinstance(policy, QuotaHolder):
        yield from check_parents(document, policy, around)
    if isinstance(policy, Budget | Boost):
        yield from _check_references(document, policy, around)
    if isinstance(policy, Pool):
        for index, machine_type in enumerate(policy.machine_types):
            at = ("spec", "machineTypes", index)
            yield from _check_pool_flavor(document, (*at, "flavor"), policy, machine_type, around)
            yield from check_rules(document, at, machine_type, around)


def _check_references(
    document: Document, policy: Budget | Boost, around: CheckContext
) -> Iterator[Finding]:
    # `what-if` knows the log's queues only by name, and its scheduler finds these faults itself.
    if "spec" not in around.objects("ClusterQueue").get(policy.cluster_queue or "", {"spec": {}}):
        return
    policies = Policies()
    for other in around.policies:
        policies.put(other.kind, other.name, other)
    if problem := reference_problem(policy, policies):
        known = around.knows_all("ClusterQueue") or around.objects("ClusterQueue")
        yield (error if known else warning)(document, *problem)


def _misspelt_quotas(document: Document, around: CheckContext) -> Iterator[Finding]:
    """Each name once, though every flavor repeats it."""
    reported: set[str] = set()
    for path, mapping in mappings_in(document.body):
        covered = mapping.get("coveredResources")
        named: list[tuple[FieldPath, object]] = []
        if isinstance(covered, list):
            named = [(("coveredResources", index), name) for index, name in enumerate(covered)]
        elif "nominalQuota" in mapping:
            named = [(("name",), mapping.get("name"))]
        for at, name in named:
            if not isinstance(name, str) or name in reported:
                continue
            if meant := meant_by(name, around.real_resources):
                reported.add(name)
                text = f"{name} is not a known resource; did you mean {meant}?"
                yield error(document, (*path, *at), text)


def _check_pool_flavor(
    document: Document, path: FieldPath, pool: Pool, machine_type: MachineType, around: CheckContext
) -> Iterator[Finding]:
    flavor = machine_type.flavor
    for other in around.policies:
        taken = isinstance(other, Pool) and other.name != pool.name and other.machine_types
        if taken and any(each.flavor == flavor for each in taken):
            text = f"flavor {flavor} is also in pool {other.name}; keep it in only one pool"
            yield error(document, path, text)
    if flavor not in (known := around.objects("ResourceFlavor")):
        # With no cluster and no flavor among the files, it may well be defined elsewhere.
        report = error if known or around.knows_all("ResourceFlavor") else warning
        yield report(document, path, missing("ResourceFlavor", flavor, known))


def check_configuration(document: Document, around: CheckContext) -> Iterator[Finding]:
    if group_of(document.body) == CONFIG_GROUP:
        yield from _unhonoured_fields(document, "Configuration")
        try:
            to_settings(document)
        except InvalidObject as invalid:
            yield from (error(document, *problem) for problem in invalid.problems)
    elif text := configuration_text(document.body):
        at = ("data", keys.CONFIG_KEY)
        # The text of a block scalar begins on the line after its key.
        padding = "\n" * document.line_of(at)
        try:
            for inner in read_documents((padding + text).encode(), document.source):
                yield from check_configuration(inner, around)
        except InvalidDocument as invalid:
            found = error(document, at, invalid.problem)
            yield replace(found, line=invalid.line or found.line)
