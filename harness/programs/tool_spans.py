"""Building spans for a command's tool calls from its model calls, if the command sends no tool spans itself."""

import secrets
import time

from ...core.messages import message_text, tool_calls
from ...tracing import genai, names
from ...tracing.cost.prices import PriceList
from ...tracing.sdk.delivery import from_sdk
from ...tracing.sdk.provider import send_finished
from ...tracing.sdk.task_context import ActiveTask
from ...tracing.span import Span
from ...tracing.traces.trace import Trace


def add_tool_spans(task: ActiveTask, request_id: str, first: int) -> None:
    """Record a span for each tool call that a model asked for, unless the command has sent tool spans itself.

    `task.collected[first:]` are the spans from this execution of the command. The new spans become children of the span
    `request_id`. Each one starts at the model reply that asked for the tool, and ends at the model request that holds
    the tool's result.
    """
    if not (spans := from_sdk((task.collected or [])[first:])):
        return
    trace, now = Trace(spans, PriceList()), time.time_ns()
    if any(span.call == "tool" for span in trace.spans):
        return
    calls = sorted((span for span in trace.spans if span.call == "model"), key=lambda call: call.span.start_ns)
    sent = [(call.span.start_ns, message) for call in calls for message in reversed(call.input_messages)]
    for call in calls:
        for index, asked in enumerate(tool_calls(call.output_message or {})):
            start = call.span.end_ns + index  # so that the calls of one reply keep their order
            results = (
                (at, message_text(message))
                for at, message in sent
                if at > call.span.start_ns and message.get("tool_call_id") == asked.id
            )
            end, result = next(results, (now, None))
            attributes = {
                names.OPERATION: "execute_tool",
                names.TOOL: asked.name,
                names.TOOL_CALL_ID: asked.id,
                names.TOOL_ARGUMENTS: asked.arguments,
                names.TOOL_RESULT: result,
            }
            ids = trace.trace_id, secrets.token_hex(8), request_id
            attributes = task.inherited | genai.without_none(attributes)
            send_finished(Span(*ids, f"execute_tool {asked.name}", start, max(start, end), attributes))
