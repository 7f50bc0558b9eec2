"""`make containers`: download, and then run pytest with these arguments on a private host."""

import signal
import sys

from filelock import FileLock

from tests.containers.support import downloads, host


def main(args):
    if reason := host.why_not():
        print(f"Skipped the tests with real containers: {reason}")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    downloads.CACHE.mkdir(exist_ok=True)
    # Docker's layers are kept in the cache, and only one engine can use them at a time.
    with FileLock(downloads.CACHE / "lock"):
        downloads.fetch_all()
        return host.run_pytest(args)


sys.exit(main(sys.argv[1:]))
