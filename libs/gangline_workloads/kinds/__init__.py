"""An adapter for each kind in `gangline_schemas.kinds`: it reads, starts and stops that kind.

A kind's adapter is the Suspendable in this package whose class has the kind's name.
"""

import pkgutil
from importlib import import_module

from gangline_kube.cluster import Object
from gangline_schemas.kinds import POD, REGISTRY
from gangline_workloads.kinds.kind import Kind, workload_name
from gangline_workloads.kinds.plain_pods import Pod, PodGroup

__all__ = ["KINDS", "Kind", "kind_of", "workload_name"]

_MODULES = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
_CLASSES = {name: value for module in _MODULES for name, value in vars(module).items()}
KINDS: dict[str, Kind] = {
    **{info.kind: _CLASSES[info.kind](info) for info in REGISTRY if info is not POD},
    **{kind.name: kind for kind in (Pod(), PodGroup())},
}


def kind_of(obj: Object) -> Kind | None:
    """The adapter for an object or an owner reference, in any version of its API group."""
    kind = KINDS.get(str(obj.get("kind")))
    if kind is None or kind.name != kind.resource.kind:  # A pod group is no object of its own.
        return None
    group = str(obj.get("apiVersion")).rpartition("/")[0]
    return kind if group == kind.resource.api_version.rpartition("/")[0] else None
