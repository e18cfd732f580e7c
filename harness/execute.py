"""The end of the pipeline, where a model is called or a tool's function runs."""

import dataclasses
from typing import Any

from ..core.concurrency import call_nonblocking
from ..core.display import shorten
from ..core.errors import CheckreinError, describe_exception
from ..core.jsontext import replace_surrogates, to_json, to_text
from .models import ModelRequest
from .requests import Answer, ToolRequest, ToolResult, path_text
from .step import Proceed, Step, running_step
from .tools.base import BadArgumentsError, NoAnswerError, SubAgent, is_outcome_unknown
from .tools.validation import output_error

MAX_ERROR_LENGTH = 500
# A resume searches recorded results for this text, so it must not change.
OUTCOME_UNKNOWN = "this call got no answer, and may or may not have taken effect."


async def execute(step: Step) -> Answer:
    """Carry out the step's request."""
    request = step.request
    if isinstance(request, ModelRequest):
        return await request.model.complete(request)
    token = running_step.set(step)
    try:
        result = await _run_tool(step, request)
    finally:
        running_step.reset(token)
    return dataclasses.replace(result, content=request.preface + result.content) if request.preface else result


async def delegate(step: Step, proceed: Proceed) -> Answer:
    """Middleware that runs a call of a sub-agent itself, so that the call skips the rest of the pipeline.

    The sub-agent has its own span, and its own steps pass through the whole pipeline.
    """
    return await (execute(step) if isinstance(step.tool, SubAgent) else proceed(step))


def tool_result(value: Any) -> ToolResult:
    """Convert a function's return value to a tool result."""
    return ToolResult(replace_surrogates(to_text(value)), is_json=not isinstance(value, str))


def tool_error(cause: str, error_type: str, ran: bool = True) -> ToolResult:
    """Build the result that tells the model that its tool call failed."""
    return ToolResult(shorten(f"Error: {cause}", MAX_ERROR_LENGTH), error_type, ran)


async def _run_tool(step: Step, request: ToolRequest) -> ToolResult:
    """Validate the arguments, call the tool, and return its result.

    Most errors that the tool raises are returned as error results, so that the model can try something else. A
    `CheckreinError` is raised, and so is a `NoAnswerError` from a write tool.
    """
    tool, scope = request.tool, step.scope
    if tool is None:
        offered = ", ".join(scope.tools) or "none"
        return tool_error(f"there is no tool {request.call.name}. The tools are: {offered}.", "unknown_tool", ran=False)
    try:
        arguments = {} if step.is_internal else tool.bind(request.call.arguments)
    except BadArgumentsError as error:
        return tool_error(f"bad arguments: {error}", "bad_arguments", ran=False)
    for name in tool.context_names:
        key = f"{scope.context.trace_id}-{path_text(step.path)}"
        arguments[name] = dataclasses.replace(scope.context, deps=scope.deps(), idempotency_key=key)
    try:
        value = await call_nonblocking(tool.function, **arguments)
        if step.is_internal:
            return ToolResult(to_json(value), is_json=True)
        return tool_error(fault, "bad_output") if (fault := output_error(tool.function, value)) else tool_result(value)
    except CheckreinError:
        raise  # a configuration error, which the model cannot fix
    except NoAnswerError as error:
        if step.writes:
            raise
        return tool_error(str(error), "timeout")
    except Exception as error:
        if step.writes and is_outcome_unknown(error):
            return tool_error(f"{OUTCOME_UNKNOWN} {describe_exception(error)}", type(error).__name__)
        return tool_error(describe_exception(error), type(error).__name__)
