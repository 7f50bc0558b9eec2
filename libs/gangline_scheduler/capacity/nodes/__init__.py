"""What fits on today's nodes, and where. No answer depends on the order of past updates."""

from gangline_scheduler.capacity.nodes.needs import Misfit, Need, NodeReport, Role, Scope, Slots
from gangline_scheduler.capacity.nodes.nodes import Nodes

__all__ = ["Misfit", "Need", "NodeReport", "Nodes", "Role", "Scope", "Slots"]
