"""Java, and Apache Kafka's own jars from Maven Central, fetched once into the cache folder."""

import re
import shutil
import subprocess
import sys
from functools import cache
from os import environ, pathsep
from pathlib import Path

from filelock import FileLock

from gangline_stack.programs import ProgramUnavailable, cache_dir, conda_bin

KAFKA_VERSION = "4.1.0"
_JAVA_VERSIONS = range(17, 26)
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>io.gangline</groupId><artifactId>local-kafka</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


@cache
def java() -> Path:
    if found := shutil.which("java"):
        answer = subprocess.run([found, "-version"], capture_output=True, text=True).stderr
        version = re.search(r'version "(\d+)', answer)
        if version and int(version[1]) in _JAVA_VERSIONS:
            return Path(found)
    return _from_conda("java")


def kafka_jars() -> Path:
    folder = cache_dir() / "programs" / f"kafka-{KAFKA_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    jars = folder / "jars"
    with FileLock(folder / "lock"):
        if not jars.exists():
            print(f"Downloading Kafka {KAFKA_VERSION} into {folder}", file=sys.stderr, flush=True)
            _download(folder).rename(jars)
    return jars


def _download(folder: Path) -> Path:
    partial, log_file = folder / "partial", folder / "maven.log"
    shutil.rmtree(partial, ignore_errors=True)
    (folder / "pom.xml").write_text(_POM)
    maven = shutil.which("mvn") or _from_conda("mvn")
    # Maven finds Java on PATH, and a JAVA_HOME would win over it.
    env = {**environ, "PATH": f"{java().parent}{pathsep}{environ.get('PATH', '')}", "JAVA_HOME": ""}
    with log_file.open("wb") as log:
        done = subprocess.run(
            [maven, "-B", _COPY_JARS, "-DincludeScope=runtime", f"-DoutputDirectory={partial}"],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    if done.returncode:
        raise ProgramUnavailable(
            f"Cannot download Kafka {KAFKA_VERSION} from Maven Central; see {log_file}.\n"
            "Check the network and the free disk space, then try again."
        )
    return partial


def _from_conda(program: str) -> Path:
    return conda_bin("openjdk=17", "maven") / program
