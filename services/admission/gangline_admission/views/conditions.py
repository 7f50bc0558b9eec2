"""Status conditions, whose transition times move only when their status does."""

from gangline_kube.cluster import Object
from gangline_ledger.wording import timestamp


class Conditions:
    """A draft of an object's status conditions."""

    def __init__(self, status: Object, at_ms: int) -> None:
        """Begins with those of an earlier status. `at_ms` is when any change happened."""
        self._by_type: dict[str, Object] = {c["type"]: c for c in status.get("conditions") or ()}
        self._at_ms = at_ms

    def __contains__(self, name: str) -> bool:
        return name in self._by_type

    def is_true(self, name: str) -> bool:
        return self._by_type.get(name, {}).get("status") == "True"

    def reason(self, name: str) -> str:
        return str(self._by_type.get(name, {}).get("reason", ""))

    def put(
        self, name: str, true: bool, reason: str, message: str, at_ms: int | None = None
    ) -> None:
        status, old = str(true), self._by_type.get(name, {})
        since = old.get("lastTransitionTime") if old.get("status") == status else None
        self._by_type[name] = {
            "type": name,
            "status": status,
            "reason": reason,
            "message": message,
            "lastTransitionTime": since or timestamp(at_ms or self._at_ms),
        }

    def drop(self, name: str) -> None:
        self._by_type.pop(name, None)

    def listed(self) -> list[Object]:
        return list(self._by_type.values())
