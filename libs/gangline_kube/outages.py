"""When Kubernetes' own controllers can be trusted again after an API server outage.

Their watches retry with a doubling wait of up to a minute, and sit out two such waits: one to
reconnect, and one to list again. Until then healthy pods are not created, bound or counted ready.
"""

from math import inf

# Anything shorter is one failing request among others that work.
_SHORTEST_OUTAGE_S = 3.0
_RECOVERY_PER_OUTAGE_S = 6
_LONGEST_RECOVERY_S = 120.0


class Outages:
    """Times are monotonic."""

    def __init__(self) -> None:
        self.recovered_at_s = -inf
        self._first_failure_s: float | None = None
        self._last_failure_s = 0.0

    def failed(self, now_s: float) -> None:
        self._last_failure_s = now_s
        if self._first_failure_s is None:
            self._first_failure_s = now_s

    def answered(self, now_s: float) -> None:
        if self._first_failure_s is None:
            return
        outage_s, self._first_failure_s = self._last_failure_s - self._first_failure_s, None
        if outage_s >= _SHORTEST_OUTAGE_S:
            recovery_s = min(_RECOVERY_PER_OUTAGE_S * outage_s, _LONGEST_RECOVERY_S)
            self.recovered_at_s = max(self.recovered_at_s, now_s + recovery_s)
