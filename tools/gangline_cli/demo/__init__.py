"""`make demo`: a short story, told as it happens, on a real cluster or else in the simulator."""

from pathlib import Path

# A link to examples/scenarios/demo.yaml, which becomes a copy in the wheel.
SCENARIO = Path(__file__).with_name("demo.yaml")
