"""Replaying a `cmd:` target. A proxy answers its model calls from the recording, but its tools really run."""

import asyncio
import copy
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...core.messages import Message, assistant_message
from ...tracing import names
from ...tracing.sdk.tasks import set_task_attributes
from ...versions import Prompt
from ..programs import (
    DEFAULT_TIMEOUT_SECONDS,
    CommandTarget,
    ProgramError,
    ProgramTarget,
    program_requests,
    prompt_fields,
)
from .external_agents import ExternalModelCalls
from .firewall import unblocked
from .placeholder_keys import unusable_keys
from .playback import Playback
from .recording import Recording
from .tool_checks import CommandToolChecks

_PROMPT_FIELDS = ("prompt", "model", "params", "examples", "tools")


def prepare_command(
    program: ProgramTarget, playback: Playback, prompt: Prompt | None, has_allowed_hosts: bool
) -> tuple[Callable[[Any], Awaitable[Any]], ExternalModelCalls]:
    """Return `(function that runs the command on the recorded turns, handler of its model calls)`.

    `prompt` replaces the recorded prompt.

    Raises:
        CheckreinError: If `program` is not a command, an option cannot apply to it, or its tools are not allowed.
    """
    if not isinstance(program, CommandTarget):
        raise CheckreinError(
            "An HTTP target cannot be replayed or forked, because checkrein cannot answer its model calls. "
            'Give a command that runs the same agent, as in --target "cmd:node agent.mjs".'
        )
    if playback.fork and playback.fork.result is not None:
        raise CheckreinError("A command runs its own tools, so --result cannot replace a result. Use --instruct.")
    if has_allowed_hosts:
        raise CheckreinError("checkrein cannot block a command's connections, so --allow-host does not apply to it.")
    recording = playback.recording
    external = ExternalModelCalls(playback, CommandToolChecks(recording, playback.allowed))
    command = copy.copy(program)
    command.variables = {} if playback.fork else unusable_keys(recording)

    async def run_command(_input: Any) -> Any:
        top = recording.trace.top.span.attributes
        version = {names.PROMPT_NAME: prompt.name, names.PROMPT_VERSION: prompt.version} if prompt else top
        set_task_attributes({key: version[key] for key in (names.PROMPT_NAME, names.PROMPT_VERSION) if key in version})
        try:
            with external.installed(), unblocked():  # the recorder's threads write to the command's connections
                async with asyncio.timeout(DEFAULT_TIMEOUT_SECONDS):
                    return await _run_turns(command, _recorded_requests(recording), prompt)
        except TimeoutError:
            raise ProgramError(f"The command exceeded the time limit of {DEFAULT_TIMEOUT_SECONDS:g} s.") from None

    return run_command, external


async def _run_turns(command: CommandTarget, requests: list[dict[str, Any]], prompt: Prompt | None) -> Any:
    """Send each of the recorded `requests` to the command in turn, and return its last answer.

    The history in each request holds the answers that the command has just given, and not the recorded ones.
    """
    history: list[Message] = requests[0].get("history") or []
    conversation, output = uuid.uuid4().hex, None  # the command must not continue the recorded conversation
    for recorded in requests:
        request = {name: value for name, value in recorded.items() if not (prompt and name in _PROMPT_FIELDS)}
        request |= prompt_fields(prompt, request.get("variables")) if prompt else {}
        request |= {"conversation": conversation} if "conversation" in request else {}
        output = await command.send(request | ({"history": history} if history else {}))
        history = [*history, {"role": "user", "content": to_text(request.get("input"))}, assistant_message(output)]
    return output


def _recorded_requests(recording: Recording) -> list[dict[str, Any]]:
    """Return the JSON request that the program received in each turn of the recorded task.

    If checkrein did not start that task, the trace has no such requests. One is then built from the task's input.
    """
    if requests := [span.input for span in program_requests(recording.trace) if isinstance(span.input, dict)]:
        return requests
    call = recording.call()
    fields = {"history": call.history, "variables": call.variables, "user": call.user}
    return [{"input": call.input} | {name: value for name, value in fields.items() if value}]
