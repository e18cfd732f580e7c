"""One task of an agent, from its arguments to its result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..core import threads
from ..core.errors import CheckreinError, describe
from ..core.jsontext import to_text
from ..core.messages import Message, assistant_message, message_text
from ..tracing import genai, names
from ..tracing.recording import current_recording
from ..tracing.tasks import Task, mark_failed
from ..versions.lookup import pinned, registered_versions
from .call import TaskCall
from .context.selection import choose_examples, choose_tools
from .durable.control import claim, wait_for_lease
from .durable.records import Start
from .durable.run import DurableRun
from .guards.enforcement import enforces, guarding, screen_input, screen_output
from .layers.handover import HandedOver
from .layers.offering import load_tools
from .memory import task_memory
from .opening import next_agent_path, open_scope
from .result import Result, Status
from .saving.early import prefetching
from .scope import Scope
from .shadowing.live import prepare_shadow
from .steps import BoundError, Halt, LimitError
from .strategies.choosing import follow_strategy

if TYPE_CHECKING:
    from .agent import Agent


async def run_task(agent: Agent, call: TaskCall, run: DurableRun | None = None) -> Result:
    """`run` is given to resume a task."""
    path, task = next_agent_path(), call.task(agent.name, run.trace_id if run else None)
    try:
        with task:
            scope = open_scope(agent, call, task, path)
            shadow = None if path or (run and run.saved and run.saved.has_begun) else prepare_shadow(agent, call)
            if run:
                run.resume_under(task)
            elif not path and agent.durable and _may_keep_a_journal():
                target = call.target or agent.target()
                start = Start(task.trace_id, agent.name, target, scope.user, scope.prompt.ref, call.to_json())
                run = await DurableRun.begin(start, task)
            scope.run = scope.run or run
            result = await _work(scope, task)
    except BaseException as error:
        if run:  # a resume that cannot go on, a cancellation and Ctrl-C all leave the task to be resumed
            run.release("failed" if isinstance(error, Exception) and not run.saved else "interrupted", describe(error))
        raise
    if run:
        run.release(result.status, result.reason)
    if shadow:
        shadow()
    return result


async def resume_task(agent: Agent, trace_id: str, **unsaved: object) -> Result:
    await threads.call(wait_for_lease, trace_id)
    return await resume_claimed(agent, claim(trace_id), **unsaved)


async def resume_claimed(agent: Agent, run: DurableRun, **unsaved: object) -> Result:
    """Run a saved task whose lease this process holds."""
    assert run.saved is not None
    try:
        prompts = registered_versions(run.prompts)
    except BaseException as error:
        run.release("interrupted", describe(error))
        raise
    with pinned(prompts):
        return await run_task(agent, TaskCall.from_json(run.saved.call, **unsaved), run)


async def _work(scope: Scope, task: Task) -> Result:
    status: Status = "completed"
    reason = error = None
    earlier = len(scope.messages)
    try:
        with guarding(scope, task):
            await screen_input(scope)
            await load_tools(scope)
            await choose_examples(scope)
            async with task_memory(scope), prefetching(scope):
                await choose_tools(scope)  # they get the room that memory leaves
                task.output = await screen_output(scope, await follow_strategy(scope))
        task.span.set_attribute(names.OUTPUT_MESSAGES, genai.encode_output(assistant_message(to_text(task.output))))
    except HandedOver:
        pass
    except LimitError as limit:
        status, reason = "stopped", str(limit)
        if isinstance(limit, BoundError):
            task.span.set_attribute(names.MET_BOUND, True)
        if scope.run and scope.path:
            await scope.run.note_stop(scope, reason)
    except Halt as halt:
        if scope.path:
            raise  # the agents above it halt too
        status, reason = halt.status, halt.reason
    except CheckreinError:
        raise
    except Exception as failure:
        status, reason, error = "failed", describe(failure), failure
        mark_failed(task.span, failure)
    if reason:
        task.status, task.output = status, None if enforces(scope, "output") else _last_words(scope.messages[earlier:])
        task.span.set_attribute(names.REASON, reason)
    return Result(status, task.output, scope.messages, task.trace_id, reason, error, scope.ledger.cost_usd, scope.flags)


def _may_keep_a_journal() -> bool:
    recording = current_recording()
    return bool(recording and recording.span.is_recording() and recording.purpose == names.PRODUCTION)


def _last_words(messages: list[Message]) -> str | None:
    said = (message_text(message) for message in reversed(messages) if message["role"] == "assistant")
    return next(filter(None, said), None)
