"""Bringing a stack up and down. Each is safe to repeat, and to run after a crash."""

import ipaddress
import shlex
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import psutil

from gangline_schemas.errors import GanglineError
from gangline_stack import supervisor
from gangline_stack.kafka_programs import java, kafka_jars
from gangline_stack.processes import Process
from gangline_stack.programs import kubernetes_bin
from gangline_stack.state import Record, StackFolder, StackOptions, still_running

_START_TIMEOUT_S = 600
_STOP_GRACE_S = 30


def up(folder: StackFolder, options: StackOptions) -> Record:
    """Start a stack that outlives this process, or find the one that is running."""
    folder.claim()
    with folder.lock:
        if record := _live_record(folder):
            _require_same(record.options, options)
            return record
        options = folder.resumed(options)
        _prepare(folder, options)
        command = [sys.executable, "-Pm", supervisor.__name__, str(folder.path)]
        owner = Process(
            [*command, options.model_dump_json()], folder.supervisor_log, own_session=True
        )
        with ExitStack() as on_failure:
            on_failure.callback(owner.stop, _STOP_GRACE_S)
            owner.start().wait_until(folder.read_record, _START_TIMEOUT_S)
            on_failure.pop_all()
        if record := folder.read_record():
            return record
        raise GanglineError(f"The stack stopped at once. See {folder.supervisor_log}.")


def up_in_foreground(
    folder: StackFolder, options: StackOptions, on_ready: Callable[[Record], None]
) -> None:
    """Run a stack until this process is signalled."""
    folder.claim()
    with ExitStack() as stack:
        with folder.lock:
            if _live_record(folder):
                raise GanglineError(
                    f"A stack is running from {folder.path}. Stop it with `gangline stack down`."
                )
            options = folder.resumed(options)
            _prepare(folder, options)
            supervisor.exit_on_signals()
            record = stack.enter_context(supervisor.running(folder, options))
        on_ready(record)
        supervisor.supervise(folder, record)


def down(folder: StackFolder) -> bool:
    """Stop the stack and delete its data. False if nothing was running."""
    if not folder.is_ours:
        return False
    with folder.lock:
        was_running = _stop_recorded(folder)
        folder.delete_data()
    return was_running


def exports(folder: StackFolder, record: Record) -> str:
    return (
        f"export KUBECONFIG={shlex.quote(str(folder.kubeconfig))}\n"
        f'export PATH={shlex.quote(str(folder.bin))}:"$PATH"\n'
        f"export GANGLINE_LOG={shlex.quote(record.log_url)}"
    )


def _live_record(folder: StackFolder) -> Record | None:
    record = folder.read_record()
    whole = record and all(process.find() for process in (record.supervisor, *record.programs))
    return record if whole else None


def _require_same(running: StackOptions, asked: StackOptions) -> None:
    """Options that were left out match anything, so a bare `up` serves a second terminal."""
    for name in asked.model_dump(exclude_unset=True):
        if getattr(asked, name) != getattr(running, name):
            raise GanglineError(
                f"The running stack was started with another --{name.replace('_', '-')} setting. "
                "Run `gangline stack down` first."
            )


def _prepare(folder: StackFolder, options: StackOptions) -> None:
    _stop_recorded(folder)
    _check_listener(options)
    # Downloaded here, where the user can see the progress.
    kubernetes_bin()
    if options.kafka:
        java()
        kafka_jars()


def _check_listener(options: StackOptions) -> None:
    address, port = options.bind_address, options.api_port or 0
    if options.external_kubeconfig and not options.external_name:
        raise GanglineError("--external-kubeconfig needs --external-name, the host to write in it.")
    try:
        socket.create_server((str(ipaddress.IPv4Address(address)), port)).close()
    except ValueError as error:
        raise GanglineError(f"--bind-address must be an IPv4 address, not {address!r}.") from error
    except OSError as error:
        raise GanglineError(
            f"Cannot listen on {address}:{port}: {error.strerror}. "
            "Choose another --api-port or --bind-address."
        ) from error


def _stop_recorded(folder: StackFolder) -> bool:
    record = folder.read_record()
    if not record:
        return False
    everyone = [record.supervisor, *record.programs]
    was_running = bool(still_running(everyone))
    # The supervisor stops its programs in order. Any that are left lost their supervisor.
    for ids, end in (
        ([record.supervisor], psutil.Process.terminate),
        (everyone, psutil.Process.kill),
    ):
        for process in still_running(ids):
            with suppress(psutil.NoSuchProcess):
                end(process)
        deadline = time.monotonic() + _STOP_GRACE_S
        while still_running(ids) and time.monotonic() < deadline:
            time.sleep(0.1)
    folder.drop_record()
    return was_running
