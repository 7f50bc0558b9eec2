"""Runs an async test on virtual time."""

import functools

from gangline_sim.loop import run


def simulated(test):
    @functools.wraps(test)
    def wrapper(*arguments, **fixtures):
        run(test(*arguments, **fixtures))

    return wrapper
