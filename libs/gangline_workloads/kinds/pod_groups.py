"""The gangs that have shared one group's name: pods made after one has ended are the next."""

from collections.abc import Iterable, Mapping
from math import inf

from gangline_schemas.gangs import Ref
from gangline_schemas.inputs import Ending
from gangline_workloads.kinds.pod_gang import PodGang
from gangline_workloads.kinds.pod_members import Member


def gangs_of(
    ref: Ref, members: Iterable[Member], ended: Mapping[str, Ending] | None = None
) -> list[PodGang]:
    """Oldest first. `ended` is as for PodGang."""
    gangs: list[PodGang] = []
    pods: list[Member] = []
    started_as: str | None = None
    over_ms: float = 0
    for member in sorted(members, key=lambda member: (member.created_ms, member.name)):
        own = member.admitted.gang if member.admitted else None
        if own and started_as:
            is_next = own != started_as
        else:
            # A gang's uid comes from its first pod's time, so the next needs another.
            later = bool(pods) and member.created_ms > pods[0].created_ms
            is_next = later and 0 < over_ms <= member.created_ms
            is_next = is_next and PodGang(ref, pods, ended).outcome is not None
        if is_next:
            gangs.append(PodGang(ref, pods, ended))
            pods, started_as, over_ms = [], None, 0
        pods.append(member)
        started_as, over_ms = started_as or own, max(over_ms, _over_ms(member))
    return [*gangs, PodGang(ref, pods, ended)] if pods else []


def _over_ms(member: Member) -> float:
    """The earliest that a gang with this pod can have ended. A spare holds nothing up."""
    if member.state in ("succeeded", "failed"):
        return member.ended_ms or member.created_ms + 1
    return 0 if member.state == "gated" else inf
