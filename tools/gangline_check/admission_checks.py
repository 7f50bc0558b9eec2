"""Admission checks that would keep a queue inactive, or whose updates could never be applied."""

from collections.abc import Iterator

from gangline_check.against_cluster import missing
from gangline_check.context import CheckContext, is_policy
from gangline_check.findings import Finding, error, warning
from gangline_check.shapes import mapping_at, pod_specs
from gangline_check.workloads import queue_of, submitted
from gangline_ledger.checks import checks_on, config_of, provisions, why_inactive
from gangline_ledger.policies import Policies
from gangline_schemas.documents import Document, FieldPath
from gangline_schemas.policy import (
    AdmissionCheck,
    ClusterQueue,
    Flavor,
    LocalQueue,
    ProvisioningConfig,
)


def check_checks(document: Document, around: CheckContext) -> Iterator[Finding]:
    policies, body = around.in_force, document.body
    name = str(mapping_at(body, "metadata").get("name"))
    policy = policies.named(str(body.get("kind")), name) if is_policy(body) else None
    if isinstance(policy, ClusterQueue):
        yield from _check_queue(document, policy, around)
    elif isinstance(policy, AdmissionCheck) and provisions(policy):
        # With no cluster, a config that is not among the files may be defined elsewhere.
        sure = around.knows_all("ProvisioningRequestConfig") or not policy.parameters_name
        if why := why_inactive(policy, policies):
            text = why if "; " in why else f"the check is inactive; {why}"
            yield (error if sure else warning)(document, ("spec", "parameters"), text)
    else:
        yield from _check_templates(document, around)


def _check_queue(
    document: Document, queue: ClusterQueue, around: CheckContext
) -> Iterator[Finding]:
    policies, known = around.in_force, around.objects("AdmissionCheck")
    listed = bool(document.body["spec"].get("admissionChecks")) if queue.checks else False
    written = {mapping_at(each.body, "metadata").get("name") for each in around.documents}
    for index, rule in enumerate(queue.checks):
        at: FieldPath = ("spec", "admissionChecks", index)
        if not listed:
            at = ("spec", "admissionChecksStrategy", "admissionChecks", index, "name")
        check = policies.get(AdmissionCheck, rule.name)
        if rule.name not in known:
            report = error if known or around.knows_all("AdmissionCheck") else warning
            yield report(document, at, missing("AdmissionCheck", rule.name, known))
        elif check and rule.name not in written and (why := why_inactive(check, policies)):
            text = f"the check is inactive, so the queue admits nothing: {why}; mend the check"
            yield warning(document, at, text)
    for flavor, config in _configs(queue, policies):
        for key in config.selectors.keys() & flavor.node_labels.keys():
            yield warning(document, ("spec",), _clash(key, config, f"flavor {flavor.name}"))


def _check_templates(document: Document, around: CheckContext) -> Iterator[Finding]:
    policies = around.in_force
    name = f"{around.namespace_of(document.body)}/{queue_of(submitted(document)[1])}"
    local = policies.get(LocalQueue, name)
    if (queue := policies.get(ClusterQueue, local.cluster_queue) if local else None) is None:
        return
    for _, config in _configs(queue, policies):
        for at, pod in pod_specs(document.body):
            for key in config.selectors.keys() & mapping_at(pod, "nodeSelector").keys():
                path = (*at, "nodeSelector", key)
                yield warning(document, path, _clash(key, config, "the template"))


def _configs(
    queue: ClusterQueue, policies: Policies
) -> Iterator[tuple[Flavor, ProvisioningConfig]]:
    names = (entry.flavor for group in queue.groups for entry in group.flavors)
    for name in names if queue.checks else ():
        for check in checks_on(queue, [name]):
            if config := config_of(policies.get(AdmissionCheck, check), policies):
                yield policies.get(Flavor, name) or Flavor(name=name), config


def _clash(key: str, config: ProvisioningConfig, other: str) -> str:
    return (
        f"ProvisioningRequestConfig {config.name} selects nodes by {key}, and so does {other}, "
        "and a gang cannot start when their values differ; remove one of the two"
    )
