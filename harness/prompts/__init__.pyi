from .choosing import get_prompt, resolve, under_test
from .files import read_prompt_file
from .prompt import Prompt
from .registry import PromptRegistry

__all__ = ["Prompt", "PromptRegistry", "get_prompt", "read_prompt_file", "resolve", "under_test"]
