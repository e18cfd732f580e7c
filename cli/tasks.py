"""Running one task, and stepping in: `run`, `tasks`, `resume`, `approve`, `reject`, `pause`, `stop`, `instruct`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import CheckreinError, UnavailableError
from .output import JsonFlag, note, print_json, running_users_code, show, show_table

if TYPE_CHECKING:
    from ..harness.durable.records import Question, TaskRecord
    from ..harness.task import Result

TaskId = Annotated[str, typer.Argument(metavar="ID", help="The task's trace id, or its first characters.")]
CallOption = Annotated[str | None, typer.Option(metavar="PATH", help="Which call. By default, the only one.")]


def run(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="module:attribute or file.py:attribute.")],
    input: Annotated[str, typer.Argument(metavar="INPUT")],
    user: Annotated[str | None, typer.Option(help="Whom the task is for.")] = None,
    conversation: Annotated[str | None, typer.Option(help="The conversation that it belongs to.")] = None,
    var: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable of the prompt.")] = None,
    json: JsonFlag = False,
) -> None:
    """Run one task. The exit status is 1 if it does not complete."""
    from ..core.concurrency import run_sync
    from ..core.targets import load_target
    from ..harness.targets import run_target
    from ..harness.task import TaskCall

    if bad := [each for each in var or () if "=" not in each]:
        raise CheckreinError(f"--var {bad[0]} has no value. Write it as NAME=VALUE.")
    variables = dict(each.split("=", 1) for each in var or ())
    place, _, attribute = target.rpartition(":")
    home = f"{Path(place).resolve()}:{attribute}" if place.endswith(".py") else target
    call = TaskCall(input, user, conversation, variables=variables, target=home)
    with running_users_code():
        result = run_sync(run_target(load_target(target), call))
    _finish(result, json)


def resume(
    trace_id: TaskId,
    target: Annotated[str | None, typer.Option(help="The agent, if it is not where the task found it.")] = None,
    json: JsonFlag = False,
) -> None:
    """Go on with a suspended or interrupted task. No finished step runs again."""
    from ..core.backend import use
    from ..harness.agent import load_task_agent
    from ..harness.durable.admin import TaskAdmin

    if (record := use(TaskAdmin).task(trace_id)).is_hosted:
        _queue_again(record.trace_id, json)
        return
    with running_users_code():
        result = load_task_agent(trace_id, target).resume(trace_id)
    _finish(result, json)


def tasks(
    ended: Annotated[int, typer.Option(min=0, help="How many of the tasks that have ended to list.")] = 20,
    json: JsonFlag = False,
) -> None:
    """List unfinished tasks, and the latest that ended."""
    from ..core.display import shorten
    from ..core.times import format_timestamp, parse_time_zone
    from ..harness import control

    records = control.tasks(ended)
    if json:
        print_json([{name: value for name, value in vars(each).items() if name != "holder"} for each in records])
    elif not records:
        show("There are no tasks yet. Start one with `checkrein run TARGET INPUT`.")
    else:
        rows = (
            [
                r.trace_id[:12],
                r.agent,
                r.status,
                format_timestamp(r.started_ns, parse_time_zone("UTC")),
                shorten(_waits_for(r), 200),
            ]
            for r in records
        )
        show_table(["task", "agent", "status", "began (UTC)", "waits for"], rows)


def approve(
    trace_id: TaskId,
    arguments: Annotated[str | None, typer.Option(metavar="JSON", help="Run the call with these instead.")] = None,
    result: Annotated[str | None, typer.Option(help="A write with no outcome did happen, and gave this.")] = None,
    again: Annotated[bool, typer.Option("--again", help="A write with no outcome did not happen: run it.")] = False,
    call: CallOption = None,
    json: JsonFlag = False,
) -> None:
    """Approve the tool call that a task waits on. It runs when the task is resumed."""
    from ..harness import control

    question = control.approve(trace_id, arguments=arguments, result=result, again=again, call=call)
    _decided("approved", trace_id, question, arguments, json)


def reject(
    trace_id: TaskId,
    reason: Annotated[str | None, typer.Option(help="What the model is told.")] = None,
    call: CallOption = None,
    json: JsonFlag = False,
) -> None:
    """Reject the tool call that a task waits on."""
    from ..harness import control

    _decided("rejected", trace_id, control.reject(trace_id, reason, call=call), None, json)


def pause(trace_id: TaskId) -> None:
    """Suspend a running task once its current step ends."""
    from ..harness import control

    control.pause(trace_id)
    note(f"The task pauses after its current step. {_how_to_resume(trace_id)}")


def stop(trace_id: TaskId) -> None:
    """End a task. A running one ends after its current step, and any other now."""
    from ..harness import control

    control.stop(trace_id)
    note("The task takes no further step.")


def instruct(trace_id: TaskId, text: Annotated[str, typer.Argument(metavar="TEXT")]) -> None:
    """Give a task a message before its next model call."""
    from ..harness import control

    control.instruct(trace_id, text)
    note("The model reads this at its next call.")


def _queue_again(trace_id: str, as_json: bool) -> None:
    from ..core.backend import use
    from ..harness.workers.queue import TaskQueue

    task = use(TaskQueue).resume(trace_id)
    if as_json:
        print_json({"trace_id": trace_id} | task.model_dump(include={"status", "output", "cost_usd", "reason"}))
    else:
        show(f"The task {trace_id[:12]} is hosted, and is {task.status}. {task.reason or 'A worker goes on with it.'}")


def _finish(result: Result, as_json: bool) -> None:
    from ..core.backend import use
    from ..core.display import dollars
    from ..core.jsontext import to_text
    from ..harness.durable.admin import TaskAdmin

    short = result.trace_id[:12]
    waiting = []
    with contextlib.suppress(UnavailableError):  # which may be why it waits
        waiting = use(TaskAdmin).task(result.trace_id).waiting if result.status == "suspended" else []
    if as_json:
        fields = ("status", "output", "trace_id", "cost_usd", "reason")
        print_json({name: getattr(result, name) for name in fields} | {"waiting": waiting})
    else:
        if result.output is not None:
            show(to_text(result.output))
        cost = "unpriced or inexact" if result.cost_usd is None else dollars(result.cost_usd)
        note(f"Task {short} {result.status} ({cost}). {result.reason or ''}".strip())
        for question in waiting:
            which = f"{short} --call {question.path}"
            how = "" if question.kind == "approval" else " and --result TEXT (it did) or --again (it did not)"
            note(f"  {question.tool} {question.arguments}")
            note(f"  Answer with `checkrein approve {which}`{how}, or `checkrein reject {which}`.")
        if result.status == "suspended":
            note(f"Then go on with `checkrein resume {short}`.")
    raise typer.Exit(0 if result.status == "completed" else 1)


def _decided(word: str, trace_id: str, question: Question, edited: str | None, as_json: bool) -> None:
    document: dict[str, Any] = {"decision": word, "tool": question.tool, "arguments": edited or question.arguments}
    if as_json:
        print_json(document)
    else:
        said = f"{word.capitalize()} {question.tool} {document['arguments']}."
        show(f"{said} {_how_to_resume(trace_id)}")


def _how_to_resume(prefix: str) -> str:
    """Give the command with an id that is long enough for an agent's own key."""
    from ..core.backend import use
    from ..harness.durable.admin import TaskAdmin

    return f"Go on with `checkrein resume {use(TaskAdmin).task(prefix).trace_id[:12]}`."


def _waits_for(record: TaskRecord) -> str:
    asked = (
        f"{'approval' if q.kind == 'approval' else 'the outcome'} of {q.tool} {q.arguments}" for q in record.waiting
    )
    otherwise = {"queued": "a worker", "suspended": "a resume", "interrupted": "a resume"}
    return "; ".join(asked) or otherwise.get(record.status, "")
