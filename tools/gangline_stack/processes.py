"""Child processes that write to a log file, and the ports they listen on."""

import os
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from gangline_schemas.errors import GanglineError

LOOPBACK = "127.0.0.1"

# A port stays unbound until its program has started, and the kernel may offer it again.
_recent_ports: deque[int] = deque(maxlen=256)


class StartFailed(GanglineError):
    """A program exited, or did not become ready in time."""


def free_port() -> int:
    while True:
        with socket.create_server((LOOPBACK, 0)) as listener:
            port: int = listener.getsockname()[1]
        if port not in _recent_ports:
            _recent_ports.append(port)
            return port


class Process:
    """A program that can be stopped and started again; `env` adds to our own environment."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log_file: Path,
        *,
        env: Mapping[str, str] | None = None,
        own_session: bool = False,
    ) -> None:
        self.command = [str(word) for word in command]
        self.log_file = log_file
        self._env = env or {}
        self._own_session = own_session
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def name(self) -> str:
        return self.log_file.stem

    @property
    def pid(self) -> int:
        assert self._child, f"{self.name} was never started"
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> Self:
        assert not self.running, f"{self.name} is running already"
        self.log_file.parent.mkdir(parents=True, exist_ok=True)
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**os.environ, **self._env},
                start_new_session=self._own_session,
            )
        return self

    def wait_until(self, ready: Callable[[], object], timeout_s: float = 120) -> None:
        """Poll `ready`, giving up as soon as the program exits."""
        deadline = time.monotonic() + timeout_s
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise StartFailed(
                    f"{self.name} was not ready within {timeout_s:g} s. See {self.log_file}."
                )
            time.sleep(0.1)

    def check(self) -> None:
        if not self.running:
            last_line = self.log_file.read_text(errors="replace").strip().rpartition("\n")[2]
            raise StartFailed(f"{self.name} exited: {last_line[-300:]}\nSee {self.log_file}.")

    def stop(self, grace_s: float = 10) -> None:
        """SIGTERM, then SIGKILL once the grace period is over."""
        if self._child:
            self._child.terminate()
            try:
                self._child.wait(grace_s)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()
