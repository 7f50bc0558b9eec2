"""What fits on today's nodes, and where. No answer depends on the order of past updates."""

from gangline_admission.core.nodes.nodes import Nodes
from gangline_admission.core.nodes.terms import CardReport, Misfit, Need, NodeReport, Role, Slots

__all__ = ["CardReport", "Misfit", "Need", "NodeReport", "Nodes", "Role", "Slots"]
