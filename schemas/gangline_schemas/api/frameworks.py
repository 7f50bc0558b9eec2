"""The names that Kueue v0.19 knows in `integrations.frameworks`."""

import reprlib
from typing import Annotated

from pydantic import AfterValidator

from gangline_schemas.api.validation import nearest
from gangline_schemas.declarations import Declaration
from gangline_schemas.kinds import POD_CARRIERS, REGISTRY

SUPPORTED = tuple(name for kind in REGISTRY for name in kind.frameworks)
# Older configurations list these, and Kueue itself refuses them.
_RETIRED = ("kubeflow.org/mxjob",)
# Many kinds end in "job", so a name must be this close to be taken for a misspelling.
_CLOSE = 0.8
_BY_KIND = {name.rpartition("/")[2]: name for name in SUPPORTED}


def _known(name: str) -> str:
    if name in _BY_KIND.values():
        return name
    if name in _RETIRED:
        raise ValueError(f"{name} has been retired from Kubeflow and Kueue; remove it")
    # The kind says more than the group, which several names share and people leave out.
    kind = nearest(name.rpartition("/")[2], _BY_KIND, _CLOSE)
    meant = _BY_KIND[kind] if kind else nearest(name, _BY_KIND.values(), 0.9)
    known = ", ".join(SUPPORTED)
    fix = f"did you mean {meant}?" if meant else f"remove it, or write one of {known}"
    raise ValueError(f"{reprlib.repr(name)} is not a framework; {fix}")


Framework = Annotated[str, AfterValidator(_known)]
# A gang is named by its kind alone, and so is a request in the hold.
_TAKEN = {kind.kind for kind in (*REGISTRY, *POD_CARRIERS)}
_TAKEN |= {"PodGroup", "Workload", "CronJob", "ReplicaSet", "DaemonSet", "ReplicationController"}


def _distinct(declarations: list[Declaration]) -> list[Declaration]:
    names = [each.kind for each in declarations]
    for name in names:
        if name in _TAKEN:
            raise ValueError(f"Gangline already has a kind named {name}; remove the declaration")
        if names.count(name) > 1:
            raise ValueError(f"{name} is declared twice; keep one")
    return declarations


Declarations = Annotated[list[Declaration], AfterValidator(_distinct)]


def describe_unsupported(frameworks: tuple[str, ...]) -> str:
    return (
        "integrations lists kinds that Gangline does not support, "
        f"so such workloads run outside any quota: {', '.join(frameworks)}"
    )
