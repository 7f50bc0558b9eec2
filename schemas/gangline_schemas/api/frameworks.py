"""The names that Kueue v0.19 knows in `integrations.frameworks`."""

import reprlib
from typing import Annotated

from pydantic import AfterValidator

from gangline_schemas.api.validation import nearest
from gangline_schemas.kinds import REGISTRY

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


def describe_unsupported(frameworks: tuple[str, ...]) -> str:
    return (
        "integrations lists kinds that Gangline does not support, "
        f"so such workloads run outside any quota: {', '.join(frameworks)}"
    )
