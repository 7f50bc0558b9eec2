"""Finding one's way in a manifest that may have any shape."""

from collections.abc import Iterator
from typing import Any

from gangline_kube.cluster import Object
from gangline_schemas.documents import FieldPath

CONTAINER_LISTS = ("initContainers", "containers")


def mapping_at(value: Any, *path: str) -> Object:
    """Empty unless there is a mapping there."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def mappings_in(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Object]]:
    if isinstance(value, dict):
        yield path, value
        for key, each in value.items():
            yield from mappings_in(each, (*path, key))
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from mappings_in(each, (*path, index))


def group_of(obj: Object) -> str:
    return str(obj.get("apiVersion")).rpartition("/")[0]


def pod_specs(obj: Object) -> list[tuple[FieldPath, Object]]:
    """Wherever they are, so that kinds we have never heard of are checked too."""
    found = mappings_in(obj.get("spec"), ("spec",))
    return [(path, each) for path, each in found if isinstance(each.get("containers"), list)]


def containers_of(pod: Object, at: FieldPath) -> Iterator[tuple[FieldPath, Object]]:
    for name in CONTAINER_LISTS:
        for index, container in enumerate(pod[name] if isinstance(pod.get(name), list) else ()):
            if isinstance(container, dict):
                yield (*at, name, index), container
