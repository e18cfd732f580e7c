"""Running one task of an agent, from its arguments to its result.

`run_task` opens the trace, builds the `Scope` and starts the journal. `_work` does what happens once for each task
(guards, tools, memory), runs the strategy, and turns the way it ended into a `Result`.
"""

from __future__ import annotations

import functools
import time
from typing import Any

from ..core import concurrency
from ..core.errors import CheckreinError, describe_exception
from ..core.jsontext import to_json, to_text
from ..core.messages import Inserted, Message, assistant_message, message_text
from ..tracing import genai, names
from ..tracing.sdk.tasks import TracedTask, mark_failed
from ..versions import get_prompt
from ..versions.lookup import pinned, registered_versions
from . import pipeline
from .budget import Budget, UsageLedger
from .context.selection import choose_examples, choose_tools
from .durable.control import claim, wait_for_lease
from .durable.records import TaskStart
from .durable.run import DurableRun
from .guards.enforcement import enforces, guard_task, screen_input, screen_output
from .loop import run_strategy
from .memory import task_memory
from .middleware.handoff import HandedOver
from .middleware.journal import durable_run
from .middleware.permissions import load_tools
from .middleware.prefetch import prefetching
from .requests import BoundError, Halt, LimitError, StepPath, ToolRequest, path_text
from .run_mode import current_mode
from .scope import BaseAgent, Scope
from .shadow.live import prepare_shadow
from .step import next_agent_path, running_step
from .task import Result, Status, TaskCall
from .tools.base import Context


async def run_task(agent: BaseAgent, call: TaskCall, run: DurableRun | None = None) -> Result:
    """Run `agent` on the arguments in `call`, either as a top-level task or as a sub-agent inside one.

    To resume a saved task, pass its `DurableRun` as `run`.
    """
    path, task = next_agent_path(), call.task(agent.name, run.trace_id if run else None)
    try:
        with task:
            scope = open_scope(agent, call, task, path)
            start_shadow = None if path or (run and run.saved and run.saved.has_begun) else prepare_shadow(agent, call)
            if run:
                run.attach_to_task(task)
            elif not path and agent.durable and current_mode().keeps_journal:
                target = call.target or agent.target()
                start = TaskStart(task.trace_id, agent.name, target, scope.user, scope.prompt.ref, call.to_json())
                run = await DurableRun.begin(start, task)
            scope.run = scope.run or run
            result = await _work(scope, task)
    except BaseException as error:
        if run:  # a failed resume, a cancellation and Ctrl-C all leave the task resumable
            has_failed = isinstance(error, Exception) and not run.saved
            run.release("failed" if has_failed else "interrupted", describe_exception(error))
        raise
    if run:
        run.release(result.status, result.reason)
    if start_shadow:
        start_shadow()
    return result


async def resume_task(agent: BaseAgent, trace_id: str, **unsaved: object) -> Result:
    """Take the lease of a saved task, and continue the task.

    `unsaved` gives the fields of `TaskCall` that the journal does not keep, such as `deps` and `on_text`.
    """
    await concurrency.call_nonblocking(wait_for_lease, trace_id)
    return await resume_claimed(agent, claim(trace_id), **unsaved)


async def resume_claimed(agent: BaseAgent, run: DurableRun, **unsaved: object) -> Result:
    """Continue a saved task whose lease this process holds, with the prompt versions that it used before."""
    assert run.saved is not None
    try:
        prompts = registered_versions(run.prompts)
    except BaseException as error:
        run.release("interrupted", describe_exception(error))
        raise
    with pinned(prompts):
        return await run_task(agent, TaskCall.from_json(run.saved.call, **unsaved), run)


def open_scope(agent: BaseAgent, call: TaskCall, task: TracedTask, path: StepPath) -> Scope:
    """Choose the prompt version and model, record them on the task's span, and build the scope.

    A sub-agent shares the journal, deadline, dependencies and budgets of the agent that called it.
    """
    outer = running_step.get()
    parent = outer.owner if outer and path else None
    prompt = agent.inline_prompt if agent.prompt is None else get_prompt(agent.prompt, fallback=agent.fallback_prompt)
    model, *fallbacks = agent.models_for(prompt)
    messages = call.messages()
    if parent and not call.continues_conversation:  # the input came from an agent or a workflow, not from the user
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
    task.span.set_attributes(genai.without_none(attributes))
    own_deadline = None if agent.max_seconds is None else time.monotonic() + agent.max_seconds
    return Scope(
        agent=agent,
        pipeline=pipeline,
        prompt=prompt,
        model=model,
        fallbacks=fallbacks,
        tools=agent.tools_for(prompt) | dict(call.transfers),
        context=Context(None, call.user, call.conversation, dict(call.metadata or {}), task.trace_id),
        deps=functools.cache(lambda: _resolve_deps(agent, call, parent)),
        variables=dict(call.variables or {}),
        messages=messages,
        on_text=call.on_text,
        path=path,
        ledger=UsageLedger(budget, parent.ledger if parent else None, path),
        user_budget=agent.user_budget or (parent.user_budget if parent else None),
        deadline=min(filter(None, [own_deadline, parent.deadline if parent else None]), default=None),
        run=parent.run if parent else None,
        is_main_conversation=not path or bool(call.continues_conversation and parent and parent.is_main_conversation),
        transfers=frozenset(call.transfers),
        branches=parent.branches if parent else (),
    )


async def _work(scope: Scope, task: TracedTask) -> Result:
    """Run the agent inside the already started `task`, and return its `Result`.

    If the agent reaches a limit, is halted or fails, that is reported in the result's status. A `CheckreinError` is
    raised instead, and so is a `Halt` in a sub-agent.
    """
    status: Status = "completed"
    reason = error = None
    history_length = len(scope.messages)
    try:
        with guard_task(scope, task):
            await screen_input(scope)
            await load_tools(scope)
            await choose_examples(scope)
            async with task_memory(scope), prefetching(scope):
                await choose_tools(scope)  # after memory, since they share the context window
                strategy = scope.agent.strategy_for(scope.prompt)
                task.output = await screen_output(scope, await run_strategy(scope, strategy))
        task.span.set_attribute(names.OUTPUT_MESSAGES, genai.encode_output(assistant_message(to_text(task.output))))
    except HandedOver:  # another member of the team continues the conversation
        pass
    except LimitError as limit:
        status, reason = "stopped", str(limit)
        if isinstance(limit, BoundError):
            task.span.set_attribute(names.MET_BOUND, True)
        if scope.path and (run := durable_run(scope)):
            await run.record_stop(scope, reason)
    except Halt as halt:
        if scope.path:
            raise  # the agents that called this one halt too
        status, reason = halt.status, halt.reason
    except CheckreinError:
        raise
    except Exception as failure:
        status, reason, error = "failed", describe_exception(failure), failure
        mark_failed(task.span, failure)
    if reason:
        task.status = status
        task.output = None if enforces(scope, "output") else _last_reply_text(scope.messages[history_length:])
        task.span.set_attribute(names.REASON, reason)
    return Result(status, task.output, scope.messages, task.trace_id, reason, error, scope.ledger.cost_usd, scope.flags)


def _last_reply_text(messages: list[Message]) -> str | None:
    texts = (message_text(message) for message in reversed(messages) if message["role"] == "assistant")
    return next(filter(None, texts), None)


def _resolve_deps(agent: BaseAgent, call: TaskCall, parent: Scope | None) -> Any:
    deps = parent.deps() if call.deps is None and parent else call.deps
    return agent.deps() if deps is None and agent.deps else deps
