"""The end of the seam, where a request is really carried out."""

import dataclasses
from contextvars import ContextVar

from ..core.display import shorten
from ..core.errors import describe
from ..core.jsontext import to_text
from ..core.threads import call
from .models import ModelRequest
from .steps import Answer, Step, ToolRequest, ToolResult, path_text
from .tools import BadArgumentsError

MAX_ERROR_LENGTH = 500

running_step: ContextVar[Step | None] = ContextVar("running_step", default=None)


async def execute(step: Step) -> Answer:
    if isinstance(step.request, ModelRequest):
        return await step.request.model.complete(step.request)
    token = running_step.set(step)
    try:
        return await _run_tool(step, step.request)
    finally:
        running_step.reset(token)


async def _run_tool(step: Step, request: ToolRequest) -> ToolResult:
    """A tool's error is a result like any other, so that the model can try something else."""
    if request.tool is None:
        offered = ", ".join(step.scope.tools) or "none"
        return _error(f"there is no tool {request.call.name}. The tools are: {offered}.", "unknown_tool", ran=False)
    key = f"{step.scope.context.trace_id}-{path_text(step.path)}"
    try:
        arguments = request.tool.bind(
            request.call.arguments, dataclasses.replace(step.scope.context, idempotency_key=key)
        )
    except BadArgumentsError as error:
        return _error(f"bad arguments: {error}", "bad_arguments", ran=False)
    try:
        return ToolResult(to_text(await call(request.tool.function, **arguments)))
    except Exception as error:
        return _error(describe(error), type(error).__name__)


def _error(cause: str, error_type: str, ran: bool = True) -> ToolResult:
    return ToolResult(shorten(f"Error: {cause}", MAX_ERROR_LENGTH), error_type, ran)
