"""A private host: namespaces and cgroups in which pytest, Docker and the nodes run.

It has no route out, and sees the machine's files and kernel settings read-only, but for /tmp and
our cache. Its processes all end with its first one, and its mounts and network go with them.
"""

import os
import platform
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from gangline_stack.programs import cache_dir
from tests.containers.support.downloads import CACHE, debian
from tests.support.waiting import eventually

ADDRESS = "10.77.0.1"
BRIDGE = "nodes"
SUPPORT = Path(__file__).parent
_INSIDE = "GANGLINE_TEST_PRIVATE_HOST"
_CGROUPS = Path("/sys/fs/cgroup")
_NAMESPACES = ("--net", "--mount", "--pid", "--cgroup", "--uts", "--ipc")
_UNSHARE = ("unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc")


def is_inside():
    return _INSIDE in os.environ


def why_not():
    """Why this machine cannot run the suite, if it cannot."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "they need root on Linux, to make namespaces."
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        return "they run Debian 12's Docker and containerd, and this is another system."
    if not (_CGROUPS / "memory").is_dir():
        return "they need cgroup v1. Boot with systemd.unified_cgroup_hierarchy=0."
    if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        return "root may not make namespaces here. A container must be privileged."
    if not os.access(_CGROUPS / "memory", os.W_OK):
        return "root may not make cgroups here. A container must be privileged."
    return None


def refused_by_kernel():
    """What else the kernel will not do. Asking takes the programs of `debian("network")`."""
    with TemporaryDirectory(dir=CACHE) as folder:
        command = [*_UNSHARE, "sh", SUPPORT / "rights.sh", folder]
        tried = subprocess.run(command, env=_environment(), capture_output=True, text=True)
    if tried.returncode:
        return f"root cannot {tried.stdout.splitlines()[-1]} here. {tried.stderr.strip()}"
    return None


def run_pytest(args):
    """Return its exit code. The programs' logs are kept only if it fails."""
    scratch = Path(mkdtemp(prefix="gangline-containers-", dir="/tmp"))
    command = [*_UNSHARE, debian("engine") / "usr/bin/tini-static", "--"]
    command += ["sh", SUPPORT / "host.sh", sys.executable, "-m", "pytest", "-m", "containers"]
    command += [f"--basetemp={scratch}/tests", "-o", f"cache_dir={scratch}/pytest", *args]
    with _cgroups(scratch.name):
        code = subprocess.run(command, env=_environment()).returncode
    if code:
        print(f"The logs of Docker, the nodes and the control plane are in {scratch}/tests.")
    else:
        shutil.rmtree(scratch)
    return code


def sh(*command, stdin="", **options):
    """What the command printed. A failure shows all of its output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{' '.join(words)}:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout


def _environment():
    """Nothing is inherited that could name a proxy, or someone's own engine or cluster."""
    roots = debian("engine"), debian("network")
    programs = [f"{root}/{folder}" for root in roots for folder in ("usr/bin", "usr/sbin", "bin")]
    triplet = f"{platform.machine()}-linux-gnu"
    libraries = [f"{root}/{folder}/{triplet}" for root in roots for folder in ("usr/lib", "lib")]
    inherited = {name: os.environ[name] for name in ("CI", "LANG", "TERM") if name in os.environ}
    return inherited | {
        _INSIDE: "1",
        "ADDRESS": ADDRESS,
        "BRIDGE": BRIDGE,
        "HOME": "/run/home",
        "XDG_CACHE_HOME": str(cache_dir().parent),
        "PATH": ":".join(["/run/bin", *programs, "/usr/sbin:/usr/bin:/sbin:/bin"]),
        "LD_LIBRARY_PATH": ":".join(libraries),
        "XTABLES_LIBDIR": f"{debian('network')}/usr/lib/{triplet}/xtables",
    }


@contextmanager
def _cgroups(name):
    """Move below our own cgroups, whose limits so still hold, and remove all that is made there."""
    with ExitStack() as undo:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(f"{_CGROUPS}/{controllers.removeprefix('name=') or 'unified'}{path}")
            if not own.is_dir():
                continue
            (own / name).mkdir()
            undo.callback(eventually, lambda folder=own / name: _removed(folder))
            if controllers == "cpuset":
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (own / name / setting).write_text((own / setting).read_text())
            (own / name / "cgroup.procs").write_text("0")
            undo.callback((own / "cgroup.procs").write_text, "0")
        yield


def _removed(cgroup):
    try:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            Path(folder).rmdir()
    except OSError as error:
        raise AssertionError(f"processes are still ending in {cgroup}") from error
    return True
