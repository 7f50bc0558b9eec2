"""`python -m tests.support.image` pins the image's packages to those that are installed here."""

from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PINS = Path(__file__).parents[2] / "deploy/requirements.txt"
# Only `gangline stack` and the demo use these.
LOCAL_STACK = {"filelock", "psutil", "py-rattler", "trustme"}


def needs(name, extras=()):
    for requirement in map(Requirement, requires(name) or ()):
        marker, wanted = requirement.marker, canonicalize_name(requirement.name) not in LOCAL_STACK
        if wanted and (not marker or any(marker.evaluate({"extra": e}) for e in ("", *extras))):
            yield requirement


def _closure(name, extras=()):
    for each in needs(name, extras):
        yield canonicalize_name(each.name)
        yield from _closure(each.name, each.extras)


if __name__ == "__main__":
    pins = "".join(f"{name}=={version(name)}\n" for name in sorted(set(_closure("gangline"))))
    PINS.write_text(f"# Written by `python -m tests.support.image`.\n{pins}")
