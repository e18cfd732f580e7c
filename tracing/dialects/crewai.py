"""Reads the request and the answer from the spans of a CrewAI crew, which is a team of agents.

CrewAI's spans do not record those two as plain input and output. In this module, a task is CrewAI's `Task`, the piece
of work that a crew is given.
"""

import re
from typing import Any

from ...core.jsontext import parse_or_keep
from ..span import Attributes

TASKS = "crew_tasks"  # an attribute of the crew's span

_PROMPT = re.compile(r"\s*Current Task: (.*?)\n\nThis is the expected? criteria for your final answer", re.DOTALL)
# A preview may end within the answer, or within one of its escapes.
_TRUNCATED_RESULT = re.compile(r'\{"raw": ?"((?:[^"\\]|\\[^u]|\\u\w{4})*)')


def is_agent_setup(value: Any) -> bool:
    """Return whether `value`, the input of a span, describes a crew's agent and its tools rather than a request."""
    parsed = parse_or_keep(value)
    return isinstance(parsed, dict) and parsed.keys() == {"agent", "context", "tools"}


def first_task(attributes: Attributes) -> str | None:
    """Return the description of a crew's first task, or None if `attributes` are not those of a crew's span."""
    match parse_or_keep(attributes.get(TASKS)):
        case [{"description": str(description)}, *_]:
            return description
    return None


def task_in_prompt(message: str) -> str:
    """Return the task's description from `message`, if `message` is the prompt that CrewAI builds for a task.

    Return any other message unchanged.
    """
    return found[1] if (found := _PROMPT.match(message)) else message


def answer_in_result(output: Any) -> Any:
    """Return the answer's text from `output`, if `output` is a crew's result object or the start of its JSON.

    Return any other output unchanged.
    """
    parsed = parse_or_keep(output)
    if isinstance(parsed, dict):
        return parsed["raw"] if parsed.keys() >= {"raw", "tasks_output"} else output
    found = _TRUNCATED_RESULT.match(output) if isinstance(output, str) else None
    return parse_or_keep(f'"{found[1]}"') if found else output
