"""A step is one record, and one too large to append would stop every leader in turn.

A step stops deciding once it is past STEP_BYTES. After that it can still gain one request and one
decision, or a policy's old and new values, and together they stay under MAX_RECORD_BYTES.
"""

from collections.abc import Iterable

from gangline_schemas.base import Model

STEP_BYTES = 200_000
# It also yields after so much counted work, of which a unit takes about a microsecond. It is never
# bounded by the clock, so that deciding again gives the same steps.
STEP_WORK = 30_000
MAX_REQUEST_BYTES = 150_000
# A gang's slices with their node names, and the orders that stop its victims.
MAX_DECISION_BYTES = 500_000
MAX_POLICY_BYTES = 300_000
MAX_VICTIMS = 800


def fits_one_decision(parts: Iterable[Model]) -> bool:
    return sum(len(part.encode()) for part in parts) <= MAX_DECISION_BYTES
