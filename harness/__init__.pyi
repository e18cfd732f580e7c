from .agent import Agent
from .confining.sandbox import sandbox
from .durable import control
from .guards.guard import Guard
from .ledger import Budget
from .models import ModelError
from .models.anthropic_messages import AnthropicModel
from .models.openai_chat import OpenAIModel
from .models.scripted import ScriptedModel
from .prompts import Prompt, get_prompt
from .replaying.running import replay
from .result import Result
from .teams import Approval, Handoff, Node, Peers, Workflow
from .toolbox.mcp_server import MCPServer
from .toolbox.tools import Context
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
