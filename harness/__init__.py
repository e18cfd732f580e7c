"""An agent loop whose every step is traced, and the prompt registry."""

from .agent import Agent
from .models import ModelError
from .models.openai_chat import OpenAIModel
from .models.scripted import ScriptedModel
from .prompts import Prompt, get_prompt
from .result import Result
from .tools import Context, tool

__all__ = ["Agent", "Context", "ModelError", "OpenAIModel", "Prompt", "Result", "ScriptedModel", "get_prompt", "tool"]
