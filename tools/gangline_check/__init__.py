"""Finds what is wrong with manifests before they are submitted."""

from collections.abc import Sequence

from gangline_check import (
    admission_checks,
    against_cluster,
    claims,
    containers,
    fitting,
    policy_objects,
    refusals,
    timeouts,
    workloads,
)
from gangline_check.context import CheckContext, ClusterObjects
from gangline_check.findings import Finding
from gangline_schemas.documents import Document

__all__ = ["CheckContext", "ClusterObjects", "Finding", "check_documents"]

_CHECKS = (
    policy_objects.check_object,
    policy_objects.check_configuration,
    containers.check_resources,
    workloads.check_marks,
    workloads.check_gang,
    timeouts.check_timeouts,
    against_cluster.check_references,
    against_cluster.check_nodes,
    admission_checks.check_checks,
    claims.check_selectors,
    claims.check_claims,
    refusals.check_refusals,
    fitting.check_fit,
)


def check_documents(
    documents: Sequence[Document], cluster: ClusterObjects | None = None
) -> list[Finding]:
    """The documents are taken together, as if they were applied at once."""
    around = CheckContext(documents, cluster)
    return sorted({f for each in documents for check in _CHECKS for f in check(each, around)})
