"""A prompt's rules are expressions in Jinja's sandbox, so a version from a registry never names code to run."""

import functools
from collections.abc import Callable
from typing import Any

from ...core.errors import CheckreinError, describe

ROUTE_NAMES = ("input", "input_tokens", "turn", "user", "metadata", "variables")
CHECK_NAMES = (*ROUTE_NAMES, "reply", "calls")


def evaluate_rule(rule: str, facts: dict[str, Any], prompt: str) -> bool:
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
