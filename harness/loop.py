"""The agent loop. Tracing, retries and limits are not here: they are middleware, which the scope applies."""

from __future__ import annotations

from typing import Any

from ..core.errors import format_validation_error
from ..core.jsontext import to_json, to_text
from ..core.messages import Inserted, message_text, tool_calls
from .output import BadOutputError, parse_output, schema_of
from .scope import Scope, Strategy

MAX_REPAIRS = 2


async def react(scope: Scope) -> str:
    """Ask the model, run the tools that it calls, and repeat until it replies without calling any.

    This is the default strategy.

    Args:
        scope: The scope whose conversation to continue.

    Returns:
        The text of the model's last reply.
    """
    while True:
        message = await scope.ask_model()
        calls = tool_calls(message)
        if not calls:
            return message_text(message)
        await scope.run_tools(calls)


async def run_strategy(scope: Scope, strategy: Strategy) -> Any:
    """Run a strategy and return its answer, parsed as `scope.output` if that is set.

    An invalid answer goes back to the model with its errors, up to `MAX_REPAIRS` times.
    """
    output = scope.output
    if output is None:
        return await strategy(scope)
    from pydantic import ValidationError

    problem = None
    for _ in range(1 + MAX_REPAIRS):
        if problem:
            repair = f"That answer is not valid: {problem}. Reply with only JSON that fits {to_json(schema_of(output))}"
            scope.messages.append(Inserted(role="user", content=repair))
        text = to_text(await (react if problem else strategy)(scope))
        try:
            return parse_output(output, text)
        except ValidationError as error:
            problem = format_validation_error(error)
    raise BadOutputError(f"The answer is no valid {output.__name__} after {MAX_REPAIRS} repairs: {problem}.")
