"""A gang's admission checks as entries of its Workload's status. Pure.

An entry belongs to its check's controller. It is written here only when it is missing, or when the
question changes, and then in the same write as the question.
"""

from collections.abc import Sequence

from gangline_admission.views.conditions import Conditions
from gangline_kube.cluster import Object
from gangline_ledger.checks import counts_for, open_question
from gangline_ledger.gang import LIVE, Gang, Phase
from gangline_ledger.lifecycle import retries_after_stop
from gangline_ledger.wording import timestamp
from gangline_schemas.checks import Answer
from gangline_workloads.workload_objects import ASKED, asking, entry_of, question_of


def with_checks(
    status: Object, previous: Object, gang: Gang, certain: Sequence[str], at_ms: int
) -> Object:
    """`certain` are the checks that the gang will have on any flavor."""
    known = {check.answer.check: check for check in gang.checks}
    names = list(known) if gang.grant else certain
    asked, wanted = question_of(previous), open_question(gang) if names else None
    if gang.outcome or not (names or asked or "admissionChecks" in status):
        return status
    old = {entry["name"]: entry for entry in previous.get("admissionChecks") or ()}
    stands = asked == wanted or counts_for(asked, gang)
    retries = dict(retries_after_stop(gang) if gang.phase is Phase.STOPPING else gang.check_retries)
    entries = []
    for name in names:
        if stands and name in old:
            entries.append(old[name])
        elif gang.phase in LIVE:
            answer, since_ms = known[name]
            entries.append(entry_of(answer, timestamp(since_ms), retries.get(name)))
        else:
            was = old.get(name, {}).get("state", "Pending")
            words = "" if was == "Pending" else f"Reset to Pending. Previously: {was}"
            reset = Answer(check=name, message=words)
            entries.append(entry_of(reset, timestamp(at_ms), retries.get(name)))
    conditions = Conditions(status, at_ms)
    if wanted is None:
        conditions.drop(ASKED)
    else:
        conditions.put(ASKED, True, "Asked", asking(wanted))
    rest = {field: value for field, value in status.items() if field != "admissionChecks"}
    listed = {"admissionChecks": entries} if entries else {}
    return rest | {"conditions": conditions.listed()} | listed
