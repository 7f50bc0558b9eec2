"""Device claims: their selectors, their classes, and whether a gang's can be read and charged."""

from collections.abc import Iterator

from gangline_check.against_cluster import missing
from gangline_check.context import CheckContext, is_policy
from gangline_check.findings import Finding, error, warning
from gangline_check.fitting import empty_cluster, queued_gang
from gangline_check.shapes import mappings_in
from gangline_scheduler import selector
from gangline_schemas.documents import Document, FieldPath

_KINDS = ("DeviceClass", "ResourceClaimTemplate")


def check_selectors(document: Document, around: CheckContext) -> Iterator[Finding]:
    kind = document.body.get("kind")
    if not (kind == "Configuration" or (kind in _KINDS and is_policy(document.body))):
        return
    for path, mapping in mappings_in(document.body):
        if path[-1:] == ("cel",) and isinstance(text := mapping.get("expression"), str):
            yield from _check_selector(document, (*path, "expression"), text)
        name, known = mapping.get("deviceClassName"), around.objects("DeviceClass")
        if isinstance(name, str) and around.knows_all("DeviceClass") and name not in known:
            yield error(document, (*path, "deviceClassName"), missing("DeviceClass", name, known))


def _check_selector(document: Document, path: FieldPath, text: str) -> Iterator[Finding]:
    compiled = selector(text)
    if compiled.invalid:
        yield error(
            document, path, f"the selector does not compile, as {compiled.invalid}; mend it"
        )
    elif compiled.beyond:
        effect = "so the gangs that use it are not pinned to nodes; check its spelling"
        yield warning(document, path, f"Gangline cannot evaluate {compiled.beyond}, {effect}")


def check_claims(document: Document, around: CheckContext) -> Iterator[Finding]:
    """What the gang would be told. It takes the cluster's classes and templates to know that."""
    if not all(map(around.knows_all, _KINDS)) or not (gang := queued_gang(document, around)):
        return
    assert around.cluster
    for pod_set, problem in empty_cluster(around).claim_problems(gang[0].namespace, gang[1]):
        paths = (
            (*path, "resourceClaimTemplateName")
            for path, mapping in mappings_in(document.body)
            if mapping.get("resourceClaimTemplateName") in (pod_set.shape.claims or ())
        )
        # The mappings are in the configuration, which we may not be allowed to read.
        unsure = around.cluster.forbidden and "deviceClassMappings" in problem
        what, _, fix = problem.rpartition(": ")
        yield (warning if unsure else error)(document, next(paths, ("spec",)), f"{what}; {fix}")
