"""An agent loop whose every step is traced, and the prompt registry."""

from .agent import Agent
from .durable import control
from .ledger import Budget
from .models import ModelError
from .models.anthropic_messages import AnthropicModel
from .models.openai_chat import OpenAIModel
from .models.scripted import ScriptedModel
from .prompts import Prompt, get_prompt
from .replaying.running import replay
from .result import Result
from .tools import Context
from .wrapping import tool

__all__ = [
    "Agent",
    "AnthropicModel",
    "Budget",
    "Context",
    "ModelError",
    "OpenAIModel",
    "Prompt",
    "Result",
    "ScriptedModel",
    "control",
    "get_prompt",
    "replay",
    "tool",
]
