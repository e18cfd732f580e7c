from ..versions import Prompt, get_prompt
from .agent import Agent
from .durable import control
from .guards.guard import Guard
from .ledger import Budget
from .models import ModelError
from .models.anthropic_messages import AnthropicModel
from .models.openai_chat import OpenAIModel
from .models.scripted import ScriptedModel
from .replaying.running import replay
from .result import Result
from .sandboxes import sandbox
from .teams import Approval, Handoff, Node, Peers, Workflow
from .tools.base import Context
from .tools.mcp_server import MCPServer
from .wrapping import tool

__all__ = [
    "Agent",
    "AnthropicModel",
    "Approval",
    "Budget",
    "Context",
    "Guard",
    "Handoff",
    "MCPServer",
    "ModelError",
    "Node",
    "OpenAIModel",
    "Peers",
    "Prompt",
    "Result",
    "ScriptedModel",
    "Workflow",
    "control",
    "get_prompt",
    "replay",
    "sandbox",
    "tool",
]
