from .files import read_prompt_file
from .lookup import get_prompt, resolve, under_test
from .prompt import Prompt
from .registry import PromptRegistry

__all__ = ["Prompt", "PromptRegistry", "get_prompt", "read_prompt_file", "resolve", "under_test"]
