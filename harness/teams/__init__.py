"""Teams: agents that are made of other agents.

Start at `team.py`. A team is an `Agent` with no model, whose strategy runs its members as steps. So it needs no code of
its own for tracing, limits, resume or replay. To add a kind of team, subclass `Team` as `peers.py` does.
"""

from .handoff import Handoff
from .peers import Peers
from .workflow import Approval, Node, Workflow

__all__ = ["Approval", "Handoff", "Node", "Peers", "Workflow"]
