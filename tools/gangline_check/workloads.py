"""Labels and annotations, and whether a workload can be a gang."""

from collections.abc import Iterator

from gangline_check.containers import check_resources
from gangline_check.context import CheckContext, is_policy
from gangline_check.findings import Finding, error, warning
from gangline_check.policy_objects import unhonoured
from gangline_check.shapes import group_of, mapping_at, mappings_in, pod_specs
from gangline_kube.cluster import Object
from gangline_kube.objects import UNREADABLE, describe
from gangline_schemas import keys
from gangline_schemas.api import fields
from gangline_schemas.api.fields import Support
from gangline_schemas.api.validation import nearest
from gangline_schemas.documents import Document, FieldPath, format_path
from gangline_schemas.gangs import GangSpec
from gangline_schemas.kinds import POD, POD_CARRIERS, TRAIN_JOB
from gangline_schemas.selectors import is_label_value
from gangline_workloads.kinds import KINDS, kind_of
from gangline_workloads.kinds.pod_members import GROUP_NAME, GROUP_SIZE
from gangline_workloads.kinds.replicas import LEADER, WORKER
from gangline_workloads.kinds.submission import Part, read_spec
from gangline_workloads.kinds.training_runtimes import RUNTIMES, key_named_by
from gangline_workloads.kinds.trainjob import with_runtime
from gangline_workloads.options import whole_number
from gangline_workloads.pod_specs import MAIN

_COUNTS = ("parallelism", "completions", "replicas", "backoffLimit", "activeDeadlineSeconds")
_OUR_PREFIX = "gangline.io/"
_OUR_KEYS = {value for value in vars(keys).values() if str(value).startswith(_OUR_PREFIX)}
_KUEUE_KEYS = {
    fields.KUEUE_PREFIX + path for entry in fields.FIELDS[fields.KEYS] for path in entry.paths
}
# The annotations that mean something on one kind only.
_HOMES = {
    **dict.fromkeys((keys.CAPACITY, keys.HOURLY_PRICE), "ResourceFlavor"),
    **dict.fromkeys(
        (keys.BACKFILL, keys.MAX_BYPASS, keys.DEFAULT_TIME_LIMIT, keys.MIN_RUNTIME), "ClusterQueue"
    ),
    keys.PROJECT: "Namespace",
    keys.CHECK_TIMEOUT: "AdmissionCheck",
    keys.PRIORITY_BOOST: "Workload",
}
_QUEUE_LABEL = ("metadata", "labels", keys.QUEUE)
_ADMITTED_BY_POD = {info.kind: info.group for info in (POD, *POD_CARRIERS)}
_UNHONOURED = (Support.IGNORED, Support.BLOCKS)
_MALFORMED = "check its fields and their indentation"


def check_marks(document: Document, around: CheckContext) -> Iterator[Finding]:
    for path, mapping in mappings_in(document.body):
        if path[-2:] in (("metadata", "labels"), ("metadata", "annotations")):
            for key, value in mapping.items():
                yield from _check_mark(document, (*path, key), key, value)


def _check_mark(document: Document, path: FieldPath, key: str, value: object) -> Iterator[Finding]:
    in_labels, known = path[-2] == "labels", _OUR_KEYS | _KUEUE_KEYS
    if key not in known:
        if meant := nearest(key, known, 0.9):
            yield error(document, path, f"unknown key; did you mean {meant}?")
        elif key.startswith((_OUR_PREFIX, fields.KUEUE_PREFIX)):
            yield warning(document, path, "unknown key, which has no effect; remove it")
    elif not isinstance(value, str):
        yield error(document, path, "expected text; put the value in quotes")
    elif in_labels and not is_label_value(value):
        yield error(document, path, "not a valid label value; use letters, digits, '-', '_', '.'")
    elif key == keys.QUEUE and not in_labels:
        yield error(document, path, "as an annotation it queues nothing; move it to labels")
    elif key in _HOMES:
        home = _HOMES[key]
        if document.body.get("kind") != home or (in_labels and home != "Namespace"):
            yield error(document, path, f"it has no effect here; set it as a {home}'s annotation")
    elif (entry := fields.entry_for_key(key)) and entry.support in _UNHONOURED:
        yield unhonoured(document, path, entry)


def submitted(document: Document) -> tuple[FieldPath, Object]:
    """The workload that a document submits, which for a CronJob is its Job."""
    body = document.body
    if (body.get("kind"), group_of(body)) == ("Job", "batch"):
        return (), _with_inherited_labels(body)
    if (body.get("kind"), group_of(body)) != ("CronJob", "batch"):
        return (), body
    template = mapping_at(body, "spec", "jobTemplate")
    metadata: Object = mapping_at(body, "metadata") | {"labels": {}, "annotations": {}}
    metadata |= mapping_at(template, "metadata")
    job = body | template | {"kind": "Job", "metadata": metadata}
    return ("spec", "jobTemplate"), _with_inherited_labels(job)


def _with_inherited_labels(job: Object) -> Object:
    """The API server gives a Job that has no labels those of its pod template."""
    metadata = mapping_at(job, "metadata")
    labels = mapping_at(job, "spec", "template", "metadata", "labels")
    if metadata.get("labels") or not labels:
        return job
    return job | {"metadata": metadata | {"labels": labels}}


def queue_of(obj: Object) -> object:
    if obj.get("kind") == "Workload":
        return mapping_at(obj, "spec").get("queueName")
    return mapping_at(obj, "metadata", "labels").get(keys.QUEUE)


def gang_spec(obj: Object, around: CheckContext) -> GangSpec | None:
    """What the watcher would read from it, or from one of its pods. None if it is no gang."""
    metadata = mapping_at(obj, "metadata")
    if _is_admitted_by_pod(obj):
        parts = _pod_parts(obj)
        marks = {
            name: mapping_at(metadata, name) | mapping_at(parts[0].template, "metadata", name)
            for name in ("labels", "annotations")
        }
        return read_spec({"metadata": marks}, parts)
    kind = kind_of(obj, around.declared)
    return kind.project(_as_created(obj, around)).spec if kind else None


def templates_of(obj: Object, around: CheckContext) -> dict[str, Object]:
    """The pod template of each pod set."""
    if _is_admitted_by_pod(obj):
        return {part.name: part.template for part in _pod_parts(obj)}
    kind = kind_of(obj, around.declared)
    return kind.templates(_as_created(obj, around)) if kind else {}


def _pod_parts(obj: Object) -> list[Part]:
    """The pod sets of one of the gangs that its pods will make."""
    spec = mapping_at(obj, "spec")
    if obj["kind"] != "LeaderWorkerSet":
        count = spec.get("replicas", 1) if obj["kind"] == "StatefulSet" else 1
        return [Part(MAIN, count, obj if obj["kind"] == "Pod" else mapping_at(spec, "template"))]
    group = mapping_at(spec, "leaderWorkerTemplate")
    size, workers = group.get("size", 1), mapping_at(group, "workerTemplate")
    if leader := mapping_at(group, "leaderTemplate"):
        return [Part(LEADER, 1, leader), Part(WORKER, size - 1, workers)]
    return [Part(MAIN, size, workers)]


def _as_created(obj: Object, around: CheckContext) -> Object:
    metadata = mapping_at(obj, "metadata")
    name = str(metadata.get("name") or "unnamed")
    identity = {"name": name, "namespace": around.namespace_of(obj), "uid": "unsubmitted"}
    created = obj | {"metadata": metadata | identity, "status": {}}
    if obj["kind"] != TRAIN_JOB.kind:
        return created
    kind, namespace, name = key_named_by(created)
    runtime = around.objects(kind).get(f"{namespace}/{name}".removeprefix("/"))
    return with_runtime(created, runtime and runtime.get("spec"))


def _is_admitted_by_pod(obj: Object) -> bool:
    return _ADMITTED_BY_POD.get(str(obj.get("kind"))) == group_of(obj)


def check_gang(document: Document, around: CheckContext) -> Iterator[Finding]:
    root, obj = submitted(document)
    if not _is_admitted_by_pod(obj) and kind_of(obj, around.declared) is None:
        if queue_of(obj) and not is_policy(obj) and (pod_specs(obj) or "." in group_of(obj)):
            kinds = ", ".join(sorted({*KINDS, *_ADMITTED_BY_POD} - {"PodGroup", "Workload"}))
            text = (
                f"the kind {obj.get('kind')} is not supported, so it would run outside any quota; "
                f"use one of {kinds}, declare it in gangline.kinds, or remove the label"
            )
            yield error(document, _QUEUE_LABEL, text)
        return
    if queue_of(obj) is None and not _is_admitted_by_pod(obj):
        yield from _stray_queue_labels(document, root, around)
    if obj["kind"] == "Pod":
        yield from _check_group_size(document)
    yield from (quoted := [*_quoted_counts(document)])
    # A malformed value that has its own finding would only be reported again, with no line.
    others = (*quoted, *check_marks(document, around), *check_resources(document, around))
    mended_first = any(each.severity == "error" for each in others)
    for found in _inadmissible_reasons(document, root, obj, around):
        if not (mended_first and found.field in (format_path(root), format_path((*root, "spec")))):
            yield found


def _quoted_counts(document: Document) -> Iterator[Finding]:
    """A template often leaves them in quotes. In a map of labels, such a key is only text."""
    for path, mapping in mappings_in(document.body.get("spec"), ("spec",)):
        if path[-1] == "spec" or "template" in mapping:
            for name in _COUNTS:
                if isinstance(mapping.get(name), str):
                    yield error(document, (*path, name), "is text; write a number without quotes")


def _check_group_size(document: Document) -> Iterator[Finding]:
    annotations = mapping_at(document.body, "metadata", "annotations")
    if GROUP_NAME in annotations | mapping_at(document.body, "metadata", "labels"):
        try:
            whole_number(str(annotations.get(GROUP_SIZE)).strip(), 1)
        except ValueError:
            text = 'a pod group needs its size; annotate each pod with a number, such as "4"'
            yield error(document, ("metadata", "annotations", GROUP_SIZE), text)


def _inadmissible_reasons(
    document: Document, root: FieldPath, obj: Object, around: CheckContext
) -> Iterator[Finding]:
    try:
        spec = gang_spec(obj, around)
    except UNREADABLE as cause:
        yield error(document, root, f"it cannot be read: {describe(cause)}; {_MALFORMED}")
        return
    if spec is None or spec.inadmissible is None:
        return
    message = spec.inadmissible.message
    path = _path_named_in(message, document) or (*root, "spec")
    if message.startswith("spec.runtimeRef"):
        if not all(around.knows_all(each.kind) for each in RUNTIMES):
            return  # It may well be in the cluster.
        path = ("spec", "runtimeRef")
    text = message if "; " in message else f"{message.removesuffix('.')}; {_MALFORMED}"
    if spec.inadmissible.type == "Invalid":
        yield error(document, path, text)
    elif spec.inadmissible.type == "Unsupported" and spec.queue and path[-1] not in _KUEUE_KEYS:
        yield warning(document, path, text)


def _stray_queue_labels(
    document: Document, root: FieldPath, around: CheckContext
) -> Iterator[Finding]:
    kind = document.body.get("kind")
    home = "spec.jobTemplate.metadata.labels" if root else f"the {kind}'s own metadata.labels"
    frameworks = around.settings_in_force.frameworks if around.settings_in_force else None
    pods_are_queued = frameworks is None or "pod" in frameworks
    for path, mapping in mappings_in(document.body):
        if queue_of(mapping) and pods_are_queued and "containers" in mapping_at(mapping, "spec"):
            text = f"a queue label here queues each pod on its own, not a gang; move it to {home}"
            yield warning(document, (*path, *_QUEUE_LABEL), text)
        elif queue_of(mapping):
            text = f"a queue label here does not queue the {kind}; move it to {home}"
            yield error(document, (*path, *_QUEUE_LABEL), text)


def _path_named_in(message: str, document: Document) -> FieldPath | None:
    """An inadmissible reason names the key at fault, but not where it is."""
    words = [word.strip(".,;") for word in message.split()]
    paths = {key: (*path, key) for path, mapping in mappings_in(document.body) for key in mapping}
    named = (word for word in words if "/" in word or word in ("managedBy", "resourceClaims"))
    return next((paths[word] for word in named if word in paths), None)
