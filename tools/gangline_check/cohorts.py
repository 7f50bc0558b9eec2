"""Cohorts whose parents form a cycle, under which no queue admits anything."""

from collections.abc import Iterator

from gangline_check.context import CheckContext
from gangline_check.findings import Finding, error
from gangline_check.shapes import mapping_at
from gangline_schemas.documents import Document
from gangline_schemas.policy import Cohort, QuotaHolder

_PARENT_FIELDS = ("parentName", "cohortName", "cohort")


def check_parents(
    document: Document, holder: QuotaHolder, around: CheckContext
) -> Iterator[Finding]:
    parents = {each.name: each.cohort for each in around.policies if isinstance(each, Cohort)}
    above: list[str] = []
    name = holder.cohort
    while name and name not in above:
        above.append(name)
        name = parents.get(name)
    if not name:
        return
    cycle = above[above.index(name) :]
    written = (each.body for each in around.documents if each.body.get("kind") == "Cohort")
    if isinstance(holder, Cohort) and holder.name in cycle:
        cycle.insert(0, cycle.pop())
    elif any(mapping_at(body, "metadata").get("name") in cycle for body in written):
        return  # That cohort has the finding.
    field = next(key for key in _PARENT_FIELDS if mapping_at(document.body, "spec").get(key))
    text = (
        f"the cohorts' parents form a cycle, {' -> '.join((*cycle, cycle[0]))}, so no queue under "
        "them admits anything; remove the parentName of the one that should be the root"
    )
    yield error(document, ("spec", field), text)
