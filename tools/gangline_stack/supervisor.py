"""The process that owns a stack's programs: when it or any of them ends, they all do."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NoReturn

import psutil

from gangline_schemas.errors import GanglineError
from gangline_stack.control_plane import ControlPlane
from gangline_stack.devices import FEATURE_GATES
from gangline_stack.kafka import Broker
from gangline_stack.nodes import default_nodes
from gangline_stack.state import ProcessId, Record, StackFolder, StackOptions

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def exit_on_signals() -> None:
    """Unwind on the first signal, and let no second one cut the clean-up short."""

    def leave(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        sys.exit(0)

    for number in _STOP_SIGNALS:
        signal.signal(number, leave)


@contextmanager
def running(folder: StackFolder, options: StackOptions) -> Iterator[Record]:
    with ExitStack() as started:
        started.callback(folder.drop_record)
        plane = ControlPlane(
            folder.path,
            port=options.api_port,
            autoscaler=True,
            feature_gates=FEATURE_GATES if options.dra else (),
            bind_address=options.bind_address,
            extra_names=[options.external_name] if options.external_name else [],
        )
        started.enter_context(plane)
        log_url = _start_log(folder, options, started)
        plane.add_nodes(default_nodes(options.nodes, options.gpus, dra=options.dra))
        _link_kubectl(folder, plane)
        if options.external_name:
            path = options.external_kubeconfig or folder.path / "external.kubeconfig"
            started.callback(plane.write_kubeconfig(path, options.external_name).unlink, True)
        for process in plane.processes:
            process.check()
        us = psutil.Process()
        record = Record(
            options=options,
            log_url=log_url,
            supervisor=ProcessId.of(us.pid),
            programs=[ProcessId.of(child.pid) for child in us.children()],
        )
        folder.write_record(record)
        yield record


def supervise(folder: StackFolder, record: Record) -> NoReturn:
    while True:
        for program in record.programs:
            if not program.find():
                name = Path(program.command[0]).name
                raise GanglineError(f"{name} exited. See {folder.supervisor_log.parent}.")
        time.sleep(2)


def _start_log(folder: StackFolder, options: StackOptions, started: ExitStack) -> str:
    if options.kafka:
        return f"kafka://{started.enter_context(Broker(folder.path / 'kafka')).address}"
    (folder.path / "log").mkdir(exist_ok=True)
    return f"sqlite:///{folder.path / 'log' / 'gangline.db'}"


def _link_kubectl(folder: StackFolder, plane: ControlPlane) -> None:
    """Alone in its folder, so that nothing else of the download shadows the user's programs."""
    folder.bin.mkdir(exist_ok=True)
    link = folder.bin / "kubectl"
    link.unlink(missing_ok=True)
    link.symlink_to(plane.kubectl)


def _main(path: str, options: str) -> None:
    exit_on_signals()
    folder = StackFolder(Path(path))
    try:
        with running(folder, StackOptions.model_validate_json(options)) as record:
            supervise(folder, record)
    except (GanglineError, OSError) as error:
        sys.exit(" ".join(str(error).splitlines()))  # `stack up` shows our last line.


if __name__ == "__main__":
    _main(*sys.argv[1:])
