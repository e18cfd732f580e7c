"""Sends the calls of a framework's own tools through the same middleware as those of `@tool`.

`tracing.sdk.frameworks` hooks the frameworks. In a replay, a fork or a shadow, it gives each call to `FrameworkTools`.
"""

from collections.abc import Callable, Iterable
from typing import Any, cast

from opentelemetry import trace

from ...core.errors import describe_exception
from ...core.messages import ToolCall
from ...tracing import names
from ...tracing.sdk.frameworks import FrameworkCall, end_tool_span, is_read, rebuild_error
from ...tracing.sdk.open_spans import innermost_span
from ..middleware.spans import trace as trace_step
from ..pipeline import EXTERNAL_TOOL_MIDDLEWARE, compose
from ..requests import Answer, ToolRequest, ToolResult
from ..run_mode import current_mode
from ..step import Middleware, Step, StepNotes, running_step
from ..tool_decorator import wrapped_names
from ..tools.base import Tool, ToolOptions
from .playback import Playback


class _FrameworkTool(Tool):
    """Represents another framework's tool to the middleware, which needs only the tool's name and `effect`."""

    def __init__(self, call: FrameworkCall, may_run: bool) -> None:
        self.function, self.name = call.run, call.name
        self.options, self.context_names = ToolOptions(effect="read" if may_run else "write"), []

    def replaced_by(self, stand_in: Callable[..., Any]) -> Tool:
        return self  # Only `@tool` knows how to call a stand-in.


class FrameworkTools:
    """The `ToolHandler` that intercepts other frameworks' tool calls in a replay, a fork or a shadow."""

    def is_active(self) -> bool:
        """Return whether to intercept a framework's tool calls now.

        They are intercepted in a replay, a fork or a shadow. Calls made inside an `Agent`'s tool are an exception,
        because that tool's own `effect` already covers them.
        """
        outer = running_step.get()
        return current_mode().playback is not None and not (outer and outer.owner)

    def note_offered(self, names: Iterable[str]) -> None:
        """Tell the current playback that the tools in `names` are run by the framework's own agent loop.

        The playback then knows that calls of these tools will be intercepted.
        """
        if isinstance(playback := current_mode().playback, Playback):
            playback.framework_tools.update(names)

    async def handle(self, call: FrameworkCall, is_async: bool) -> Any:
        """Run the call as a step. Return the tool's value, or the recorded one if the tool did not run."""
        values: list[Any] = []
        signals: list[Exception] = []

        async def run_tool() -> Any:
            return await call.run() if is_async else call.run()

        async def run(_: Step) -> Answer:
            try:
                values.append(await run_tool())
            except Exception as error:
                if not call.is_signal(error):
                    raise
                signals.append(error)
            if failure := call.handled_error:
                return ToolResult(f"Error: {describe_exception(failure)}", type(failure).__name__)
            text, is_json = call.record([*values, *signals][0])
            return ToolResult(text, is_json=is_json)

        mode = current_mode()
        playback = mode.playback if isinstance(mode.playback, Playback) else None
        if playback and _calls_decorated_tool(call, playback):
            return await run_tool()
        is_allowed = playback is not None and call.name in playback.allowed
        # In a replay, an allowed tool runs again, as any tool without `@tool` does. It may keep state in memory.
        middleware: list[Middleware] = (
            [trace_step] if is_allowed and mode.kind == "replay" else EXTERNAL_TOOL_MIDDLEWARE
        )
        may_run = call.is_agent or is_read(call.name) or (is_allowed and mode.kind == "shadow")
        tool = _FrameworkTool(call, may_run)
        request = ToolRequest(ToolCall(call.id or "", call.name, call.arguments), tool)
        step = Step(request, notes=StepNotes(stays_open=True))
        try:
            with trace.use_span(innermost_span(None), record_exception=False, set_status_on_exception=False):
                result = cast(ToolResult, await compose(middleware, run)(step))
        finally:
            for span in step.notes.spans:
                end_tool_span(span, call)
        if signals:
            raise signals[0]
        if values:
            return values[0]
        if result.error_type and result.ran:
            raise rebuild_error(result.error_type, result.content)
        return call.restore(result.content, result.is_json)


def _calls_decorated_tool(call: FrameworkCall, playback: Playback) -> bool:
    """Return whether the framework's tool just wraps a `@tool` function of the same name, according to the
    recording.
    """
    spans = [step.span for step in playback.recording.steps if step.tool == call.name and step.is_wrapped and step.span]
    is_decorated = bool(spans) and not any(names.TOOL_FRAMEWORK in each.span.attributes for each in spans)
    return is_decorated and call.name in wrapped_names
