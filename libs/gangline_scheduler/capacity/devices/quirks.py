"""Where a release of kube-scheduler strays from first fit.

Each of these changes which devices a pod gets, or leaves it with none though enough are free. A
release that we know nothing of is taken to have none.
"""

from typing import NamedTuple


class Quirks(NamedTuple):
    """How one release searches for a pod's devices."""

    # Each device of a request is sought from the top, so a shared one can be given twice.
    repeats: bool = False
    # For a request's nth device, the nth of the same slice must have the capacity too. A device
    # that is refused so stays taken, and binds its constraints, for the rest of the search.
    checks_nth: bool = False
    # A device that a taint or a constraint refuses keeps its counters for the rest of the search.
    leaks_counters: bool = False
    # `distinctAttribute` remembers only the latest device of each request.
    forgets_values: bool = False
    # `distinctAttribute` takes the values of two devices to differ, whatever they are.
    ignores_values: bool = False


NONE = Quirks()
_1_36 = Quirks(leaks_counters=True, forgets_values=True)
_1_35 = _1_36._replace(repeats=True)
_BY_MINOR: dict[int | None, tuple[Quirks, ...]] = {
    34: (_1_35._replace(checks_nth=True, ignores_values=True),),
    35: (_1_35,),
    # The leak was mended in a patch release.
    36: (_1_36, _1_36._replace(leaks_counters=False)),
}


def quirks_of(minor: int | None) -> tuple[Quirks, ...]:
    """Those that a scheduler of Kubernetes 1.`minor` may have."""
    return _BY_MINOR.get(minor, (NONE,))
