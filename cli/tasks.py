"""The commands that run and control tasks: `run`, `tasks`, `resume`, `approve`, `reject`, `pause`, `stop`,
`instruct`.
"""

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
CallOption = Annotated[
    str | None, typer.Option(metavar="PATH", help="Which pending call to answer. Needed only if there are several.")
]


def run(
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="The Agent or function to run, as file.py:name or module:name.")
    ],
    input: Annotated[str, typer.Argument(metavar="INPUT", help="The message to send to the agent.")],
    user: Annotated[str | None, typer.Option(help="The id of the user that the task is for.")] = None,
    conversation: Annotated[
        str | None, typer.Option(help="The id of the conversation that the task belongs to.")
    ] = None,
    var: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Set a variable of the prompt's template. May be repeated."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Run an agent on one input. Exits with 1 if the task does not complete."""
    from ..core.concurrency import run_sync
    from ..core.targets import load_target
    from ..harness.targets import run_target
    from ..harness.task import TaskCall

    if bad := [each for each in var or () if "=" not in each]:
        raise CheckreinError(f"--var {bad[0]} has no value. Write it as NAME=VALUE.")
    variables = dict(each.split("=", 1) for each in var or ())
    module, _, attribute = target.rpartition(":")
    absolute_target = f"{Path(module).resolve()}:{attribute}" if module.endswith(".py") else target
    call = TaskCall(input, user, conversation, variables=variables, target=absolute_target)
    with running_users_code():
        result = run_sync(run_target(load_target(target), call))
    _print_result_and_exit(result, json)


def resume(
    trace_id: TaskId,
    target: Annotated[
        str | None, typer.Option(help="The agent (file.py:name or module:name), if it has moved since the task began.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Resume a suspended or interrupted task. Steps that already finished do not run again."""
    from ..core.backend import use
    from ..harness.agent import load_task_agent
    from ..harness.durable.admin import TaskAdmin

    if (record := use(TaskAdmin).task(trace_id)).is_hosted:
        _requeue(record.trace_id, json)
        return
    with running_users_code():
        result = load_task_agent(trace_id, target).resume(trace_id)
    _print_result_and_exit(result, json)


def tasks(
    ended: Annotated[int, typer.Option(min=0, help="How many ended tasks to list.")] = 20,
    json: JsonFlag = False,
) -> None:
    """List unfinished tasks, and the most recently ended ones."""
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
        show_table(["task", "agent", "status", "started (UTC)", "waiting for"], rows)


def approve(
    trace_id: TaskId,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Run the call with these arguments instead of the model's.")
    ] = None,
    result: Annotated[
        str | None,
        typer.Option(
            help="For a write tool's call whose outcome is unknown: declare that the call took effect, and returned "
            "this result."
        ),
    ] = None,
    again: Annotated[
        bool,
        typer.Option(
            "--again",
            help="For a write tool's call whose outcome is unknown: declare that the call had no effect, so that it "
            "runs again.",
        ),
    ] = False,
    call: CallOption = None,
    json: JsonFlag = False,
) -> None:
    """Approve the tool call that a task is waiting on. The call runs when the task is resumed."""
    from ..harness import control

    question = control.approve(trace_id, arguments=arguments, result=result, again=again, call=call)
    _print_decision("approved", trace_id, question, arguments, json)


def reject(
    trace_id: TaskId,
    reason: Annotated[str | None, typer.Option(help="The reason, which is shown to the model.")] = None,
    call: CallOption = None,
    json: JsonFlag = False,
) -> None:
    """Reject the tool call that a task is waiting on."""
    from ..harness import control

    _print_decision("rejected", trace_id, control.reject(trace_id, reason, call=call), None, json)


def pause(trace_id: TaskId) -> None:
    """Pause a running task after its current step."""
    from ..harness import control

    control.pause(trace_id)
    note(f"The task will pause after its current step. {_how_to_resume(trace_id)}")


def stop(trace_id: TaskId) -> None:
    """Stop a task. A running task stops after its current step; any other stops immediately."""
    from ..harness import control

    control.stop(trace_id)
    note("The task will take no further step.")


def instruct(
    trace_id: TaskId, text: Annotated[str, typer.Argument(metavar="TEXT", help="The message to add.")]
) -> None:
    """Add a message to a task's conversation before its next model call."""
    from ..harness import control

    control.instruct(trace_id, text)
    note("The model will see this message at its next call.")


def _requeue(trace_id: str, as_json: bool) -> None:
    """Resume a task that was submitted to the server, by putting it back in the server's queue.

    The command does not run such a task itself, because only a `checkrein worker` process may run it.
    """
    from ..core.backend import use
    from ..harness.workers.queue import TaskQueue

    task = use(TaskQueue).resume(trace_id)
    if as_json:
        print_json({"trace_id": trace_id} | task.model_dump(include={"status", "output", "cost_usd", "reason"}))
    else:
        show(f"The task {trace_id[:12]} is hosted, and is {task.status}. {task.reason or 'A worker will resume it.'}")


def _print_result_and_exit(result: Result, as_json: bool) -> None:
    from ..core.backend import use
    from ..core.display import dollars
    from ..core.jsontext import to_text
    from ..harness.durable.admin import TaskAdmin

    short = result.trace_id[:12]
    waiting = []
    with contextlib.suppress(UnavailableError):  # an unreachable server may be why the task is suspended
        waiting = use(TaskAdmin).task(result.trace_id).waiting if result.status == "suspended" else []
    if as_json:
        fields = ("status", "output", "trace_id", "cost_usd", "reason")
        print_json({name: getattr(result, name) for name in fields} | {"waiting": waiting})
    else:
        if result.output is not None:
            show(to_text(result.output))
        cost = "cost unknown or inexact" if result.cost_usd is None else dollars(result.cost_usd)
        note(f"Task {short} {result.status} ({cost}). {result.reason or ''}".strip())
        for question in waiting:
            which = f"{short} --call {question.path}"
            how = (
                ""
                if question.kind == "approval"
                else " plus --result TEXT if the call took effect or --again if it did not"
            )
            note(f"  {question.tool} {question.arguments}")
            note(f"  Answer with `checkrein approve {which}`{how}, or `checkrein reject {which}`.")
        if result.status == "suspended":
            note(f"Then continue with `checkrein resume {short}`.")
    raise typer.Exit(0 if result.status == "completed" else 1)


def _print_decision(word: str, trace_id: str, question: Question, edited: str | None, as_json: bool) -> None:
    document: dict[str, Any] = {"decision": word, "tool": question.tool, "arguments": edited or question.arguments}
    if as_json:
        print_json(document)
    else:
        summary = f"{word.capitalize()} {question.tool} {document['arguments']}."
        show(f"{summary} {_how_to_resume(trace_id)}")


def _how_to_resume(prefix: str) -> str:
    """Return a hint that shows the `checkrein resume` command for the task whose trace id starts with `prefix`.

    The command has 12 characters of the id, which is enough to look the task up even with an API key that has only the
    `ingest` scope.
    """
    from ..core.backend import use
    from ..harness.durable.admin import TaskAdmin

    return f"Continue with `checkrein resume {use(TaskAdmin).task(prefix).trace_id[:12]}`."


def _waits_for(record: TaskRecord) -> str:
    """Describe what a task is waiting for, or return "" if it is not waiting."""
    from ..harness.durable.decided_calls import decided_call

    asked = (
        f"{'approval' if q.kind == 'approval' else 'the outcome'} of {q.tool} {q.arguments}" for q in record.waiting
    )
    otherwise = {"queued": "a worker", "suspended": "a resume", "interrupted": "a resume"}
    decided = "; ".join(call.describe() for each in record.decided if (call := decided_call(record.trace_id, each)))
    return "; ".join(asked) or (otherwise.get(record.status, "") + f" ({decided})" * bool(decided)).strip()
