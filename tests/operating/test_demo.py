import subprocess
import sys

_WITHOUT_A_CONTROL_PLANE = """
from gangline_cli.commands.demo import demo
from gangline_stack import programs

def unavailable():
    raise programs.ProgramUnavailable("conda-forge has no build for this machine.")

programs.kubernetes_bin = unavailable
demo()
"""


def test_without_a_control_plane_the_demo_says_so_and_plays_in_the_simulator():
    told = subprocess.check_output([sys.executable, "-c", _WITHOUT_A_CONTROL_PLANE], text=True)
    assert "has no build" in told
    assert "plays in the simulator" in told
    assert told.count("stopped: its pods were not all ready within 10s") == 2
    assert "The story happened" in told
