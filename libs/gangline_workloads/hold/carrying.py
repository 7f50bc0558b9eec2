"""Copies the queue and priority labels of a kind that is held through its pods to their templates.

Each step is stated in Python for the webhook, then in CEL.
"""

from gangline_kube.cluster import Object
from gangline_kube.objects import labels_of, section
from gangline_schemas import keys
from gangline_schemas.kinds import POD_CARRIERS, KindInfo
from gangline_workloads.hold import cel, users
from gangline_workloads.hold.cel import CREATING, NEW, OLD
from gangline_workloads.hold.kinds import templates_in
from gangline_workloads.hold.patches import Path, add, drop, ensure, joined, when

CARRIED = (keys.QUEUE, keys.PRIORITY_CLASS)


def carry(kind: KindInfo, new: Object, old: Object | None, user: str) -> None:
    """Change `new` in place. A copy is taken away with its label."""
    own = labels_of(new)
    for path in templates_in(kind, new):
        copies = section(new, *path, "metadata", "labels")
        for key in CARRIED:
            if key in own:
                copies[key] = own[key]
            elif key in copies and copies[key] == labels_of(old or {}).get(key):
                del copies[key]
        users.record_if_first(path, new, old, user)


def is_needed() -> str:
    def differs(path: Path) -> str:
        return " || ".join(test(path, key) for test in (_lacks, _keeps) for key in CARRIED)

    return cel.each_template(POD_CARRIERS, differs, "||")


def patch_expression() -> str:
    def patch(path: Path) -> str:
        labels = (*path, "metadata", "labels")
        copies = (
            when(_lacks(path, key), add((*labels, key), f"object.metadata.labels['{key}']"))
            for key in CARRIED
        )
        drops = (when(_keeps(path, key), drop(labels, key)) for key in CARRIED)
        made = ensure(labels[:-1]), ensure(labels)
        return joined((*made, *copies, *drops, users.record_if_first_expression(path)))

    return cel.each_template(POD_CARRIERS, patch, "+")


def _lacks(path: Path, key: str) -> str:
    own = cel.label(NEW, key)
    return f"({own}.hasValue() && {own} != {cel.mark(NEW, path, 'labels', key)})"


def _keeps(path: Path, key: str) -> str:
    was, copy = cel.label(OLD, key), cel.mark(NEW, path, "labels", key)
    removed = f"!({CREATING}) && !{cel.label(NEW, key)}.hasValue() && {was}.hasValue()"
    return f"({removed} && {was} == {copy})"
