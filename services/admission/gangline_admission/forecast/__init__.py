"""The real core, run forward on a copy of the state. Nothing here is on the deciding path."""

from gangline_admission.forecast.estimates import Estimate, estimate_starts, estimate_submission
from gangline_admission.forecast.run_times import RunTimes

__all__ = ["Estimate", "RunTimes", "estimate_starts", "estimate_submission"]
