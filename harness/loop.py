"""The agent loop. It knows nothing of tracing, retries or limits, which are layers on the seam."""

from ..core.messages import message_text, tool_calls
from .scope import Scope


async def react(scope: Scope) -> str:
    while True:
        message = await scope.ask_model()
        calls = tool_calls(message)
        if not calls:
            return message_text(message)
        await scope.run_tools(calls)
