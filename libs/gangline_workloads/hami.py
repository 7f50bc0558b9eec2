"""HAMi's annotations on a pod: the cards that it will take, and those that it was given."""

from collections.abc import Sequence

from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of, dig
from gangline_schemas.gangs import CardFilter
from gangline_schemas.inputs import CardUse

ALLOCATED_CARDS = "hami.io/vgpu-devices-allocated"


def listed(text: str | None) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(",")))) if text else ()


def card_filter(marks: dict[str, str]) -> CardFilter | None:
    lists = {
        "types": listed(marks.get("nvidia.com/use-gputype", "").upper()),
        "not_types": listed(marks.get("nvidia.com/nouse-gputype", "").upper()),
        "ids": listed(marks.get("nvidia.com/use-gpuuuid")),
        "not_ids": listed(marks.get("nvidia.com/nouse-gpuuuid")),
    }
    return CardFilter(**lists) if any(lists.values()) else None


def cards_of(pod: Object) -> tuple[CardUse, ...] | None:
    """HAMi writes `uuid,type,memory,cores:` for each card, and `;` after each container."""
    if not (annotation := annotations_of(pod).get(ALLOCATED_CARDS)):
        return None
    try:
        containers = [_uses(text) for text in annotation.removesuffix(";").split(";")]
    except (IndexError, ValueError):
        return None  # The pod is then counted by its requests, as before HAMi annotated it.
    # Older releases leave init containers out.
    inits = max(0, len(containers) - len(pod["spec"]["containers"]))
    uses = [use for each in containers[inits:] for use in each]
    if not _is_initialised(pod):
        for use in (use for each in containers[:inits] for use in each):
            uses = _raised_to(uses, use)
    return tuple(uses)


def _uses(text: str) -> list[CardUse]:
    cards = (entry.split(",") for entry in text.split(":") if entry)
    return [CardUse(card=c[0], memory_mib=int(c[2]), cores=int(c[3])) for c in cards if c[0]]


def _is_initialised(pod: Object) -> bool:
    statuses = dig(pod, "status", "initContainerStatuses") or ()
    return bool(statuses) and all(dig(s, "state", "terminated", "exitCode") == 0 for s in statuses)


def _raised_to(uses: Sequence[CardUse], init: CardUse) -> list[CardUse]:
    """A card is held at the peak of an init container and all the others together."""
    here = [use for use in uses if use.card == init.card]
    if not here:
        return [*uses, init]
    first, *rest = here
    memory_mib = max(first.memory_mib, init.memory_mib - sum(use.memory_mib for use in rest))
    cores = max(first.cores, init.cores - sum(use.cores for use in rest))
    raised = first.evolve(memory_mib=memory_mib, cores=cores)
    return [raised if use is first else use for use in uses]
