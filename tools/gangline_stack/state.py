"""A stack's folder, and the record of the processes that run from it."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import platformdirs
import psutil
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from gangline_schemas.errors import GanglineError
from gangline_stack.processes import LOOPBACK


class StackOptions(BaseModel):
    """The options that a stack was started with."""

    kafka: bool = False
    nodes: int = 4
    gpus: int = 8
    dra: bool = False
    api_port: int | None = None
    bind_address: str = LOOPBACK
    external_name: str | None = None
    external_kubeconfig: Path | None = None


class ProcessId(BaseModel):
    """A pid alone may since have gone to a stranger."""

    pid: int
    started_after_boot_s: float  # Unlike a wall time, it survives a change of the clock.
    command: list[str]

    @classmethod
    def of(cls, pid: int) -> Self:
        boot_s = psutil.boot_time()  # First, since it refreshes what create_time builds on.
        process = psutil.Process(pid)
        started_s = process.create_time() - boot_s
        return cls(pid=pid, started_after_boot_s=round(started_s, 2), command=process.cmdline())

    def find(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)  # From here on, psutil itself guards the pid.
            if self == ProcessId.of(self.pid) and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


class Record(BaseModel):
    """A running stack's options and process ids."""

    options: StackOptions
    log_url: str
    supervisor: ProcessId
    programs: list[ProcessId]


class StackFolder:
    """The folder that holds one stack's data."""

    def __init__(self, path: Path | None = None) -> None:
        default = platformdirs.user_state_path("gangline") / "stack"
        self.path = (path or default).expanduser().absolute()
        self.kubeconfig = self.path / "kubeconfig"
        self.bin = self.path / "bin"
        self.supervisor_log = self.path / "logs" / "stack.log"
        self._record = self.path / "stack.json"
        self._shape = self.path / "shape.json"
        self._marker = self.path / ".gangline-stack"
        # Held while a stack starts or stops.
        self.lock = FileLock(self.path / "stack.lock")

    @property
    def is_ours(self) -> bool:
        return self._marker.exists()

    def claim(self) -> None:
        """`down` deletes from the folder, so it must hold nothing of the user's."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if any(self.path.iterdir()) and not self.is_ours:
                raise GanglineError(f"{self.path} holds other files. Give --dir an empty folder.")
            self._marker.touch()
        except OSError as error:
            raise GanglineError(
                f"Cannot keep a stack in {self.path}: {error.strerror}. Choose another --dir."
            ) from error

    def resumed(self, asked: StackOptions) -> StackOptions:
        """A stack that is started again keeps its log and its nodes, unless told otherwise."""
        given = asked.model_dump(exclude_unset=True)
        with suppress(FileNotFoundError, ValidationError):
            earlier = StackOptions.model_validate_json(self._shape.read_bytes())
            given = earlier.model_dump(exclude_unset=True) | given
        return StackOptions.model_validate(given)

    def read_record(self) -> Record | None:
        try:
            return Record.model_validate_json(self._record.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def write_record(self, record: Record) -> None:
        draft = self._record.with_suffix(".draft")
        draft.write_text(record.model_dump_json(indent=2))
        draft.replace(self._record)
        self._shape.write_text(record.options.model_dump_json(include={"kafka", "nodes", "gpus"}))

    def drop_record(self) -> None:
        self._record.unlink(missing_ok=True)

    def delete_data(self) -> None:
        """The cluster and its log go together, since one means nothing without the other."""
        for name in ("bin", "etcd", "kafka", "kubectl-cache", "log", "pki"):
            shutil.rmtree(self.path / name, ignore_errors=True)
        self.kubeconfig.unlink(missing_ok=True)
        self._shape.unlink(missing_ok=True)


def still_running(ids: Iterable[ProcessId]) -> list[psutil.Process]:
    return [process for process_id in ids if (process := process_id.find())]
