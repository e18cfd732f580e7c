"""Setting an agent up for one task, or for its part of another's."""

from __future__ import annotations

import functools
import itertools
import time
from typing import TYPE_CHECKING, Any

from ..core.jsontext import to_json
from ..tracing import genai, names
from ..tracing.recording import current_recording
from ..tracing.tasks import Task
from ..versions import get_prompt
from .call import TaskCall
from .ledger import Budget, UsageLedger
from .marks import Inserted
from .scope import Scope
from .steps import StepPath, ToolRequest, path_text, running_step
from .tools.base import Context, SubAgent

if TYPE_CHECKING:
    from .agent import Agent


def next_agent_path() -> StepPath:
    """Empty for a task of its own. A sub-agent takes its step's path, and any other inner agent the next free one."""
    outer, recording = running_step.get(), current_recording()
    if recording is None:
        return ()
    if outer and isinstance(outer.tool, SubAgent):
        return outer.path
    around = outer.path if outer else ()
    return (*around, next(recording.counters.setdefault(around, itertools.count(1))))


def open_scope(agent: Agent, call: TaskCall, task: Task, path: StepPath) -> Scope:
    outer = running_step.get()
    parent = outer.owner if outer and path else None
    prompt = agent.inline_prompt if agent.prompt is None else get_prompt(agent.prompt, fallback=agent.fallback_prompt)
    model, *fallbacks = agent.models_for(prompt)
    messages = call.messages()
    if parent and not call.takes_over:  # its input comes from the agent or the workflow above it
        messages[-1] = Inserted(messages[-1])
    request = outer.request if outer and outer.path == path else None
    budget = Budget(agent.max_usd, agent.max_tokens, agent.max_steps)
    attributes = {
        names.PROVIDER: model.provider,
        names.REQUEST_MODEL: model.name,
        names.INPUT_MESSAGES: genai.encode_input(messages),
        names.VARIABLES: to_json(call.saved_variables()) if call.variables else None,
        names.LIMITS: to_json(budget),
        names.STEP: path_text(path) or None,
        names.TOOL_CALL_ID: request.call.id if isinstance(request, ToolRequest) else None,
    }
    task.span.set_attributes(genai.known(attributes))
    own_deadline = None if agent.max_seconds is None else time.monotonic() + agent.max_seconds
    return Scope(
        agent=agent,
        prompt=prompt,
        model=model,
        fallbacks=fallbacks,
        tools=agent.tools_for(prompt) | dict(call.transfers),
        context=Context(None, call.user, call.conversation, dict(call.metadata or {}), task.trace_id),
        deps=functools.cache(lambda: _deps(agent, call, parent)),
        variables=dict(call.variables or {}),
        messages=messages,
        on_text=call.on_text,
        path=path,
        ledger=UsageLedger(budget, parent.ledger if parent else None, path),
        user_budget=agent.user_budget or (parent.user_budget if parent else None),
        deadline=min(filter(None, [own_deadline, parent.deadline if parent else None]), default=None),
        run=parent.run if parent else None,
        leads=not path or bool(call.takes_over and parent and parent.leads),
        transfers=frozenset(call.transfers),
        branches=parent.branches if parent else (),
    )


def _deps(agent: Agent, call: TaskCall, parent: Scope | None) -> Any:
    deps = parent.deps() if call.deps is None and parent else call.deps
    return agent.deps() if deps is None and agent.deps else deps
