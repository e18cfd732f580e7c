"""Agents that are made of other agents."""

from .handoff import Handoff
from .nodes import Approval, Node
from .peers import Peers
from .workflow import Workflow

__all__ = ["Approval", "Handoff", "Node", "Peers", "Workflow"]
