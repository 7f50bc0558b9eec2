"""Keeps a running workload running when its manifest is applied again.

A manifest says how the workload was submitted, so it would undo what the start wrote: `suspend`,
the counts of a partial admission, and whatever was added to a list in a pod template. A patch or
an edit names the field that it means to change, and is left alone.

Each step is stated in Python for the webhook, then in CEL.
"""

from copy import deepcopy

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, dig, labels_of, section
from gangline_schemas import keys
from gangline_workloads.hold import cel, patches
from gangline_workloads.hold.cel import CREATING, MANAGER, NEW, OLD
from gangline_workloads.hold.kinds import JOB, POD, HeldKind

_KUBECTL_APPLY = "kubectl-client-side-apply"
# The field managers that send a whole manifest as a patch. Server-side apply shows by itself.
_APPLIERS = (_KUBECTL_APPLY, "argocd-controller", "helm")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
LOWERED = ("parallelism", "completions")


def keep_running(kind: HeldKind, new: Object, old: Object, manager: str) -> None:
    """Change `new` in place, before its annotations are mended."""
    marks, before = annotations_of(new), annotations_of(old)
    queued = labels_of(old).get(keys.QUEUE) or keys.STAMP in before
    if kind is POD or not queued or dig(old, "spec", *kind.suspend_path):
        return
    replaces = keys.STAMP in before and keys.STAMP not in marks
    if not (manager in _APPLIERS or replaces or _applies_on_server(new, manager)):
        return
    if manager == _KUBECTL_APPLY and marks.get(_LAST_APPLIED) == before.get(_LAST_APPLIED, ""):
        new["spec"] = deepcopy(old["spec"])
        return
    *parents, field = "spec", *kind.suspend_path
    if dig(new, *parents, field):
        section(new, *parents)[field] = False
    for count in LOWERED if kind is JOB else ():
        submitted, granted = new["spec"].get(count), old["spec"].get(count)
        if f'"{count}":[{submitted},{granted}]' in before.get(keys.UNDO, ""):
            new["spec"][count] = granted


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


def is_unchanged() -> str:
    """Given `applies`, whether the manifest is the one that was applied last."""
    new, old = (cel.annotation(of, _LAST_APPLIED) for of in (NEW, OLD))
    return f"({MANAGER} == '{_KUBECTL_APPLY}' && {old}.hasValue() && {new} == {old})"


def restores(count: str) -> str:
    """Given `applies`, whether it gives a count the value that partial admission lowered."""
    new, old = (f"string({of}.spec.?{count}.orValue(-1))" for of in (NEW, OLD))
    undo = f"{cel.annotation(OLD, keys.UNDO)}.orValue('')"
    return f"""({cel.is_kind(JOB)} && {undo}.contains('"{count}":[' + {new} + ',' + {old} + ']'))"""


def is_disturbed() -> str:
    """Whether `keep_running` has something to change."""
    respecified = f"({is_unchanged()} && object.spec != oldObject.spec)"
    changes = (cel.is_held(NEW), respecified, *map(restores, LOWERED))
    return f"({applies()} && ({' || '.join(changes)}))"


def patch_expression() -> str:
    """Given `applies`, `keep_running` for a manifest that has changed."""
    resume = {
        path: patches.add(("spec", *path), "false") if path else "[]" for path in cel.SUSPEND_PATHS
    }
    counts = (
        patches.when(restores(count), patches.add(("spec", count), f"oldObject.spec.{count}"))
        for count in LOWERED
    )
    return patches.joined((patches.when(cel.is_held(NEW), cel.by_kind(resume)), *counts))
