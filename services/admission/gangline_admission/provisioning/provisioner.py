"""Keeps one ProvisioningRequest for each provisioning check of an attempt, and answers for it.

It answers on the Workload, as any check's controller does, so its answers reach the log the same
way. Whatever it made for an attempt that is over is deleted, whenever that is found.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from gangline_admission.committed import CommittedState
from gangline_admission.live import read_live
from gangline_admission.provisioning import requests
from gangline_admission.provisioning.requests import Origin, origin_of
from gangline_admission.views.mirror import Key, Mirror, identity, key_of, only
from gangline_admission.views.pace import report
from gangline_admission.views.workload_spec import address
from gangline_kube.cluster import (
    Cluster,
    ClusterError,
    Conflict,
    NotFound,
    Object,
    Refused,
    Resource,
)
from gangline_kube.objects import (
    UNREADABLE,
    annotations_of,
    controller_of,
    describe,
    patch_unchanged,
)
from gangline_kube.resources import POD_TEMPLATES, PROVISIONING_REQUESTS, WORKLOADS
from gangline_ledger.checks import config_of, provisions, why_inactive
from gangline_ledger.gang import LIVE, Gang
from gangline_ledger.wording import timestamp
from gangline_runtime.clock import Clock
from gangline_runtime.tasks import run_together
from gangline_runtime.work_queue import WorkQueue
from gangline_scheduler import Input
from gangline_schemas import keys
from gangline_schemas.checks import MAX_MESSAGE, Answer
from gangline_schemas.facts import PolicyChanged
from gangline_schemas.inputs import WorkloadSeen
from gangline_schemas.journal import Step
from gangline_schemas.policy import AdmissionCheck, ProvisioningConfig
from gangline_workloads.kinds import kind_for
from gangline_workloads.kueue import MANAGED
from gangline_workloads.workload_objects import answers_of, entry_of, question_of

_WORKERS = 8
_POLICIES = ("AdmissionCheck", "ProvisioningRequestConfig", "Configuration", "Rival")
_NOT_SERVED = "the cluster does not serve ProvisioningRequests; install an autoscaler that does"


class Provisioner:
    """The controller of the checks whose controllerName is kueue.x-k8s.io/provisioning-request."""

    def __init__(self, cluster: Cluster, clock: Clock, committed: CommittedState) -> None:
        self._cluster, self._clock, self._committed = cluster, clock, committed
        self._queue: WorkQueue[str] = WorkQueue(self._work, _WORKERS)
        # The request goes first, so that it never lacks its templates.
        self._mirrors = {
            resource: Mirror(cluster, resource, _trimmed, self._seen, labels=f"{MANAGED}=true")
            for resource in (PROVISIONING_REQUESTS, POD_TEMPLATES)
        }
        # By gang, the names under which something may have been made for it.
        self._made: dict[str, set[Key]] = {}
        self._consider_all()

    def notice(
        self, step: Step, inputs: Sequence[Input], before: Mapping[str, Gang | None]
    ) -> None:
        if any(isinstance(fact, PolicyChanged) and fact.kind in _POLICIES for fact in step.facts):
            self._consider_all()
        asked = (record.gang for *_, record in inputs if isinstance(record, WorkloadSeen))
        for uid in (*before, *asked):
            self._consider(uid)

    async def run(self) -> None:
        async def once_listed() -> None:
            for mirror in self._mirrors.values():
                await mirror.listed.wait()
            await self._queue.run()

        await run_together(once_listed(), *(mirror.run() for mirror in self._mirrors.values()))

    def _consider_all(self) -> None:
        for uid in (*self._committed.gangs, *self._made):
            self._consider(uid)

    def _consider(self, uid: str) -> None:
        gang = self._committed.gangs.get(uid)
        if uid in self._made or (gang and gang.checks and self._checks_of(gang)):
            self._queue.add(uid)

    def _seen(self, obj: Object) -> None:
        if origin := origin_of(obj):
            self._made.setdefault(origin.gang, set()).add(key_of(obj))
            self._queue.add(origin.gang)

    def _checks_of(self, gang: Gang | None) -> dict[str, Answer]:
        policies = self._committed.reports.policies
        answers = (check.answer for check in gang.checks) if gang and gang.phase in LIVE else ()
        return {a.check: a for a in answers if provisions(policies.get(AdmissionCheck, a.check))}

    async def _work(self, uid: str) -> bool:
        committed, gang = self._committed, self._committed.gangs.get(uid)
        reports = committed.reports
        if reports.pause():
            return True
        # After the loss of the log, a running gang's request must last until it is adopted.
        decided = committed.scheduler.has_reviewed(uid) and reports.gangs.get(uid) is gang
        if reports.unlisted() or not decided:
            return False
        checks = self._checks_of(gang)
        try:
            if heir := committed.gangs.get(reports.heir_of(uid) or ""):
                await self._hand_over(uid, heir)
            await self._sweep(uid, gang, checks)
            return all([await self._follow(gang, answer) for answer in checks.values() if gang])
        except ClusterError as error:
            report(f"provisioning for {gang.ref if gang else uid}", error)
            return False

    def _own(self, uid: str, resource: Resource) -> list[tuple[Origin, Object]]:
        found = (self._mirrors[resource].get(key) for key in sorted(self._made.get(uid, ())))
        return [(o, obj) for obj in found if obj and (o := origin_of(obj)) and o.gang == uid]

    def _consumed(self, uid: str, gang: Gang | None) -> set[Origin]:
        """Of what was made for `uid`, what has the nodes of this gang, whatever its queue says."""
        made = self._own(uid, PROVISIONING_REQUESTS)
        return {origin for origin, request in made if gang and requests.consumes(gang, request)}

    async def _hand_over(self, uid: str, heir: Gang) -> None:
        """A prebuilt Workload's nodes are its job's. The request goes last, so this can resume."""
        consumed, question = self._consumed(uid, heir), heir.question or ""
        for resource in reversed(self._mirrors):
            for origin, obj in self._own(uid, resource):
                if origin in consumed:
                    marks = requests.marked(origin._replace(gang=heir.uid, question=question))
                    patch = {"metadata": {"annotations": marks}}
                    moved = await patch_unchanged(self._cluster, resource, obj, patch)
                    self._mirrors[resource].wrote(moved)
                    self._seen(moved)

    async def _sweep(self, uid: str, gang: Gang | None, checks: Mapping[str, Answer]) -> None:
        consumed = self._consumed(uid, gang)
        for resource in self._mirrors:
            for origin, obj in self._own(uid, resource):
                wanted = gang and self._is_wanted(origin, gang, checks.get(origin.check))
                if not (wanted or origin in consumed):
                    await self._delete(resource, obj)
        left = {key_of(obj) for resource in self._mirrors for _, obj in self._own(uid, resource)}
        if left:
            self._made[uid] = left
        else:
            self._made.pop(uid, None)

    def _is_wanted(self, origin: Origin, gang: Gang, answer: Answer | None) -> bool:
        if answer is None or origin.question != gang.question:
            return False
        config = self._config(origin.check)
        replaced = config and origin != requests.origin_for(gang, origin.check, config)
        return not (replaced and answer.state == "Pending" and gang.awaits_checks)

    def _config(self, check: str) -> ProvisioningConfig | None:
        policies = self._committed.reports.policies
        return config_of(policies.get(AdmissionCheck, check), policies)

    async def _follow(self, gang: Gang, said: Answer) -> bool:
        """Bring one check up to date, and return whether that is done."""
        check, config = said.check, self._config(said.check)
        made = self._own(gang.uid, PROVISIONING_REQUESTS)
        wanted = (r for o, r in made if o.check == check and self._is_wanted(o, gang, said))
        request = next(wanted, None)
        unmade = request is None and said.state == "Pending" and gang.awaits_checks
        answer, done = None, True
        if config and request and said.state in ("Pending", "Ready"):
            answer = requests.answer_for(request, gang, check, config)
        elif config and unmade:
            answer, done = await self._make(gang, check, config)
        elif said.state == "Pending" and gang.awaits_checks:
            policies = self._committed.reports.policies
            found = policies.get(AdmissionCheck, check)
            why = why_inactive(found, policies) if found else None
            answer = Answer(check=check, message=f"the check is not active: {why}"[:MAX_MESSAGE])
        # The updates of a Ready check are frozen.
        if answer and answer != said and not answer.state == said.state == "Ready":
            await self._answer(gang, answer)
        return done

    async def _make(
        self, gang: Gang, check: str, config: ProvisioningConfig
    ) -> tuple[Answer | None, bool]:
        """Create the request. Returns what to say meanwhile, and whether that is done."""
        workload = await self._cluster.get(WORKLOADS, *address(gang))
        owner = await read_live(self._cluster, gang)
        if owner is None or owner["metadata"]["uid"] != gang.uid:
            return None, True
        origin = requests.origin_for(gang, check, config)
        try:
            templates = kind_for(gang.ref, gang.request.spec).templates(owner)
            objects = requests.objects_for(gang, templates, workload, origin, config)
            for resource, body in objects:
                await self._create(resource, body)
        except NotFound:
            return Answer(check=check, message=_NOT_SERVED), False
        except Refused as error:
            return Answer(check=check, message=f"its request was refused: {describe(error)}"), False
        except ClusterError:
            raise
        except UNREADABLE as error:
            return Answer(check=check, message=f"its pods cannot be read: {describe(error)}"), False
        if not objects:
            return Answer(check=check, state="Ready", message=requests.NOT_NEEDED), True
        return None, True

    async def _create(self, resource: Resource, body: Object) -> None:
        known = self._mirrors[resource].get(key_of(body))
        if known and origin_of(known) == origin_of(body):
            return
        try:
            made = await self._cluster.create(resource, body)
        except Conflict:
            made = await self._cluster.get(resource, *key_of(body))
            if origin_of(made) != origin_of(body):
                if (controller_of(made) or {}).get("kind") != WORKLOADS.kind:
                    raise Refused(f"another {resource.kind} is named {key_of(body)[1]}") from None
                await self._delete(resource, made)  # An earlier request's, or Kueue's.
                raise
        self._mirrors[resource].wrote(made)
        self._seen(made)

    async def _delete(self, resource: Resource, obj: Object) -> None:
        with suppress(NotFound, Conflict):
            await self._cluster.delete(resource, *key_of(obj), uid=obj["metadata"]["uid"])

    async def _answer(self, gang: Gang, answer: Answer) -> None:
        """Only to this attempt's question. When that is asked later, it brings us back."""
        workload = await self._cluster.get(WORKLOADS, *address(gang))
        status = workload.get("status") or {}
        shown = next((each for each in answers_of(status) if each.check == answer.check), answer)
        anothers = annotations_of(workload).get(keys.GANG, gang.uid) != gang.uid
        if anothers or question_of(status) != gang.question or shown == answer:
            return
        entries = {entry["name"]: entry for entry in status["admissionChecks"]}
        old = entries[answer.check]
        since = old.get("lastTransitionTime") if shown.state == answer.state else None
        since = since or timestamp(self._clock.now_ms())
        entries[answer.check] = entry_of(answer, since, old.get("retryCount"))
        patch = {"status": {"admissionChecks": list(entries.values())}}
        await patch_unchanged(self._cluster, WORKLOADS, workload, patch, status=True)


def _trimmed(obj: Object) -> Object | None:
    if origin_of(obj) is None:
        return None
    metadata = identity(obj) | {"annotations": requests.kept_of(obj)}
    spec = only(obj.get("spec") or {}, "provisioningClassName")
    return {"metadata": metadata, "spec": spec, **only(obj, "status")}
