"""`gangline demo`, which is what `make demo` runs."""

import logging
import signal
from enum import StrEnum
from typing import Annotated

import typer


class DemoLog(StrEnum):
    """The logs that the demo can use."""

    SQLITE = "sqlite"
    KAFKA = "kafka"


def demo(
    log: Annotated[
        DemoLog,
        typer.Option(case_sensitive=False, help="On Kafka, each service has its own process."),
    ] = DemoLog.SQLITE,
) -> None:
    """Play a short story on a local cluster of its own, and clean up afterwards."""
    import structlog

    from gangline_cli.demo import simulated, story
    from gangline_stack.programs import ProgramUnavailable, kubernetes_bin

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # Clean up as on Ctrl-C.
    try:
        kubernetes_bin()
    except ProgramUnavailable as error:
        typer.echo(f"{error}\nWith no real control plane, the story plays in the simulator.")
        simulated.play()
    else:
        story.play(kafka=log is DemoLog.KAFKA)
