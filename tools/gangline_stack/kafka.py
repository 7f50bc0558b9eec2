"""Apache Kafka in KRaft mode on loopback, for the local stack and for tests."""

import json
import subprocess
from base64 import urlsafe_b64encode
from pathlib import Path
from typing import Self
from uuid import NAMESPACE_URL, uuid5

from gangline_stack.kafka_programs import java, kafka_jars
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
    "default.replication.factor": 1,
    "offsets.topic.replication.factor": 1,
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

    def __init__(self, folder: Path, node: int = 0) -> None:
        self._folder = folder.resolve()
        self._data = self._folder / f"data-{node}"
        self._settings_file = self._folder / f"kafka-{node}.properties"
        self._java = [str(java()), *_JVM_OPTIONS, "-cp", f"{kafka_jars()}/*"]
        self.address, controller = (f"{LOOPBACK}:{free_port()}" for _ in range(2))
        self.properties = _SMALL_BROKER | {
            "node.id": node,
            "controller.quorum.voters": f"{node}@{controller}",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
        }
        command = [*self._java, "kafka.Kafka", str(self._settings_file)]
        self.process = Process(command, self._folder / f"kafka-{node}.log")
        self._earlier_starts = 0

    def __enter__(self) -> Self:
        try:
            self.prepare()
            self.start()
            self.wait_until_serving()
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.stop()

    def prepare(self, *format_options: str) -> None:
        """Write its properties, and format its storage if that is new."""
        self._folder.mkdir(parents=True, exist_ok=True)
        settings = self.properties | {"log.dirs": self._data}
        self._settings_file.touch(mode=0o600)
        self._settings_file.write_text("".join(f"{k}={_escaped(v)}\n" for k, v in settings.items()))
        if (self._data / "meta.properties").exists():
            return
        cluster_id = urlsafe_b64encode(uuid5(NAMESPACE_URL, self._folder.as_uri()).bytes)
        command = [*self._java, "kafka.tools.StorageTool", "format"]
        command += [f"--cluster-id={cluster_id.decode().rstrip('=')}"]
        command += [f"--config={self._settings_file}", *format_options]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            cause = (done.stderr or done.stdout).strip().partition("\n")[0]
            raise StartFailed(f"Kafka could not format {self._folder}: {cause}")

    def start(self) -> None:
        self._earlier_starts = self._starts()
        self.process.start()

    def wait_until_serving(self) -> None:
        self.process.wait_until(lambda: self._starts() > self._earlier_starts)

    def _starts(self) -> int:
        log_file = self.process.log_file
        return log_file.read_bytes().count(_STARTED) if log_file.exists() else 0


def _escaped(value: object) -> str:
    """Java reads a properties file as Latin-1, and a folder's name may be anything."""
    return json.dumps(str(value))[1:-1]
