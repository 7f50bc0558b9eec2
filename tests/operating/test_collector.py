"""A service's garbage collector, in a process of its own since its settings are global."""

import subprocess
import sys

PRELUDE = """
import gc, sys
from collections import deque
from gangline_runtime.collector import shorten_pauses
shorten_pauses()
held = deque([n] for n in range(200_000))
gc.collect()
blocks, full = sys.getallocatedblocks(), gc.get_stats()[2]["collections"]
def cycle():
    made = []
    made.append(made)
    return made
"""


def output_of(program):
    ran = subprocess.run([sys.executable, "-c", PRELUDE + program], capture_output=True, check=True)
    return float(ran.stdout)


def test_a_backlog_that_turns_over_causes_no_full_collection():
    program = """
for n in range(2_000_000):
    held.append([n]), held.popleft(), cycle()
print(gc.get_stats()[2]["collections"] - full)
"""
    assert output_of(program) == 0


def test_cycles_that_die_old_do_not_pile_up():
    program = """
most = 0
for n in range(2_000_000):
    held.append(cycle()), held.popleft()
    most = max(most, sys.getallocatedblocks()) if n % 10_000 == 0 else most
print(most / blocks)
"""
    assert output_of(program) < 2
