"""Programs from conda-forge, downloaded once into the user's cache folder."""

import asyncio
import hashlib
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
from filelock import FileLock

from gangline_schemas.errors import GanglineError

KUBERNETES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd 3.*")


class ProgramUnavailable(GanglineError):
    """A program cannot be downloaded, or is not built for this machine."""


def cache_dir() -> Path:
    return platformdirs.user_cache_path("gangline", ensure_exists=True)


def kubernetes_bin() -> Path:
    """The folder with etcd, kubectl and the kube-* servers."""
    return conda_bin(*KUBERNETES)


def conda_bin(*specs: str) -> Path:
    """The `bin` folder of a cached prefix that holds these conda-forge packages."""
    wanted = ", ".join(specs)
    if sys.platform not in ("linux", "darwin"):
        raise ProgramUnavailable(f"Cannot run {wanted} on {sys.platform}. Use Linux or WSL.")
    digest = hashlib.sha256("\n".join(sorted(specs)).encode()).hexdigest()[:12]
    prefix = cache_dir() / "programs" / digest
    prefix.parent.mkdir(exist_ok=True)
    complete = prefix / ".complete"
    with FileLock(prefix.with_suffix(".lock")):
        if not complete.exists():
            print(f"Downloading {wanted} into {prefix}", file=sys.stderr, flush=True)
            shutil.rmtree(prefix, ignore_errors=True)
            # A thread of its own, since the caller may be inside an event loop.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(specs, prefix)).result()
            complete.write_text(wanted)
    return prefix / "bin"


async def _install(specs: tuple[str, ...], prefix: Path) -> None:
    import rattler  # Large, and only needed on the first run.
    from rattler.exceptions import SolverError

    wanted = ", ".join(specs)
    downloads = cache_dir() / "conda"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "repodata", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages")
    except SolverError as error:
        raise ProgramUnavailable(
            f"conda-forge has no build of {wanted} for this machine. Use Linux on x86-64."
        ) from error
    except Exception as error:  # rattler's errors share no narrower base class.
        cause = str(error).partition("\n")[0]
        raise ProgramUnavailable(
            f"Cannot download {wanted} from conda-forge: {cause}\n"
            "Check the network and the free disk space, then try again."
        ) from error
