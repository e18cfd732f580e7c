"""Apply an agent's guards to its input, its tool results and its output."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ...core.errors import describe_exception
from ...core.jsontext import parse_or_keep, to_json, to_text
from ...core.messages import UNTRUSTED_PREFIX, ToolCall, assistant_message, message_text, tool_message
from ...tracing import names
from ...tracing.sdk.tasks import TracedTask, score
from ..context.paging import PAGER
from ..context.texts import with_text
from ..models import ModelError
from ..output import BadOutputError
from ..requests import Answer, ChoreError, Halt, LimitError, ToolResult, raise_most_severe
from ..scope import Scope
from ..task import Flag, Place

Objection = dict[str, str]  # a `reason`, and optionally a replacement `text`; empty if the text passed

_SUBJECTS = {"input": "the input", "output": "the output", "tool_results": "this result"}


class GuardBlockedError(LimitError):
    """A guard blocked a text."""


async def screen_input(scope: Scope) -> None:
    """Run the agent's guards on the task's input.

    If a guard blocks the input, it is removed from the conversation, so that no later task gets it as history.
    """
    if not any("input" in guard.on for guard in scope.agent.guards):
        return
    place = max(place for place, message in enumerate(scope.messages) if message["role"] == "user")
    message = scope.messages.pop(place)
    parts = message["content"] if isinstance(message["content"], list) else [{"text": message_text(message)}]
    text = await _screen(scope, "input", given := "\n".join(part["text"] for part in parts if "text" in part))
    scope.messages.insert(place, message if text == given else with_text(message, text))


async def append_tool_results(scope: Scope, calls: list[ToolCall], answers: list[Answer | BaseException]) -> None:
    """Run the guards on each tool call's result, and add the results to the conversation.

    An item of `answers` is an exception if its call did not finish. After adding a message for every call, raise the
    most severe such exception.
    """
    failures = [answer for answer in answers if isinstance(answer, BaseException)]
    for call, answer in zip(calls, answers, strict=True):
        content = "Error: the task ended before this result was checked."
        if not isinstance(answer, ToolResult):
            content = f"Error: this call did not finish. {answer}"
        elif not answer.ran:  # the harness wrote this text, not the tool
            content = answer.content
        elif not (failures and enforces(scope, "tool_results")):
            try:  # a failing task takes no more steps, since a resume would number them differently
                content = answer.content if failures else await _screen(scope, "tool_results", answer.content)
                content = UNTRUSTED_PREFIX + content if _is_untrusted(scope, call) else content
            except GuardBlockedError:  # its reason may quote the result
                content = "Error: the call ran, and a guard blocked its result."
            except Halt as halt:
                failures.append(halt)
        scope.messages.append(tool_message(call.id, content))
    raise_most_severe(failures)


async def screen_output(scope: Scope, output: Any) -> Any:
    """Check the task's output, and return it with any redactions."""
    if not any("output" in guard.on for guard in scope.agent.guards):
        return output
    last_reply = [scope.messages.pop()] if scope.messages[-1]["role"] == "assistant" else []
    if (text := await _screen(scope, "output", to_text(output))) == to_text(output):
        scope.messages += last_reply
        return output
    try:
        output = type(output).model_validate_json(text) if hasattr(output, "model_dump") else _parse_like(output, text)
    except ValueError as error:
        raise GuardBlockedError(f"Once redacted, the output is no valid {type(output).__name__}.") from error
    scope.messages.append(assistant_message(text))
    return output


@contextlib.contextmanager
def guard_task(scope: Scope, task: TracedTask) -> Iterator[None]:
    """Record the guards' findings on the task's trace when the block ends.

    If a guard can block or redact the output, streaming is also turned off within the block. `on_text` then gets the
    whole checked output at the end.
    """
    on_text = scope.on_text if enforces(scope, "output") else None
    if on_text:
        scope.on_text = None
    try:
        yield
    finally:
        if scope.flags:
            task.span.set_attribute(names.FLAGS, to_json(scope.flags))
        for name in scope.screened_by:
            score(f"guard.{name}", all(flag.guard != name for flag in scope.flags))
    if on_text:
        on_text(to_text(task.output))


def enforces(scope: Scope, place: Place) -> bool:
    """Return whether a guard can block or redact text at `place`, rather than only flag it."""
    return any(place in guard.on and guard.action != "flag" for guard in scope.agent.guards)


async def _screen(scope: Scope, place: Place, text: str) -> str:
    """Run each guard that applies to `place` on `text`, in order, and return the text with any redactions.

    Each guard sees the redactions of the guards before it. Raise `GuardBlockedError` if a guard blocks the text.
    """
    for guard in scope.agent.guards:
        if place not in guard.on:
            continue
        try:
            objection = await guard.inspect(scope, place, text)
        except (ChoreError, ModelError, BadOutputError, LimitError) as error:
            objection = {"reason": f"its check failed ({describe_exception(error).removeprefix('ChoreError: ')})"}
        scope.screened_by.add(guard.name)
        if not objection:
            continue
        scope.flags.append(Flag(guard.name, place, guard.action, objection["reason"]))
        if guard.action == "block":
            raise GuardBlockedError(f"The guard {guard.name} blocked {_SUBJECTS[place]}: {objection['reason']}")
        if guard.action == "redact":
            text = objection.get("text", f"[redacted {guard.name}]")
    return text


def _parse_like(output: Any, text: str) -> Any:
    return text if isinstance(output, str) else parse_or_keep(text)


def _is_untrusted(scope: Scope, call: ToolCall) -> bool:
    """Return whether a tool call's result should get the prefix that tells the model that the text is untrusted.

    The prompt's `mark_results` can turn the prefix on or off for all results. By default, only tools that are declared
    `untrusted` get it.

    If the prompt has the model write its tool calls as plain text, the default is to mark every result. Results then
    reach the model as user messages, and only the prefix distinguishes them from what the user wrote.
    """
    if scope.prompt.mark_results != "untrusted":
        return scope.prompt.mark_results == "all"
    sources = scope.tools.values() if call.name == PAGER.name else filter(None, [scope.tools.get(call.name)])
    return scope.prompt.tool_protocol != "native" or any(each.options.untrusted for each in sources)
