from .base import (
    DEFAULT_TIMEOUT_SECONDS,
    ProgramTarget,
    has_ignored_prompt,
    has_unknown_steps,
    program_requests,
    prompt_fields,
)
from .command import BASE_URL_HINT, CommandTarget
from .errors import ProgramError
from .http_target import HttpTarget
from .loading import load_program

__all__ = [
    "BASE_URL_HINT",
    "DEFAULT_TIMEOUT_SECONDS",
    "CommandTarget",
    "HttpTarget",
    "ProgramError",
    "ProgramTarget",
    "has_ignored_prompt",
    "has_unknown_steps",
    "load_program",
    "program_requests",
    "prompt_fields",
]
