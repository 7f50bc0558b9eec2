"""What would become of a gang that has not been submitted."""

from collections.abc import Awaitable

from pydantic import ValidationError

from gangline_api.answers import Prospect
from gangline_api.queries.estimates import aside, run_times, shown
from gangline_api.queries.source import Source
from gangline_api.questions import AskProspect, BadQuestion, explain_invalid
from gangline_scheduler import estimate_submission
from gangline_schemas.gangs import MAX_PODS, GangSpec, Ref


async def prospect(source: Source, question: AskProspect) -> Awaitable[Prospect]:
    spec, state_at = _spec(question.spec), await source.state_at()
    ref = Ref(kind="Job", namespace=question.namespace, name="not-yet-submitted")
    copy, now_ms, past = state_at.state.copy(), state_at.now_ms, await run_times(source, state_at)

    def forecast() -> Prospect:
        position, found = estimate_submission(copy, now_ms, past, ref, spec)
        estimate = shown(found)
        return Prospect(at_ms=now_ms, position=position, estimate=estimate, preempts=found.preempts)

    return aside(forecast)


def _spec(text: str) -> GangSpec:
    try:
        spec = GangSpec.model_validate_json(text)
    except ValidationError as error:
        raise BadQuestion(f"spec: {explain_invalid(error)}") from None
    counts = {each.name: each.count for each in spec.pod_sets if each.count >= 0}
    if not 0 < len(counts) == len(spec.pod_sets) or sum(counts.values()) > MAX_PODS:
        raise BadQuestion(f"spec: give pod sets of different names, and 0 to {MAX_PODS} pods")
    return spec
