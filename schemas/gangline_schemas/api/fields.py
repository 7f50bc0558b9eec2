"""Every Kueue field, label and annotation, and what Gangline does with it.

This table decides what is reported as ignored or unsupported, and it writes the docs' page.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from gangline_schemas.documents import FieldPath

KUEUE_PREFIX = "kueue.x-k8s.io/"
# The table's section for labels and annotations. Its names leave out the prefix.
KEYS = "Labels and annotations"
# The table's section for whole kinds.
KINDS = "Other kinds"


class Support(StrEnum):
    """How far Gangline honours one of Kueue's fields."""

    HONOURED = "Honoured"
    DIFFERENT = "Different"
    # Harmless to leave out: it is reported, and admission goes on.
    IGNORED = "Not supported"
    # Leaving it out would start gangs unchecked, so they wait with that reason.
    BLOCKS = "Not supported; gangs wait"


class Entry(NamedTuple):
    """It covers all that is under each of its paths, unless another entry's path is longer."""

    support: Support
    paths: tuple[str, ...]
    note: str


def _entry(support: Support, paths: str, note: str = "") -> Entry:
    return Entry(support, tuple(paths.split()), note)


_honoured = partial(_entry, Support.HONOURED)
_different = partial(_entry, Support.DIFFERENT)
_ignored = partial(_entry, Support.IGNORED)
_blocks = partial(_entry, Support.BLOCKS)

_ONE_CLUSTER = "One Gangline admits to one cluster."
_QUOTAS = "With `coveredResources`, `flavors`, `nominalQuota`, `borrowingLimit` and `lendingLimit`."

FIELDS: dict[str, tuple[Entry, ...]] = {
    "ClusterQueue": (
        _honoured("spec.resourceGroups", _QUOTAS),
        _honoured("spec.cohortName spec.cohort", "Either spelling works in both versions."),
        _honoured("spec.namespaceSelector", "Unset matches no namespace, and `{}` matches all."),
        _honoured("spec.queueingStrategy spec.stopPolicy spec.fairSharing.weight"),
        _honoured("spec.flavorFungibility", "`Borrow` and `Preempt` work in both versions."),
        _different(
            "spec.preemption",
            "The policies are the same. Quota is held until a victim's pods are gone, and what is "
            "freed is reserved for the preemptor, so that the victim cannot take it back.",
        ),
        _honoured(
            "spec.admissionChecks spec.admissionChecksStrategy.admissionChecks",
            "See [admission checks](admission-checks.md).",
        ),
        _honoured("spec.admissionScope", "It needs `admissionFairSharing` in the configuration."),
        _ignored("spec.concurrentAdmissionPolicy", "See `gangline.io/replace-after` instead."),
    ),
    "Cohort": (
        _honoured("spec.resourceGroups", _QUOTAS),
        _honoured("spec.parentName spec.fairSharing.weight"),
    ),
    "LocalQueue": (
        _honoured("spec.stopPolicy"),
        _different("spec.clusterQueue", "Required, since a queue without one admits nothing."),
        _honoured("spec.fairSharing.weight"),
    ),
    "ResourceFlavor": (
        _honoured("spec.nodeLabels spec.nodeTaints spec.tolerations"),
        _different(
            "spec.topologyName",
            "Makes the flavor fixed, so that gangs are placed on its nodes. It may be changed.",
        ),
    ),
    "Topology": (_different("spec.levels", "They may be changed."),),
    "AdmissionCheck": (
        _honoured("spec.controllerName spec.parameters"),
        _ignored(
            "spec.retryDelayMinutes", "The controller's `requeueAfterSeconds` sets the delay."
        ),
    ),
    "ProvisioningRequestConfig": (
        _honoured(
            "spec.provisioningClassName spec.parameters spec.managedResources spec.retryStrategy "
            "spec.podSetUpdates"
        ),
        _different("spec.podSetMergePolicy", "Every merged pod set gets the request's updates."),
    ),
    "WorkloadPriorityClass": (_honoured("value description"),),
    "Workload": (
        _different(
            "spec.active",
            "Quota is returned when the pods are gone, and `true` always queues the gang again.",
        ),
        _different(
            "spec.podSets spec.queueName spec.priorityClassRef "
            "spec.priorityClassName spec.priorityClassSource spec.maximumExecutionTimeSeconds",
            "On the Workload of a job an edit is refused, since it would have no effect.",
        ),
        _honoured("spec.priority", "An edit stands until the job is given another class."),
        _ignored("spec.preemptionGates", _ONE_CLUSTER),
    ),
    KINDS: (_ignored("MultiKueueConfig MultiKueueCluster", _ONE_CLUSTER),),
    "Configuration": (
        _honoured("manageJobsWithoutQueueName managedJobsNamespaceSelector"),
        _different("namespace", "It is left unmanaged by default, along with `gangline-system`."),
        _honoured(
            "waitForPodsReady.timeout waitForPodsReady.recoveryTimeout "
            "waitForPodsReady.requeuingStrategy featureGates.DisableWaitForPodsReady"
        ),
        _different(
            "waitForPodsReady.blockAdmission",
            "Only a gang whose pods still lack nodes holds others up, and only those that could "
            "end up half placed beside it.",
        ),
        _different("waitForPodsReady.enable fairSharing.enable", "They also work in v1beta2."),
        _different("waitForPodsReady.unscheduledTimeout gangline", "Gangline's own settings."),
        _honoured(
            "fairSharing.preemptionStrategies resources.excludeResourcePrefixes "
            "resources.quotaCheckStrategy"
        ),
        _different(
            "resources.transformations",
            "`multiplyBy` applies to each container before they are summed, since per-card "
            "values belong to a container. HAMi's totals are charged even with none set.",
        ),
        _different(
            "integrations.frameworks",
            "When omitted, every kind is on.",
        ),
        _different("clientConnection", "When omitted, `qps` is 1000 and `burst` is 2000."),
        _different(
            "resources.deviceClassMappings",
            "A class with no mapping is charged to a queue that covers its name or its extended "
            "resource. See [devices](devices.md#quota).",
        ),
        _ignored(
            "integrations.externalFrameworks",
            "Such a kind is not held unless you [declare it](declared-kinds.md).",
        ),
        _ignored("integrations.podOptions", "Use `managedJobsNamespaceSelector`."),
        _honoured("integrations.labelKeysToCopy", "A pod group gives those of its first pod."),
        _ignored("featureGates", "Gangline has no feature gates."),
        _different(
            "admissionFairSharing",
            "Usage follows the same curve, but is worked out exactly instead of being sampled. "
            "A LocalQueue's status shows it as of the last start or end.",
        ),
        _ignored("multiKueue", _ONE_CLUSTER),
        _honoured("objectRetentionPolicies", "See [Workloads](workload-objects.md#retention)."),
        _ignored(
            "queueVisibility visibilityServer",
            "The chart turns on [the pending-workloads API](pending-workloads.md).",
        ),
        _ignored(
            "controller health internalCertManagement leaderElection metrics pprofBindAddress "
            "tls webhook",
            "It sets up Kueue's own process. Gangline's services take command-line options.",
        ),
    ),
    KEYS: (
        _honoured("queue-name priority-class max-exec-time-seconds admission-gated-by"),
        _honoured("job-min-parallelism job-completions-equal-parallelism"),
        _honoured(
            "podset-required-topology podset-preferred-topology podset-unconstrained-topology "
            "podset-group-name podset-slice-size podset-slice-required-topology "
            "podset-slice-required-topology-constraints",
            "On a fixed flavor. A pod set that requires a topology takes no other.",
        ),
        _honoured("pod-group-pod-index pod-group-pod-index-label pod-index-offset"),
        _honoured("pod-group-name pod-group-total-count retriable-in-group"),
        _honoured(
            "podset local-queue-name cluster-queue-name workload job-uid", "Gangline writes them."
        ),
        _different(
            "managed role-hash stopping is-group-workload job-owner-gvk "
            "job-owner-name component-workload-index multikueue-origin",
            "Kueue's own bookkeeping, which Gangline does not need.",
        ),
        _honoured("prebuilt-workload-name", "See [Workloads](workload-objects.md#prebuilt)."),
        _honoured("workload-slice-name workload-slice-replacement-for", "Gangline writes them."),
        _honoured("elastic-job", "On a Job and the Ray kinds. See [elastic gangs](elastic.md)."),
        _honoured("priority-boost", "On a Workload. On a Job it is reported as ignored."),
        _honoured("workload-allowed-resource-flavors", "On a Workload, or on its job."),
        _honoured("pod-group-fast-admission pod-group-serving pod-suspending-parent"),
        _ignored("safe-to-forcefully-delete", "A stuck pod is reported and stops holding quota."),
    ),
}

_BY_PATH = {
    section: {tuple(path.split(".")): entry for entry in entries for path in entry.paths}
    for section, entries in FIELDS.items()
}


# The labels and annotations to report in a gang's `ignored`.
IGNORED_KEYS = tuple(
    KUEUE_PREFIX + name
    for entry in FIELDS[KEYS]
    if entry.support is Support.IGNORED
    for name in entry.paths
)


def entry_for(section: str, path: FieldPath) -> Entry | None:
    entries, names = _BY_PATH.get(section, {}), tuple(s for s in path if isinstance(s, str))
    prefixes = (names[:length] for length in range(len(names), 0, -1))
    return next((entries[prefix] for prefix in prefixes if prefix in entries), None)


def fields_set(
    section: str, body: Mapping[str, Any], support: Support, at: FieldPath = ()
) -> Iterator[tuple[FieldPath, Entry]]:
    """The fields of an object that have a value and this level of support."""
    listed = _BY_PATH.get(section, {})
    for name, value in body.items():
        path = (*at, name)
        if isinstance(value, dict) and any(p[: len(path)] == path != p for p in listed):
            yield from fields_set(section, value, support, path)
        elif value not in (None, "", [], {}):
            entry = entry_for(section, path)
            if entry and entry.support is support:
                yield path, entry


def entry_for_key(key: str) -> Entry | None:
    """For a label or annotation. None if it is not one of Kueue's."""
    name = key.removeprefix(KUEUE_PREFIX)
    return entry_for(KEYS, (name,)) if name != key else None


def markdown() -> str:
    """The tables of docs/kueue-fields.md."""
    lines = []
    for section, entries in FIELDS.items():
        prefix = KUEUE_PREFIX if section == KEYS else ""
        lines += [f"## {section}", "", "| Name | Support | Notes |", "|---|---|---|"]
        for support, paths, note in entries:
            names = ", ".join(f"`{prefix}{path}`" for path in paths)
            lines.append(f"| {names} | {support} | {note} |")
        lines.append("")
    return "\n".join(lines)
