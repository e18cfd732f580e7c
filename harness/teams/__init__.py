"""Agents that are made of other agents."""

from .handoff import Handoff
from .peers import Peers
from .workflow import Approval, Node, Workflow

__all__ = ["Approval", "Handoff", "Node", "Peers", "Workflow"]
