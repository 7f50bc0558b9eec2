"""What a manifest needs from the cluster. An object among the checked files counts as there."""

from collections.abc import Collection, Iterator

from gangline_check import resource_names as names
from gangline_check.containers import SIDES, name_problem
from gangline_check.context import CheckContext, is_policy
from gangline_check.findings import Finding, error, warning
from gangline_check.shapes import containers_of, mapping_at, mappings_in, pod_specs
from gangline_kube.cluster import Object
from gangline_schemas import keys
from gangline_schemas.api.validation import nearest
from gangline_schemas.documents import Document, FieldPath
from gangline_schemas.quantities import is_device

_MAX_LISTED = 12
# The kind that a field or label of this name refers to.
_REFERENCES = {
    "clusterQueue": "ClusterQueue",
    "topologyName": "Topology",
    "runtimeClassName": "RuntimeClass",
    keys.PRIORITY_CLASS: "WorkloadPriorityClass",
    keys.QUEUE: "LocalQueue",
    keys.FLAVOR_ORDER: "ResourceFlavor",
    keys.ALLOWED_FLAVORS: "ResourceFlavor",
}


def _choices(wanted: str, known: Collection[str], otherwise: str) -> str:
    if not known:
        return otherwise
    meant = nearest(wanted, known)
    listed = sorted(known, key=lambda each: (each != meant, each))
    more = f" and {len(listed) - _MAX_LISTED} more" if len(listed) > _MAX_LISTED else ""
    return f"{otherwise}, or use one that exists: {', '.join(listed[:_MAX_LISTED])}{more}"


def missing(kind: str, name: str, known: Collection[str], where: str = "") -> str:
    return f"there is no {kind} {name}{where}; {_choices(name, known, 'create it')}"


def check_references(document: Document, around: CheckContext) -> Iterator[Finding]:
    namespace = around.namespace_of(document.body)
    for path, kind, name in _references(document.body):
        known: Collection[str] = around.objects(kind)
        where = ""
        if kind == "LocalQueue":
            known = [key.partition("/")[2] for key in known if key.startswith(f"{namespace}/")]
            where = f" in namespace {namespace}"
        if around.knows_all(kind) and name not in known:
            yield error(document, path, missing(kind, name, known, where))


def _references(obj: Object) -> Iterator[tuple[FieldPath, str, str]]:
    for path, mapping in mappings_in(obj):
        if is_policy(obj) and path[-2:-1] == ("flavors",) and path[0] == "spec":
            yield (*path, "name"), "ResourceFlavor", str(mapping.get("name"))
        for key in _REFERENCES.keys() & mapping.keys():
            ours = "/" in key or "containers" in mapping or is_policy(obj)
            if ours and mapping[key] and isinstance(mapping[key], str):
                for name in mapping[key].split(","):
                    yield (*path, key), _REFERENCES[key], name.strip()


def check_nodes(document: Document, around: CheckContext) -> Iterator[Finding]:
    if not around.knows_all("Node"):
        return
    nodes = around.objects("Node").values()
    # A cluster with no nodes at all is waiting for its autoscaler, and shows nothing either way.
    report = error if nodes else warning
    for at, pod in pod_specs(document.body):
        for path, name in _devices(pod, at):
            # A wrong name has a finding of its own.
            if not (_has_resource(name, around) or name_problem(name, around)):
                devices = [each for each in around.advertised if is_device(each)]
                fix = _choices(name, devices, "add such nodes or check their device plugin")
                yield report(document, path, f"no node has {name}; {fix}")
        for path, label, wanted in _products(pod, at):
            present = {mapping_at(node, "metadata", "labels").get(label) for node in nodes}
            if present.isdisjoint(wanted):
                fix = _choices(wanted[0], [each for each in present if each], "add such nodes")
                yield report(document, path, f"no node has {label} {' or '.join(wanted)}; {fix}")


def _devices(pod: Object, at: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    for path, container in containers_of(pod, at):
        asked = {
            name: (*path, "resources", side, name)
            for side in reversed(SIDES)
            for name, amount in mapping_at(container, "resources", side).items()
            if is_device(name) and str(amount) != "0"
        }
        yield from ((path, name) for name, path in asked.items())


def _has_resource(name: str, around: CheckContext) -> bool:
    if name in around.advertised:
        return True
    nodes = around.objects("Node").values()
    cards = any(keys.HAMI_CARDS in mapping_at(node, "metadata", "annotations") for node in nodes)
    return name in names.HAMI_PER_CARD and (cards or "nvidia.com/gpualloc" in around.advertised)


def _products(pod: Object, at: FieldPath) -> Iterator[tuple[FieldPath, str, list[str]]]:
    """Each product label that the pod insists on, with the values that would do."""
    required = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    affinity = mapping_at(pod, *required)
    terms = affinity.get("nodeSelectorTerms")
    for label in keys.GPU_PRODUCT_LABELS:
        if label in (selector := mapping_at(pod, "nodeSelector")):
            yield (*at, "nodeSelector", label), label, [str(selector[label])]
        choices = [
            (path, each["values"])
            for path, each in mappings_in(affinity, (*at, *required))
            if (each.get("key"), each.get("operator")) == (label, "In")
            and each.get("values")
            and isinstance(each["values"], list)
        ]
        # Terms are alternatives, so one that names no product may still match.
        if choices and isinstance(terms, list) and len(choices) >= len(terms):
            wanted = [str(value) for _, values in choices for value in values]
            yield (*choices[0][0], "values"), label, wanted
