"""`make bench`. Run it on a machine that does nothing else."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.figures import Figure, report

SUITES = (
    *("speed", "deployed", "steps", "reading", "width", "depth", "history"),
    *("placement", "topology", "devices", "page", "replicas"),
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"Of: {', '.join(SUITES)}.")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--trace", type=Path, help="The Philly trace, to play that too.")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {', '.join(sorted(unknown))}")
    names = options.suites or (() if options.trace else SUITES)
    sources = [import_module(f"benchmarks.{name}").figures(options.runs) for name in names]
    if options.trace:
        sources.append(import_module("benchmarks.trace").figures(options.trace))
    figures: list[Figure] = []
    for source in sources:
        for figure in source:
            print(f"{figure.name}: {figure.value:.4g}", file=sys.stderr, flush=True)
            figures.append(figure)
    return int(not report(figures))


if __name__ == "__main__":
    raise SystemExit(main())
