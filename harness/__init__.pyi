from .agent import Agent
from .budget import Budget
from .durable import control
from .guards.guard import Guard
from .models import ModelError
from .models.anthropic_messages import AnthropicModel
from .models.bedrock import BedrockModel
from .models.gemini import GeminiModel, VertexModel
from .models.openai_chat import OpenAIModel
from .models.scripted import ScriptedModel
from .replays.runner import replay
from .sandboxes import sandbox
from .task import Result
from .teams import Approval, Handoff, Node, Peers, Workflow
from .tool_decorator import tool
from .tools.base import Context
from .tools.mcp_server import MCPServer
from .version_exports import Prompt, get_prompt

__all__ = [
    "Agent",
    "AnthropicModel",
    "Approval",
    "BedrockModel",
    "Budget",
    "Context",
    "GeminiModel",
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
    "VertexModel",
    "Workflow",
    "control",
    "get_prompt",
    "replay",
    "sandbox",
    "tool",
]
