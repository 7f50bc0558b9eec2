"""Notices a restore of etcd that took the cluster's resource versions back.

Admission ignores whatever is older than what it knows. So after such a restore the watcher adds a
base to every version, which it finds again in the high bits of the log's last records.
"""

from contextlib import suppress

import structlog
from pydantic import ValidationError

from gangline_log.log import Log
from gangline_log.reading import last_record
from gangline_schemas.inputs import INPUT, Listed, Passed, Seen
from gangline_schemas.topics import Topic

_STEP = 1 << 44


async def latest_version(log: Log) -> int:
    """Of the last record of each topic whose versions are all the cluster's own."""
    versions = [0]
    for topic in (Topic.NODES, Topic.PODS, Topic.JOBS):
        with suppress(ValidationError):
            record = (last := await last_record(log, topic)) and INPUT.validate_json(last.value)
            if isinstance(record, Seen) or (
                isinstance(record, Listed | Passed) and topic is Topic.PODS
            ):
                versions.append(record.version)
    return max(versions)


def base_after(latest: int, cluster_version: int) -> int:
    """`latest` must have been seen before the cluster was asked for its version."""
    base = latest - latest % _STEP
    if latest - base <= cluster_version:
        return base
    structlog.get_logger().warning(
        "the cluster's versions went back, as after a restore of etcd, so all is listed again",
        was=latest - base,
        now=cluster_version,
    )
    return base + _STEP
