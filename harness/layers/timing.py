"""Time limits."""

import asyncio
import time

from ..executor import tool_error
from ..models import ModelError
from ..steps import Answer, LimitError, Proceed, Step, ToolRequest
from ..tools.base import NoAnswerError


async def task_timeout(step: Step, proceed: Proceed) -> Answer:
    """A write that has begun is left to finish, so that its outcome is known."""
    if step.scope.deadline is None:
        return await proceed(step)
    if (left := step.scope.deadline - time.monotonic()) > 0:
        try:
            async with asyncio.timeout(None if step.writes else left) as limit:
                return await proceed(step)
        except TimeoutError:
            if not limit.expired():
                raise
    raise LimitError("It reached its time limit.")


async def step_timeout(step: Step, proceed: Proceed) -> Answer:
    """A sync tool cannot be cancelled: its thread goes on, and its result is dropped."""
    if (seconds := step.scope.agent.max_step_seconds) is None:
        return await proceed(step)
    try:
        async with asyncio.timeout(seconds) as limit:
            return await proceed(step)
    except TimeoutError:
        if not limit.expired():
            raise
    cause = f"no answer within {seconds:g} s"
    if step.writes:
        raise NoAnswerError(cause)
    if isinstance(step.request, ToolRequest):
        return tool_error(cause, "timeout")
    raise ModelError(f"The model gave {cause}.")
