"""One task of an agent, from its arguments to its result."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..core.errors import CheckreinError, describe
from ..core.jsontext import to_json, to_text
from ..core.messages import Message, assistant_message, message_text
from ..tracing import genai, names
from ..tracing.recording import current_recording
from ..tracing.tasks import Task, mark_failed
from .executor import running_step
from .ledger import Ledger
from .loop import react
from .prompts import get_prompt
from .result import Result, Status
from .scope import Scope
from .steps import LimitError, Path, ToolRequest, path_text
from .tools import Context, SubAgent, ToolOptions

if TYPE_CHECKING:
    from .agent import Agent


@dataclass(frozen=True)
class Call:
    """The arguments of `Agent.run`."""

    input: Any
    user: str | None = None
    conversation: str | None = None
    history: Sequence[Message] = ()
    variables: Mapping[str, Any] | None = None
    metadata: Mapping[str, Any] | None = None
    deps: Any = None


async def run_task(agent: Agent, call: Call) -> Result:
    path = _place_in_task()
    task = Task(agent.name, input=call.input, user=call.user, conversation=call.conversation, metadata=call.metadata)
    with task:
        scope = _open_scope(agent, call, task, path)
        status: Status = "completed"
        reason = error = None
        try:
            task.output = await react(scope)
        except LimitError as limit:
            status, reason = "stopped", str(limit)
        except CheckreinError:
            raise
        except Exception as failure:
            status, reason, error = "failed", describe(failure), failure
            mark_failed(task.span, failure)
        if reason:
            task.status, task.output = status, _last_words(scope.messages[len(call.history or ()) :])
            task.span.set_attribute("checkrein.reason", reason)
        else:
            task.span.set_attribute(names.OUTPUT_MESSAGES, genai.encode_output(assistant_message(task.output)))
    return Result(status, task.output, scope.messages, task.trace_id, reason, error, scope.ledger)


def _open_scope(agent: Agent, call: Call, task: Task, path: Path) -> Scope:
    outer = running_step.get()
    prompt = agent._inline_prompt() if agent.prompt is None else get_prompt(agent.prompt)
    model = agent._model_for(prompt)
    model.check()
    messages = [*_checked(call.history), {"role": "user", "content": _content(call.input)}]
    deps = agent.deps() if call.deps is None and agent.deps else call.deps
    task.span.set_attributes(
        genai.known(
            {
                names.PROVIDER: model.provider,
                names.REQUEST_MODEL: model.name,
                names.INPUT_MESSAGES: genai.encode_input(messages),
                names.VARIABLES: to_json(dict(call.variables)) if call.variables else None,
                names.STEP: path_text(path) or None,
                names.TOOL_CALL_ID: outer.request.call.id
                if outer and isinstance(outer.request, ToolRequest) and outer.path == path
                else None,
            }
        )
    )
    return Scope(
        agent=agent,
        prompt=prompt,
        model=model,
        tools=agent._tools_for(prompt),
        context=Context(deps, call.user, call.conversation, dict(call.metadata or {}), task.trace_id),
        ledger=Ledger(agent.max_steps, outer.scope.ledger if outer else None),
        path=path,
        variables=dict(call.variables or {}),
        messages=messages,
    )


def _place_in_task() -> Path:
    """Empty for a task of its own. A sub-agent takes its step's path, and any other inner agent the next free one."""
    outer, recording = running_step.get(), current_recording()
    if recording is None:
        return ()
    if outer and isinstance(outer.request, ToolRequest) and isinstance(outer.request.tool, SubAgent):
        return outer.path
    around = outer.path if outer else ()
    return (*around, next(recording.counters.setdefault(around, itertools.count(1))))


def sub_agent_tool(agent: Agent) -> SubAgent:
    async def delegate(context: Context, input: str) -> Any:
        step = running_step.get()
        variables = step.scope.variables if step else None
        result = await run_task(
            agent, Call(input, context.user, context.conversation, (), variables, context.metadata, context.deps)
        )
        if result.status != "completed":
            raise RuntimeError(f"The agent {agent.name} {result.status}. {result.reason}")
        return result.output

    delegate.__doc__ = agent.description or f"Give a task to the agent {agent.name}, and get its answer."
    return SubAgent(delegate, ToolOptions(effect="read", name=re.sub("[^a-zA-Z0-9_-]", "_", agent.name)[:64]))


def _checked(history: Sequence[Message] | None) -> Sequence[Message]:
    if not all(isinstance(message, dict) and "role" in message for message in history or ()):
        raise CheckreinError(
            '`history` must be a list of messages such as {"role": "user", "content": "Hi"}. '
            "An earlier result's `messages` will do."
        )
    return history or ()


def _content(input: Any) -> Any:
    """Text, or a list of content parts such as images, goes to the model as it is. Anything else goes as JSON."""
    is_parts = isinstance(input, list) and input and all(isinstance(p, dict) and p.get("type") in p for p in input)
    return input if is_parts else to_text(input)


def _last_words(messages: list[Message]) -> str | None:
    said = (message_text(message) for message in reversed(messages) if message["role"] == "assistant")
    return next(filter(None, said), None)
