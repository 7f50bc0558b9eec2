"""Keeps a running workload running when its manifest is applied again.

A manifest says how the workload was submitted, so it would undo what the start wrote: `suspend`,
the counts of a partial admission, and whatever was added to a list in a pod template. A patch or
an edit names the field that it means to change, and is left alone.

Each step is stated in Python for the webhook, then in CEL.
"""

from copy import deepcopy
from typing import Any

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, dig, labels_of, section
from gangline_schemas import keys
from gangline_schemas.kinds import JOB, POD, RAY_SERVICE, KindInfo
from gangline_workloads.hold import cel, declared
from gangline_workloads.hold.cel import CREATING, MANAGER, NEW, OLD
from gangline_workloads.hold.kinds import POD_TEMPLATE
from gangline_workloads.hold.patches import add, joined, when

_KUBECTL_APPLY = "kubectl-client-side-apply"
# The field managers that send a whole manifest as a patch. Server-side apply shows by itself.
_APPLIERS = (_KUBECTL_APPLY, "argocd-controller", "helm")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# kubectl sorts the keys of what it applied last, so the spec comes after this.
_SPEC_BEGINS = '},"spec":{'
# Any edit of a RayService's cluster makes another. In what was applied, it comes before this.
_RAY_CLUSTER, _RAY_CLUSTER_ENDS = RAY_SERVICE.suspend_path[0], ',"serveConfigV2":'
LOWERED = ("parallelism", "completions")
# A start adds to these fields of a pod spec, and an apply replaces each of them whole.
EXTENDED = ("nodeSelector", "tolerations")
_POD_SPEC = (*POD_TEMPLATE, "spec")


def keep_running(kind: KindInfo, new: Object, old: Object, manager: str) -> None:
    """Change `new` in place, before its annotations are mended."""
    marks, before = annotations_of(new), annotations_of(old)
    queued = labels_of(old).get(keys.QUEUE) or keys.STAMP in before
    if kind is POD or not queued or dig(old, "spec", *kind.suspend_path):
        return
    replaces = keys.STAMP in before and keys.STAMP not in marks
    if not (manager in _APPLIERS or replaces or _applies_on_server(new, manager)):
        return
    if manager == _KUBECTL_APPLY and "" != _applied_spec(before) == _applied_spec(marks):
        new["spec"] = deepcopy(old["spec"])
        return
    clusters = {_applied_spec(each).partition(_RAY_CLUSTER_ENDS)[0] for each in (before, marks)}
    if (
        kind is RAY_SERVICE
        and manager == _KUBECTL_APPLY
        and len(clusters - {""}) == len(clusters) == 1
    ):
        new["spec"][_RAY_CLUSTER] = deepcopy(old["spec"][_RAY_CLUSTER])
    *parents, field = "spec", *kind.suspend_path
    if dig(new, *parents, field):
        section(new, *parents)[field] = False
    for count in LOWERED if kind is JOB else ():
        submitted, granted = new["spec"].get(count), old["spec"].get(count)
        if f'"{count}":[{submitted},{granted}]' in before.get(keys.UNDO, ""):
            new["spec"][count] = granted
    for field in EXTENDED if kind is JOB else ():
        submitted, started = (dig(job, *_POD_SPEC, field) for job in (new, old))
        if started and _lacks_only_ours(submitted, started, before.get(keys.UNDO, "")):
            section(new, *_POD_SPEC)[field] = deepcopy(started)


def _applied_spec(marks: dict[str, str]) -> str:
    return marks.get(_LAST_APPLIED, "").partition(_SPEC_BEGINS)[2]


def _lacks_only_ours(submitted: Object | list[Object] | None, started: Any, undo: str) -> bool:
    """Whether a node selector or a list of tolerations is as it was before the start."""

    def entries(value: Any) -> list[Object]:
        if isinstance(value, dict):
            return [{"key": key, "value": each} for key, each in value.items()]
        return value or []

    theirs, both = entries(submitted), entries(started)
    missing = (entry.get("key", "operator") for entry in both if entry not in theirs)
    return all(entry in both for entry in theirs) and all(f'"{key}"' in undo for key in missing)


def _applies_on_server(new: Object, manager: str) -> bool:
    """An apply of `suspend` alone is no manifest."""
    return any(
        (entry.get("operation"), entry.get("manager")) == ("Apply", manager)
        and len(dig(entry, "fieldsV1", "f:spec") or ()) > 1
        for entry in new["metadata"].get("managedFields") or ()
    )


def applies() -> str:
    """Whether the request applies a manifest to a queued workload that runs."""
    stamped, stamps = (f"{cel.annotation(of, keys.STAMP)}.hasValue()" for of in (OLD, NEW))
    on_server = (
        "object.metadata.?managedFields.orValue([]).exists(entry, entry.operation == 'Apply' && "
        f"entry.manager == {MANAGER} && entry.?fieldsV1[?'f:spec'].orValue({{}}).size() > 1)"
    )
    return (
        f"(!({CREATING}) && !{cel.is_kind(POD)} && ({cel.queue(OLD)} != '' || {stamped}) && "
        f"!{cel.is_held(OLD)} && "
        f"({MANAGER} in {cel.literal(_APPLIERS)} || ({stamped} && !{stamps}) || {on_server}))"
    )


def is_unchanged(until: str = "") -> str:
    """Given `applies`, whether the manifest's spec, up to some text, is as it was applied last."""
    new, old = (
        f"({cel.annotation(of, _LAST_APPLIED)}.orValue('') + '{_SPEC_BEGINS}')"
        f".split('{_SPEC_BEGINS}', 2)[1]" + (until and f".split('{until}')[0]")
        for of in (NEW, OLD)
    )
    return f"({MANAGER} == '{_KUBECTL_APPLY}' && {old} != '' && {new} == {old})"


def restores(count: str) -> str:
    """Given `applies`, whether it gives a count the value that partial admission lowered."""
    new, old = (f"string({of}.spec.?{count}.orValue(-1))" for of in (NEW, OLD))
    undo = f"{cel.annotation(OLD, keys.UNDO)}.orValue('')"
    return f"""({cel.is_kind(JOB)} && {undo}.contains('"{count}":[' + {new} + ',' + {old} + ']'))"""


def _narrows(field: str) -> str:
    """Given `applies`, `_lacks_only_ours` for a field that differs."""
    empty = "{}" if field == "nodeSelector" else "[]"
    new, old = (f"{of}.spec.template.spec.?{field}.orValue({empty})" for of in (NEW, OLD))
    undo = f"{cel.annotation(OLD, keys.UNDO)}.orValue('')"
    same = f" && {new}[each] == {old}[each]" if field == "nodeSelector" else ""
    key = "each" if field == "nodeSelector" else "each.?key.orValue('operator')"
    return (
        f"({cel.is_kind(JOB)} && {new} != {old} && {new}.all(each, each in {old}{same}) && "
        f"""{old}.all(each, each in {new} || {undo}.contains('"' + {key} + '"')))"""
    )


def _replaces_ray_cluster() -> str:
    new, old = (f"{of}.spec.?{_RAY_CLUSTER}" for of in (NEW, OLD))
    return f"({cel.is_kind(RAY_SERVICE)} && {is_unchanged(_RAY_CLUSTER_ENDS)} && {new} != {old})"


def is_disturbed() -> str:
    """Whether `keep_running` has something to change."""
    respecified = f"({is_unchanged()} && object.spec != oldObject.spec)"
    changes = (cel.is_held(NEW), respecified, *map(restores, LOWERED), *map(_narrows, EXTENDED))
    return f"({applies()} && ({' || '.join((*changes, _replaces_ray_cluster()))}))"


def patch_expression() -> str:
    """Given `applies`, `keep_running` for a manifest that has changed."""
    resume = {path: add(("spec", *path), "false") if path else "[]" for path in cel.SUSPEND_PATHS}
    counts = (
        when(restores(count), add(("spec", count), f"oldObject.spec.{count}")) for count in LOWERED
    )
    extensions = (
        when(_narrows(f), add((*_POD_SPEC, f), f"oldObject.spec.template.spec.{f}"))
        for f in EXTENDED
    )
    resumed = when(cel.is_held(NEW), cel.by_kind(resume, declared.set_suspended("false")))
    ray = add(("spec", _RAY_CLUSTER), f"oldObject.spec.{_RAY_CLUSTER}")
    return joined((resumed, *counts, *extensions, when(_replaces_ray_cluster(), ray)))
