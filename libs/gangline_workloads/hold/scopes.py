"""Which requests each part of the hold sees, as the API server's own selectors and rules.

The fixed half is in the manifests. The half that follows the configuration is written by
`sync_hold` into fields that the manifests leave out, so applying them again undoes nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from gangline_kube.cluster import Object
from gangline_schemas import keys
from gangline_schemas.kinds import JOB, POD, POD_CARRIERS, REGISTRY, KindInfo
from gangline_schemas.matching import Requirement, Selector
from gangline_schemas.policy import Settings
from gangline_workloads.hold.kinds import MAKERS, POD_STATUS

DEFAULT_QUEUE = "default"
SYSTEM_NAMESPACES = ("kube-system", keys.SYSTEM_NAMESPACE)
_NAME = "kubernetes.io/metadata.name"


@dataclass(frozen=True, slots=True)
class HoldSettings:
    """The parts of the configuration that decide which workloads are held."""

    default_queue_namespaces: frozenset[str] = frozenset()
    manage_all: bool = False
    selector: Selector = ()  # The system namespaces are left out whatever it says.
    frameworks: tuple[str, ...] | None = None  # None is all of them.

    @classmethod
    def of(cls, settings: Settings, default_queue_namespaces: Iterable[str]) -> Self:
        return cls(
            frozenset(default_queue_namespaces),
            settings.manage_unlabelled,
            settings.managed_namespaces,
            settings.frameworks,
        )

    def holds(self, kind: KindInfo) -> bool:
        return self.frameworks is None or any(name in self.frameworks for name in kind.frameworks)


@dataclass(frozen=True, slots=True)
class Scope:
    """One set of requests that the hold sees, with a binding of its own."""

    name: str
    labels: Selector
    operations: tuple[str, ...] = ("CREATE", "UPDATE")
    kinds: tuple[KindInfo, ...] = REGISTRY
    # Whether it is in force as installed, before any settings are synced.
    standard: bool = True
    # Whether a request is refused when the hold cannot be asked.
    required: bool = True

    def kinds_on(self, settings: HoldSettings) -> tuple[KindInfo, ...]:
        return tuple(filter(settings.holds, self.kinds))

    def namespaces(self, settings: HoldSettings) -> Selector | None:
        """None when the scope is off."""
        selector: Selector | None = settings.selector
        if self is DEFAULTED or (self is UNLABELLED_USERS and not settings.manage_all):
            names = tuple(sorted(settings.default_queue_namespaces))
            only = Requirement(key=_NAME, operator="In", values=names)
            selector = (*settings.selector, only) if names else None
        elif self is (LABELLED if settings.manage_all else EVERYTHING):
            selector = None
        return selector if self.kinds_on(settings) else None


_HAS_QUEUE = (
    Requirement(key=keys.QUEUE, operator="Exists"),
    Requirement(key=keys.QUEUE, operator="NotIn", values=("",)),
)
LABELLED = Scope("labelled", _HAS_QUEUE)
# Replaces LABELLED under `manageJobsWithoutQueueName`.
EVERYTHING = Scope("everything", (), standard=False)
DEFAULTED = Scope(
    "default-queue",
    (Requirement(key=keys.QUEUE, operator="DoesNotExist"),),
    operations=("CREATE",),
    standard=False,
)
# A pod whose parent will give it a queue later, and says so in an annotation.
SUSPENDED_PODS = Scope("suspended-pods", DEFAULTED.labels, operations=("CREATE",), kinds=(POD,))
TEMPLATES = Scope("templates", _HAS_QUEUE, kinds=POD_CARRIERS)
USERS = Scope("users", (), kinds=MAKERS)
# Where pods and Jobs are queued without a label. A Job there is queued itself.
UNLABELLED_USERS = Scope(
    "unlabelled-users",
    (),
    operations=("CREATE",),
    kinds=tuple(kind for kind in MAKERS if kind.kind != JOB.kind),
    standard=False,
)
# A kubelet must be able to report a pod's end while the webhook is down.
DISRUPTED = Scope(
    "disrupted-pods",
    (Requirement(key=keys.GANG, operator="Exists"),),
    operations=("UPDATE",),
    kinds=(POD_STATUS,),
    required=False,
)

SCOPES = (
    LABELLED,
    EVERYTHING,
    DEFAULTED,
    SUSPENDED_PODS,
    TEMPLATES,
    USERS,
    UNLABELLED_USERS,
    DISRUPTED,
)
GUARDED_SCOPES = (LABELLED, EVERYTHING)

NOT_SYSTEM = (Requirement(key=_NAME, operator="NotIn", values=SYSTEM_NAMESPACES),)
_NOWHERE = (Requirement(key=_NAME, operator="DoesNotExist"),)


def label_selector(selector: Selector | None) -> Object:
    """None gives a selector that no namespace matches."""
    expressions = [
        {"key": each.key, "operator": each.operator}
        | ({"values": list(each.values)} if each.values else {})
        for each in (_NOWHERE if selector is None else selector)
    ]
    return {"matchExpressions": expressions} if expressions else {}


def rules(kinds: Iterable[KindInfo], operations: Iterable[str]) -> list[Object]:
    return [rule(held.group, (held.plural,), operations) for held in kinds]


def rule(group: str, resources: Iterable[str], operations: Iterable[str]) -> Object:
    return {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "operations": list(operations),
        "resources": list(resources),
        "scope": "Namespaced",
    }
