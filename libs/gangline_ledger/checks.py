"""Which admission checks a gang has, and which of a Workload's answers speak of it.

A check's controller knows nothing of attempts. So the status write that opens a Workload's entries
also names what they are opened for, in a `question`, and an answer counts only while that is the
gang's own. An eviction closes the entries, and the next reservation asks anew.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from hashlib import blake2s

from gangline_ledger.charges import pod_counts
from gangline_ledger.gang import LIVE, Gang
from gangline_ledger.policies import Policies
from gangline_schemas.checks import PROVISIONING_CONTROLLER
from gangline_schemas.gangs import GangSpec, Grant
from gangline_schemas.policy import AdmissionCheck, ClusterQueue, ProvisioningConfig

_CONFIG_KIND = "kueue.x-k8s.io/ProvisioningRequestConfig"


def checks_on(queue: ClusterQueue, flavors: Collection[str]) -> tuple[str, ...]:
    """The checks of a gang that takes these flavors."""
    rules = (r for r in queue.checks if not r.flavors or any(f in flavors for f in r.flavors))
    return tuple(dict.fromkeys(rule.name for rule in rules))


def certain_checks(queue: ClusterQueue) -> tuple[str, ...]:
    """The checks that a waiting gang will have, whichever flavors it gets."""
    flavors = {entry.flavor for group in queue.groups for entry in group.flavors}
    rules = (rule for rule in queue.checks if not rule.flavors or flavors <= set(rule.flavors))
    return tuple(dict.fromkeys(rule.name for rule in rules))


def provisions(check: AdmissionCheck | None) -> bool:
    return check is not None and check.controller == PROVISIONING_CONTROLLER


def config_of(check: AdmissionCheck | None, policies: Policies) -> ProvisioningConfig | None:
    if check and provisions(check) and check.parameters_kind == _CONFIG_KIND:
        return policies.get(ProvisioningConfig, check.parameters_name)
    return None


def why_inactive(check: AdmissionCheck, policies: Policies) -> str | None:
    if not provisions(check):
        silent = f"its controller, {check.controller}, has not set its Active condition to True"
        return None if check.active else check.message or silent
    if check.parameters_kind != _CONFIG_KIND:
        return "spec.parameters must name a ProvisioningRequestConfig in apiGroup kueue.x-k8s.io"
    if config_of(check, policies):
        return None
    refused = policies.refused.get(("ProvisioningRequestConfig", check.parameters_name or ""))
    state = f"was refused: {refused}" if refused else "does not exist; create it"
    return f"spec.parameters names ProvisioningRequestConfig {check.parameters_name}, which {state}"


def spec_digest(spec: GangSpec) -> str:
    rollout = [b"%d" % spec.rollout_count] if spec.rollout_count else []
    return _digest([*(each.encode() for each in spec.pod_sets), *rollout])


def checked_counts(gang: Gang) -> Counter[str]:
    """The pods that its checks are asked about: its grant's, or all that a rollout brings."""
    granted = pod_counts(gang.grant.slices if gang.grant else ())
    return granted | Counter(dict.fromkeys(granted, gang.request.spec.rollout_count or 0))


def question_for(spec: GangSpec, attempt: int, grant: Grant) -> str:
    """A new log that grants the same attempt the same quota asks the same, and keeps answers."""
    taken = {(p.pod_set, *pair) for p in grant.slices for pair in p.flavors.items()}
    parts = grant.cluster_queue, sorted(taken), sorted(pod_counts(grant.slices).items())
    return f"{attempt}-{_digest([spec_digest(spec).encode(), repr(parts).encode()])}"


def early_question(gang: Gang) -> str:
    """Asked before the first reservation, when no answer can be an earlier attempt's."""
    spec = gang.request.spec
    return f"0-{_digest([spec_digest(spec).encode(), spec.queue.encode()])}"


def open_question(gang: Gang) -> str | None:
    """What the gang's Workload should be asking now."""
    if gang.phase in LIVE:
        return gang.question
    return early_question(gang) if gang.attempt == 0 else None


def counts_for(question: str | None, gang: Gang) -> bool:
    """Whether answers to a question speak of the gang as it is now."""
    if question is None or (asked := open_question(gang)) is None:
        return False
    return question == asked or (gang.attempt == 1 and question == early_question(gang))


def _digest(parts: Iterable[bytes]) -> str:
    return blake2s(b"".join(parts), digest_size=8).hexdigest()
