from .agent_settings import ContextSettings, evaluate_rule, parse_strategy, read_context_settings
from .arms import Assignment, Rollout, assign, takes_part
from .controller_launch import control_lock, ensure_controller
from .files import format_prompt_file, read_prompt_file
from .front_matter import FrontMatter
from .lookup import (
    PromptRef,
    enter_shadow,
    get_prompt,
    pinned,
    registered_versions,
    resolve,
    select_version,
    under_test,
)
from .overrides import ModelOverrides
from .prompt import Example, Prompt
from .registry import PromptRegistry, RegisteredVersion, diff_prompts
from .rubrics import Rubric, load_rubric
from .traffic import Traffic, VersionRoute, current_route

__all__ = [
    "Assignment",
    "ContextSettings",
    "Example",
    "FrontMatter",
    "ModelOverrides",
    "Prompt",
    "PromptRef",
    "PromptRegistry",
    "RegisteredVersion",
    "Rollout",
    "Rubric",
    "Traffic",
    "VersionRoute",
    "assign",
    "control_lock",
    "current_route",
    "diff_prompts",
    "ensure_controller",
    "enter_shadow",
    "evaluate_rule",
    "format_prompt_file",
    "get_prompt",
    "load_rubric",
    "parse_strategy",
    "pinned",
    "read_context_settings",
    "read_prompt_file",
    "registered_versions",
    "resolve",
    "select_version",
    "takes_part",
    "under_test",
]
