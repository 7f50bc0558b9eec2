"""A pool's rule that surely matches no gang, or that lets any submitter outrank everyone."""

from collections.abc import Collection, Iterator
from itertools import product
from typing import get_args

from gangline_check.context import CheckContext
from gangline_check.findings import Finding, error, warning
from gangline_check.shapes import mapping_at
from gangline_schemas import keys
from gangline_schemas.api.pools import RULE_LABELS
from gangline_schemas.api.validation import nearest
from gangline_schemas.documents import Document, FieldPath
from gangline_schemas.gangs import Options
from gangline_schemas.matching import Selector, selects
from gangline_schemas.policy import MachineType, Partition

_WORKLOAD_TYPES = get_args(Options.model_fields["workload_type"].annotation)
# No selector can name it, so it stands for every value that one does not name.
_ANY_OTHER = " "


def check_rules(
    document: Document, at: FieldPath, machine_type: MachineType, around: CheckContext
) -> Iterator[Finding]:
    for p, partition in enumerate(machine_type.partitions):
        for r in _open_to_anyone(partition, around):
            text = (
                f"any submitter can outrank every other gang in partition {partition.name}, by "
                f"choosing the label {keys.WORKLOAD_TYPE}; add the projects that may, as in "
                "`workload-type=workspace,project in (vision,speech)`"
            )
            yield warning(document, (*at, "partitions", p, "rules", r, "selector"), text)
        for r, rule in enumerate(partition.rules):
            path = (*at, "partitions", p, "rules", r, "selector")
            for key in {each.key for each in rule.selector}:
                terms = tuple(each for each in rule.selector if each.key == key)
                if key not in RULE_LABELS:
                    text = f"no gang has the label {key}; select on {', '.join(RULE_LABELS)}"
                    yield error(document, path, text)
                elif problem := _why_unmatched(key, terms, around):
                    yield warning(document, path, f"it matches no gang, since {problem}")


def _open_to_anyone(partition: Partition, around: CheckContext) -> Iterator[int]:
    """The rules that give the top priority, for a label alone, to a project that no rule names."""
    rules = partition.rules

    def values(key: str) -> list[str]:
        terms = (term for rule in rules for term in rule.selector if term.key == key)
        return [_ANY_OTHER, *{value for term in terms for value in term.values}]

    settings = around.settings_in_force
    for cloud in [settings.cloud] if settings else values("cloud"):
        # A project and a workload type to the rule that opens the partition to them.
        opened: dict[tuple[str, str], int] = {}
        for project, kind in product(values("project"), _WORKLOAD_TYPES):
            labels = {"cloud": cloud, "project": project, "workload-type": kind}
            first = next((r for r, each in enumerate(rules) if selects(each.selector, labels)), -1)
            if first >= 0 and rules[first].priority > 0 and rules[first].quota != 0:
                opened[project, kind] = first
        priorities = {rules[r].priority for r in opened.values()}
        anyones = [r for (project, _), r in opened.items() if project == _ANY_OTHER]
        top = [r for r in anyones if rules[r].priority == max(priorities)]
        if len(priorities) > 1 and len(top) < len(_WORKLOAD_TYPES):
            yield from top


def _why_unmatched(key: str, terms: Selector, around: CheckContext) -> str | None:
    def accepts(values: Collection[str]) -> bool:
        return any(selects(terms, {key: value}) for value in values)

    named = [value for each in terms for value in each.values]
    numeric = any(each.operator in ("Gt", "Lt") for each in terms)
    if not numeric and not accepts([*named, _ANY_OTHER]):
        return f"every gang has a {key}, and none can meet these terms; correct them"
    if (known := _values_of(key, around)) is None or accepts(known[0]):
        return None
    values, fact = known
    unknown = (value for value in named if value not in values)
    meant = next(filter(None, (nearest(value, values) for value in unknown)), None)
    return f"{fact}; " + (f"did you mean {meant}?" if meant else "correct the rule or remove it")


def _values_of(key: str, around: CheckContext) -> tuple[Collection[str], str] | None:
    """Every value that the label can have, if we know them all, and that in words."""
    if key == "workload-type":
        return _WORKLOAD_TYPES, f"workload-type is one of {', '.join(_WORKLOAD_TYPES)}"
    if key == "cloud" and (settings := around.settings_in_force):
        return [settings.cloud], f"the configuration's gangline.cloud is {settings.cloud}"
    if key == "project" and around.knows_all("Namespace"):
        projects = {
            str(mapping_at(namespace, "metadata", "labels").get(keys.PROJECT, name))
            for name, namespace in around.objects("Namespace").items()
        }
        return sorted(projects), "no namespace is in such a project yet"
    return None
