"""The names of the topics, without their prefix."""

from enum import StrEnum

DEFAULT_PREFIX = "gangline."
# Leaves room for Kafka's framing under its default limit of 1 MiB.
MAX_RECORD_BYTES = 1_000_000


class Topic(StrEnum):
    """One topic of the log."""

    POLICY = "policy"
    NODES = "nodes"
    PODS = "pods"
    JOBS = "jobs"
    TIMERS = "timers"
    JOURNAL = "journal"
    SNAPSHOTS = "snapshots"
    AUDIT = "audit"
    QUOTAS = "quotas"
    USAGE = "usage"
    ATTEMPTS = "attempts"
    PROGRESS = "progress"
    TRENDS = "trends"


# The order in which one step observes its inputs.
INPUTS = (Topic.POLICY, Topic.NODES, Topic.PODS, Topic.JOBS, Topic.TIMERS)
