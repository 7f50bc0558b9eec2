"""Workload objects: their `spec.active`, what others write on them, and those that are gangs."""

import re
from collections.abc import Mapping

from gangline_kube.cluster import Object
from gangline_kube.managed_fields import manager_of
from gangline_kube.objects import annotations_of, count_in, dig, true_conditions, version_of
from gangline_kube.resources import WORKLOADS
from gangline_schemas import keys
from gangline_schemas.checks import MAX_MESSAGE
from gangline_schemas.inputs import GangSeen, SpecActiveSeen, WorkloadSeen
from gangline_watcher.feed import Feed, OneToOne
from gangline_workloads.kinds import KINDS, foreign
from gangline_workloads.options import invalid_value, read_options
from gangline_workloads.workload_objects import (
    DEACTIVATION_TARGET,
    OUT_OF_SYNC,
    answers_of,
    edited_priority,
    gang_of,
    is_foreign,
    job_of,
    question_of,
    speaks_for_its_gang,
)

SOURCES = _SPEC_ACTIVE, _INPUT, _GANG = "Workload", "WorkloadInput", foreign.SOURCE
_BOOST = re.compile(r"[+-]?[0-9]{1,9}")
_MAX_FLAVORS = 4096


def relays(feeds: Mapping[str, Feed]) -> list[OneToOne]:
    """In this order, so that a Workload's heir is known before its own gang is seen to go."""
    return [
        OneToOne(feeds[_SPEC_ACTIVE], _spec_active, key=_spoken_for),
        OneToOne(feeds[_INPUT], _input),
        OneToOne(feeds[_GANG], _gang),
    ]


def _spoken_for(workload: Object) -> str:
    return job_of(workload) if speaks_for_its_gang(workload) else ""


def _spec_active(workload: Object) -> SpecActiveSeen | None:
    asked_off = DEACTIVATION_TARGET in true_conditions(workload)
    active = dig(workload, "spec", "active") is not False and not asked_off
    deactivation = count_in(annotations_of(workload), keys.DEACTIVATION)
    if (active and deactivation is None) or not _spoken_for(workload):
        return None
    return SpecActiveSeen(
        source=_SPEC_ACTIVE,
        uid=job_of(workload),
        version=version_of(workload),
        namespace=workload["metadata"]["namespace"],
        active=active,
        deactivation=deactivation,
        manager=None if asked_off else manager_of(workload, "spec", "active"),
        gang=annotations_of(workload).get(keys.GANG, "")[:64] or None,
    )


def _input(workload: Object) -> WorkloadSeen | None:
    meta, status, marks = (
        workload["metadata"],
        workload.get("status") or {},
        annotations_of(workload),
    )
    question, priority = question_of(status), edited_priority(workload)
    boost, allowed = marks.get(keys.PRIORITY_BOOST), marks.get(keys.ALLOWED_FLAVORS)
    prebuilt_for = marks.get(keys.PREBUILT_FOR)
    if not (question or boost or allowed or prebuilt_for or priority is not None):
        return None
    finished = true_conditions(workload).get("Finished")
    if not _spoken_for(workload) or (finished and finished.get("reason") != OUT_OF_SYNC):
        return None
    options, bad = read_options(
        {keys.ALLOWED_FLAVORS: allowed[:_MAX_FLAVORS]} if allowed else {}, {}
    )
    if boost and not _BOOST.fullmatch(boost):
        bad, boost = invalid_value(keys.PRIORITY_BOOST, boost, "write a whole number"), None
    problem = finished.get("message", OUT_OF_SYNC) if finished else bad and bad.message
    return WorkloadSeen(
        source=_INPUT,
        uid=meta["uid"],
        version=version_of(workload),
        gang=gang_of(workload),
        namespace=meta["namespace"],
        name=meta["name"],
        question=question,
        answers=tuple(answers_of(status)) if question else (),
        priority=priority,
        boost=int(boost) if boost else None,
        allowed_flavors=options.allowed_flavors,
        prebuilt_for=prebuilt_for[:64] if prebuilt_for else None,
        problem=problem[:MAX_MESSAGE] if problem else None,
    )


def _gang(workload: Object) -> GangSeen | None:
    if not is_foreign(workload) or workload["metadata"].get("deletionTimestamp"):
        return None
    return KINDS[WORKLOADS.kind].project(workload)
