"""The scheduler, which holds all policy and does no I/O. Others import only these names.

`Scheduler.step` decides. `Reports` has `explain`, `would_fit` and the state of queues, pools and
nodes. The estimates and `ForwardSimulation` forecast.
"""

from gangline_scheduler.allocator import Allocator
from gangline_scheduler.allowances.references import reference_problem
from gangline_scheduler.capacity.devices.selectors import selector
from gangline_scheduler.capacity.nodes import NodeReport, Nodes
from gangline_scheduler.forecast.estimates import Estimate, estimate_starts, estimate_submission
from gangline_scheduler.forecast.profiles import AttemptProfile, Binding, Lag, StatusChange, Verdict
from gangline_scheduler.forecast.run_times import RunTimes
from gangline_scheduler.forecast.simulation import ForwardSimulation
from gangline_scheduler.policy_changes import STRUCTURAL
from gangline_scheduler.reports import QueueReport, Reports, reports_on
from gangline_scheduler.scheduler import VERSION, Scheduler
from gangline_scheduler.state.cache import Change
from gangline_scheduler.state.stored import Input, StoredState, decode

__all__ = [
    "STRUCTURAL",
    "VERSION",
    "Allocator",
    "AttemptProfile",
    "Binding",
    "Change",
    "Estimate",
    "ForwardSimulation",
    "Input",
    "Lag",
    "NodeReport",
    "Nodes",
    "QueueReport",
    "Reports",
    "RunTimes",
    "Scheduler",
    "StatusChange",
    "StoredState",
    "Verdict",
    "decode",
    "estimate_starts",
    "estimate_submission",
    "reference_problem",
    "reports_on",
    "selector",
]
