"""Checking that a replay, a fork or a shadow will not really run a tool without the user's permission.

These checks are for agents on other frameworks and for commands, whose tools checkrein cannot always intercept.
"""

from collections.abc import Iterator, Set
from typing import Any

from ...core.errors import CheckreinError
from ...core.messages import Message, tool_calls
from ...tracing import names
from ...tracing.protocols import WireRequest
from ...tracing.sdk.frameworks import is_hooked, is_read
from ..models import ModelReply
from ..tool_decorator import wrapped_names
from .recording import Recording

# Built-in tools that the application carries out, and whose calls are not function calls.
_LOCAL_TYPES = ("computer", "computer_use_preview", "local_shell", "shell", "apply_patch")
_HANDOFF_SPAN = "handoff to "  # OpenInference reports a handoff of the Agents SDK as a tool call with such a name.

ANY_COMMAND = "command"  # the name to allow for a command whose trace has no tool call


class ToolChecks:
    """Raises `CheckreinError` before a tool that checkrein cannot intercept would run, unless it is in `allowed`.

    `framework_tools` names the tools that a framework's own agent loop runs. Names are added to it while the task runs.
    """

    def __init__(self, recording: Recording, allowed: frozenset[str], framework_tools: Set[str]) -> None:
        self._allowed, self._framework_tools = allowed, framework_tools
        steps = recording.steps
        # A tool that was wrapped when it was recorded passes, since the target may define it only when it runs.
        were_wrapped = {step.tool for step in steps if step.is_wrapped or step.path}
        called = {step.tool for step in steps if step.tool and not step.tool.startswith(_HANDOFF_SPAN)}
        self._recorded = called - were_wrapped
        replies = (step.answer.message for step in steps if isinstance(step.answer, ModelReply))
        self._requested = {call.name for reply in replies for call in tool_calls(reply)}
        hooked = {step.tool for step in steps if step.span and names.TOOL_FRAMEWORK in step.span.span.attributes}
        self._seen_hooked = hooked & self._requested

    def check_recording(self) -> None:
        """Raise `CheckreinError` if the recording has a tool that would really run and that no model reply asked for.

        The tools that a reply asks for are checked later, by `check_reply`.
        """
        self._check_wrapped(self._recorded - self._requested)

    def check_reply(self, request: WireRequest, reply: Message) -> None:
        """Raise `CheckreinError` if the model's `reply` calls a tool that would really run and is not allowed.

        If `request` offers tools, a call of any other name is ignored: the model made that name up, so nothing runs.
        """
        offered = {tool.get("name") for tool in (*request.tools, *_built_in(request))} - {None}
        self._check_wrapped({call.name for call in tool_calls(reply) if call.name in offered or not offered})

    def check_request(self, request: WireRequest, is_live: bool) -> None:
        """Raise `CheckreinError` if `request` offers the model a built-in tool that may write and is not allowed.

        Built-in tools that the application carries out, such as a shell, are always checked. Tools that run at the
        provider matter only if the call really goes there (`is_live`). Among those, only MCP servers are checked, since
        the rest cannot change anything outside the provider.
        """
        local = {str(tool.get("type")) for tool in _built_in(request) if _runs_locally(tool)}
        if refused := sorted((local | set(_writing_servers(request) if is_live else ())) - self._allowed):
            raise CheckreinError(
                f"The agent offers its model tools that may write and cannot be held back: {', '.join(refused)}. "
                f"Let them run with {_flags(refused)}, or try the change in a canary."
            )

    def _check_wrapped(self, tools: set[str]) -> None:
        if self._unwrapped(tools):
            unwrapped = self._unwrapped(tools | self._recorded)
            raise CheckreinError(
                f"These tools are not wrapped in @tool, so they would really run: {', '.join(unwrapped)}. Wrap them in "
                f"checkrein.harness.tool, or let them run with {_flags(unwrapped)}."
            )

    def _unwrapped(self, tools: set[str]) -> list[str]:
        return sorted(name for name in tools - wrapped_names - self._allowed if not self._is_held_back(name))

    def _is_held_back(self, name: str) -> bool:
        """Return whether checkrein's hook in the agent's framework can stop the tool `name` from really running.

        It is not enough that the framework is hooked, because a hand-written loop may call the tool's function
        directly. So there must be evidence that this tool's calls go through the hook: either the framework's own loop
        runs the tool, or the recording shows it. A read tool that is not in the recording needs no evidence, because it
        is allowed to run anyway.
        """
        if name in self._framework_tools:
            is_reached = True
        elif name in self._requested:
            is_reached = name in self._seen_hooked
        else:
            is_reached = name in self._recorded or is_read(name)
        return is_reached and is_hooked(name)


class CommandToolChecks(ToolChecks):
    """The tool checks for replaying a `cmd:` target. checkrein cannot stop a command's tools from really running."""

    def __init__(self, recording: Recording, allowed: frozenset[str]) -> None:
        super().__init__(recording, allowed, frozenset())
        self._needed = command_tools(recording)

    def check_recording(self) -> None:
        """Raise `CheckreinError` unless `--allow` names every tool in the recording.

        A command can have side effects without any tool, so an empty `--allow` is always refused.
        """
        tools = [name for name in self._needed if name != ANY_COMMAND]
        if not self._allowed or not self._allowed.issuperset(tools):
            raise CheckreinError(
                f"The command would really run{', with its tools ' * bool(tools)}{', '.join(tools)}. checkrein answers "
                "its model calls, and can hold back nothing else that it does. "
                f"If that is safe, add {_flags(self._needed)} (in Python, allow=[...])."
            )

    def _check_wrapped(self, tools: set[str]) -> None:
        if refused := sorted(tools - self._allowed):
            raise CheckreinError(
                f"The model called {', '.join(refused)}, which the command would really run, so it did not get that "
                f"reply. If that is safe, add {_flags(refused)}."
            )


def command_tools(recording: Recording) -> list[str]:
    """Return the names that `--allow` must give before a command is run against `recording`."""
    called = {step.tool for step in recording.steps if step.tool and not step.is_internal}
    return sorted(name for name in called if not name.startswith(_HANDOFF_SPAN)) or [ANY_COMMAND]


def _built_in(request: WireRequest) -> list[dict[str, Any]]:
    return [tool for tool in request.params.get("tools") or () if isinstance(tool, dict)]


def _runs_locally(tool: dict[str, Any]) -> bool:
    is_hosted = "container" in str(tool.get("environment"))
    return tool.get("type") in _LOCAL_TYPES and not is_hosted


def _writing_servers(request: WireRequest) -> Iterator[str]:
    for tool in _built_in(request):
        only = tool.get("allowed_tools")
        if tool.get("type") == "mcp" and not (isinstance(only, dict) and only.get("read_only")):
            yield str(tool.get("server_label") or "mcp")
    for server in request.params.get("mcp_servers") or ():
        yield str(server.get("name") or "mcp")


def _flags(tools: list[str]) -> str:
    return " ".join(f"--allow {name}" for name in tools)
