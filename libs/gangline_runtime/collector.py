"""Keeps the garbage collector's pauses short in a process that holds a large backlog."""

import gc
import sys

# Small enough that a pass over both young generations takes a few milliseconds.
_YOUNG = (5000, 4)
_NEVER = 2**30
_GROWTH = 1.5


class _FullCollections:
    """A full collection visits every object, so it waits until memory has grown by half.

    Python's own rule counts the objects that have grown old, and gangs that come and go meet it
    again and again, though reference counts free them all.
    """

    def __init__(self) -> None:
        self._blocks = sys.getallocatedblocks()

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start" or info["generation"] == 0:
            return
        blocks = sys.getallocatedblocks()
        if info["generation"] == 2:
            self._blocks = blocks
        gc.set_threshold(*_YOUNG, 0 if blocks >= self._blocks * _GROWTH else _NEVER)


def shorten_pauses() -> None:
    """Call it once, after the imports."""
    gc.freeze()  # What has been imported need never be looked through again.
    gc.set_threshold(*_YOUNG, _NEVER)
    gc.callbacks.append(_FullCollections())
