"""A prompt's rules are expressions in Jinja's sandbox, so a version from a registry never names code to run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...core.errors import CheckreinError, describe
from ...core.messages import last_words
from ..models import ModelRequest
from ..models.estimating import count_roughly, count_usage

if TYPE_CHECKING:
    from ..scope import Scope

ROUTE_NAMES = ("input", "input_tokens", "turn", "user", "metadata", "variables")
CHECK_NAMES = (*ROUTE_NAMES, "reply", "calls")


def facts_of(scope: Scope, request: ModelRequest) -> dict[str, Any]:
    """All of them follow from the task's arguments and recorded steps, so a resume and a replay decide the same."""
    user = scope.context.user
    return {
        "input": last_words(scope.messages, "user") or "",
        "input_tokens": rough_input_tokens(request),
        "turn": 1 + sum(message["role"] == "assistant" for message in scope.messages),
        "user": None if user is None else str(user),
        "metadata": scope.context.metadata,
        "variables": scope.variables,
    }


def rough_input_tokens(request: ModelRequest) -> int:
    return count_usage(request, {}, count_roughly).input_tokens or 0


def holds(rule: str, facts: dict[str, Any], prompt: str) -> bool:
    expression = compile_rule(rule, tuple(facts))
    try:
        return bool(expression(**facts))
    except Exception as error:
        raise CheckreinError(
            f"The prompt {prompt} has a rule that cannot be worked out, {rule!r}: {describe(error)}. "
            "Give a value that may be missing a default, as in metadata.get('seats', 0)."
        ) from error


@functools.lru_cache(maxsize=256)
def compile_rule(rule: str, known: tuple[str, ...]) -> Callable[..., Any]:
    from jinja2 import TemplateSyntaxError, meta
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment()
    try:
        expression = environment.compile_expression(rule)
        unknown = meta.find_undeclared_variables(environment.parse(f"{{{{ {rule} }}}}")) - set(known)
    except TemplateSyntaxError as error:
        raise CheckreinError(f"{rule!r} is not a Jinja expression: {(error.message or '').rstrip('.')}.") from error
    if unknown:
        raise CheckreinError(f"{rule!r} names {', '.join(sorted(unknown))}. It may name {', '.join(known)}.")
    return expression
