"""Apache Kafka in KRaft mode on loopback, for the local stack and for tests."""

import json
import subprocess
from base64 import urlsafe_b64encode
from functools import partial
from pathlib import Path
from typing import Self
from uuid import NAMESPACE_URL, uuid5

from gangline_stack.kafka_programs import java, kafka_jars
from gangline_stack.kafka_security import Security
from gangline_stack.processes import LOOPBACK, Process, StartFailed, free_port

# A quick start and a quiet idle matter more here than peak throughput.
_JVM_OPTIONS = (
    "-Xms128m",
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)
_STARTED = b"Kafka Server started"
_SMALL_BROKER = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": (
        "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL"
    ),
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "log.cleaner.dedupe.buffer.size": 4 * 2**20,
    "log.index.size.max.bytes": 2**20,
    "num.network.threads": 2,
    "num.io.threads": 2,
    "background.threads": 2,
    # A killed broker may rejoin only once its session is over.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
}


class Broker:
    """Keeps its data in `folder`. Making one downloads what is missing; entering it starts it."""

    def __init__(self, folder: Path, *, nodes: int = 1, secure: bool = False) -> None:
        assert nodes == 1 or not secure, "only a single node can be secured"
        self._folder = folder.resolve()
        self._java = [str(java()), *_JVM_OPTIONS, "-cp", f"{kafka_jars()}/*"]
        self._addresses = [f"{LOOPBACK}:{free_port()}" for _ in range(nodes)]
        self._controllers = [f"{LOOPBACK}:{free_port()}" for _ in range(nodes)]
        self.address = ",".join(self._addresses)
        self.security = Security(self._folder / "security") if secure else None
        self.processes = [
            Process(
                [*self._java, "kafka.Kafka", self._settings_file(node)],
                self._folder / f"kafka-{node}.log",
            )
            for node in range(nodes)
        ]

    def __enter__(self) -> Self:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for node in range(len(self.processes)):
                self._prepare(node)
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start the nodes that are down, and wait until they serve."""
        down = {process: _starts(process) for process in self.processes if not process.running}
        for process in down:
            process.start()
        for process, earlier in down.items():
            process.wait_until(partial(_started_again, process, earlier))

    def stop(self) -> None:
        if len(self.processes) > 1:
            self.kill()  # The last nodes would wait in vain for a quorum to let them go.
        for process in self.processes:
            process.stop()

    def kill(self, node: int | None = None) -> None:
        """SIGKILL one node, counted from 0, or all of them."""
        for process in self.processes if node is None else [self.processes[node]]:
            process.kill()

    def restart(self) -> None:
        """Come back on the same address with the same data, also after `kill`."""
        self.stop()
        self.start()

    def _settings_file(self, node: int) -> Path:
        return self._folder / f"kafka-{node}.properties"

    def _prepare(self, node: int) -> None:
        data = self._folder / f"data-{node}"
        settings = {**self._properties(node), "log.dirs": data}
        self._settings_file(node).touch(mode=0o600)
        self._settings_file(node).write_text(
            "".join(f"{name}={_escaped(value)}\n" for name, value in settings.items())
        )
        if not (data / "meta.properties").exists():
            self._format(node)

    def _properties(self, node: int) -> dict[str, object]:
        listeners = [f"PLAINTEXT://{self._addresses[node]}"]
        listeners += self.security.listeners() if self.security else []
        voters = (f"{number}@{address}" for number, address in enumerate(self._controllers))
        replicas = min(len(self.processes), 3)
        return {
            **_SMALL_BROKER,
            **(self.security.properties() if self.security else {}),
            "node.id": node,
            "controller.quorum.voters": ",".join(voters),
            "listeners": ",".join([*listeners, f"CONTROLLER://{self._controllers[node]}"]),
            "advertised.listeners": ",".join(listeners),
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
        }

    def _format(self, node: int) -> None:
        cluster_id = urlsafe_b64encode(uuid5(NAMESPACE_URL, self._folder.as_uri()).bytes)
        command = [*self._java, "kafka.tools.StorageTool", "format"]
        command += [f"--cluster-id={cluster_id.decode().rstrip('=')}"]
        command += [f"--config={self._settings_file(node)}"]
        command += self.security.format_options() if self.security else []
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            cause = (done.stderr or done.stdout).strip().partition("\n")[0]
            raise StartFailed(f"Kafka could not format {self._folder}: {cause}")


def _starts(process: Process) -> int:
    return process.log_file.read_bytes().count(_STARTED) if process.log_file.exists() else 0


def _started_again(process: Process, earlier: int) -> bool:
    return _starts(process) > earlier


def _escaped(value: object) -> str:
    """Java reads a properties file as Latin-1, and a folder's name may be anything."""
    return json.dumps(str(value))[1:-1]
