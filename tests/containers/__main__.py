"""`make containers`: download, and then run pytest with these arguments on a private host."""

import signal
import sys

from filelock import FileLock

from tests.containers.support import downloads, host


def main(args):
    if reason := host.why_not():
        return skip(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    downloads.CACHE.mkdir(exist_ok=True)
    # Docker's layers are kept in the cache, and only one engine can use them at a time.
    with FileLock(downloads.CACHE / "lock"):
        downloads.fetch_debian("network")
        if reason := host.refused_by_kernel():
            return skip(reason)
        downloads.fetch_all()
        return host.run_pytest(args)


def skip(reason):
    print(f"Skipped the tests with real containers: {reason}")
    return 0


sys.exit(main(sys.argv[1:]))
