"""The limits and refusals that every back end shares."""

from collections.abc import Sequence

from gangline_log.log import Bounds, LogGap, RecordTooLarge
from gangline_schemas.topics import MAX_RECORD_BYTES, Topic

# What one read takes from one topic, so that a long topic never starves a short one.
BATCH_RECORDS = 2_000
BATCH_BYTES = 2_000_000


def check_sizes(topic: Topic, values: Sequence[bytes]) -> None:
    for value in values:
        if len(value) > MAX_RECORD_BYTES:
            raise RecordTooLarge(
                f"A record for topic {topic} has {len(value):,} bytes; "
                f"the limit is {MAX_RECORD_BYTES:,}."
            )


def gap(topic: Topic, position: int, bounds: Bounds) -> LogGap:
    if position < bounds.first:
        cause = f"records below {bounds.first} were trimmed"
    else:
        cause = f"it ends at {bounds.end}, so it was replaced or lost records"
    return LogGap(f"Topic {topic} has no offset {position}: {cause}.")
