"""What the suite runs, fetched into the cache folder before the network is taken away."""

import hashlib
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from gangline_install import chart
from gangline_stack.kafka_programs import kafka_jars
from gangline_stack.programs import cache_dir, conda_bin, kubernetes_bin

ROOT = Path(__file__).parents[3]
CACHE = cache_dir() / "containers"

_SHELL = ("base-files", "base-passwd", "bash", "coreutils", "dash", "hostname", "sed")
_DEBIAN = {
    "engine": ("docker.io", "containerd", "runc", "tini", "containernetworking-plugins"),
    "network": ("iptables", "iproute2"),
    "busybox": ("busybox-static",),
    "python": (*_SHELL, "libstdc++6", "passwd", "python3-pip", "python-is-python3"),
    "java": (*_SHELL, "openjdk-17-jre-headless"),
}
# These run on this machine's own libraries. The others become images, and need all of theirs.
_ON_THIS_MACHINE = ("engine", "network")


def fetch_all():
    """Most of the time goes into unpacking, so several at once keep the cores busy."""
    conda = (pytorch, kubernetes_bin, coredns, compose, lambda: chart.helm("version"))
    groups = (wheels, kafka_jars, lambda: fetch_debian(*_DEBIAN), lambda: [get() for get in conda])
    with ThreadPoolExecutor(len(groups)) as threads:
        for group in [threads.submit(group) for group in groups]:
            group.result()


def debian(name):
    """The folder into which a set of packages was unpacked. None is installed or started."""
    return _folder(name, *_DEBIAN[name])


def coredns():
    return conda_bin("coredns") / "coredns"


def compose():
    return conda_bin("docker-compose") / "docker-compose"


def pytorch():
    """A prefix with Python and PyTorch. The generic build is a third the size of MKL's."""
    return conda_bin("python 3.12.*", "pytorch 2.* cpu_generic*", "numpy").parent


def wheels():
    """All that the images' `pip install` commands ask for."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    pins = (ROOT / "deploy/requirements.txt").read_text().splitlines()
    wanted = [pin for pin in pins if not pin.startswith("#")]
    wanted += [*project["project"]["dependencies"], *project["build-system"]["requires"], "grpcio"]
    folder = _folder("wheels", *wanted)
    if not folder.exists():
        pip = (sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check")
        for_image = ("--python-version=3.11", "--only-binary=:all:")
        partial = _emptied(folder.with_suffix(".partial"))
        subprocess.run([*pip, *for_image, f"--dest={partial}", *wanted], check=True)
        partial.rename(folder)
    return folder


def fetch_debian(*names):
    missing = [name for name in names if not debian(name).exists()]
    if not missing:
        return
    with TemporaryDirectory() as scratch:
        # With lists of its own, apt leaves the machine's alone.
        lists = _emptied(Path(scratch, "lists"))
        apt = ["apt-get", "-qq", f"-oDir::State::lists={lists}", f"-oDir::Cache={scratch}"]
        apt += ["-oAPT::Sandbox::User=root", "-oDebug::NoLocking=true"]
        subprocess.run([*apt, "update"], check=True)
        for name in missing:
            print(f"Downloading {', '.join(_DEBIAN[name])} into {debian(name)}", flush=True)
            archives = _emptied(Path(scratch, name))
            options = ["--download-only", "--reinstall", "--no-install-recommends"]
            options += [f"-oDir::Cache::archives={archives}"]
            options += [] if name in _ON_THIS_MACHINE else ["-oDir::State::status=/dev/null"]
            subprocess.run([*apt, "install", *options, *_DEBIAN[name]], check=True)
            partial = _emptied(debian(name).with_suffix(".partial"))
            for package in archives.glob("*.deb"):
                subprocess.run(["dpkg", "--extract", package, partial], check=True)
            partial.rename(debian(name))


def _folder(name, *contents):
    return CACHE / f"{name}-{hashlib.sha256(repr(contents).encode()).hexdigest()[:12]}"


def _emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder
