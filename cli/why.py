"""`checkrein why`: find the step that decided a failure."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from .options import MaxCostOption, StandInsOption, Texts, parse_stand_ins, repeatable_option
from .output import JsonFlag, note, print_json, running_users_code, show, show_table
from .replay import AllowHost, TraceRef

if TYPE_CHECKING:
    from ..problems.deciding_step import DecidingStep
    from ..tracing.traces.trace import Trace

MAX_STEP_TEXT = 300


def why(
    source: TraceRef,
    target: Annotated[str, typer.Option(help="The agent to fork (file.py:name, module:name or cmd:COMMAND).")],
    scorer: Annotated[
        str, typer.Option(metavar="S", help="The scorer that says whether a fork succeeded, as in `checkrein eval`.")
    ],
    expected: Annotated[
        str | None,
        typer.Option(
            metavar="VALUE",
            help="The expected answer, for the scorer. If the trace is from an evaluation, this defaults to the "
            "expected answer of its case.",
        ),
    ] = None,
    pass_at: Annotated[
        float | None,
        typer.Option(
            metavar="X", help="The lowest score that counts as a success. Defaults to the scorer's best possible score."
        ),
    ] = None,
    max_cost: MaxCostOption = None,
    max_forks: Annotated[int, typer.Option(min=1, metavar="N", help="Stop after this many forks.")] = 100,
    setup: Annotated[
        str | None, typer.Option(metavar="F", help="A function (file.py:function) that yields each fork's `deps`.")
    ] = None,
    stand_in: StandInsOption = None,
    allow: Annotated[
        Texts,
        repeatable_option(
            "--allow",
            "TOOL",
            "Let this tool run although it is not declared with @tool. Use this only for a tool that changes nothing.",
        ),
    ] = None,
    allow_host: AllowHost = None,
    json: JsonFlag = False,
) -> None:
    """Find the step that decided a task's failure, by running the task again from several of its steps."""
    from ..core.jsontext import parse_or_keep
    from ..problems.deciding_step import ForkRunner, find_deciding_step
    from ..tracing import names
    from ..tracing.sdk.observation import process_purpose

    is_structured = expected is not None and expected.lstrip().startswith(("[", "{"))
    with running_users_code(), process_purpose(names.REPLAY):
        runner = ForkRunner(
            source,
            target,
            scorer,
            expected=parse_or_keep(expected) if is_structured else expected,
            pass_at=pass_at,
            setup=setup,
            stand_ins=parse_stand_ins(stand_in),
            allow=allow or (),
            allow_hosts=allow_host or (),
        )
        result = find_deciding_step(runner, max_forks, max_cost)
    if json:
        print_json(result)
    else:
        _show(result, runner.trace, source)


def _show(result: DecidingStep, trace: Trace, source: str) -> None:
    import shlex

    from ..core.display import dollars, plural, shorten
    from ..harness.replays import step_action, step_outcome
    from ..problems.deciding_step import caveats, conclusion, findings

    show(conclusion(result))
    if span := next((each for each in reversed(trace.steps) if each.step == result.step), None):
        show(f"  {shorten(step_action(span), MAX_STEP_TEXT)}: {shorten(step_outcome(span), MAX_STEP_TEXT)}")
    show("", *findings(result), *caveats(result))
    if result.by_step:
        columns = ["steps kept", "succeeded", "failed", *(["blocked"] if result.blocked else [])]
        rows = [(each.step - 1, each.succeeded, each.failed, each.blocked) for each in result.by_step]
        show("")
        if result.step:
            show("All forks, including those that chose the step and so are not in its rates:")
        show_table(columns, [list(map(str, row[: len(columns)])) for row in rows], numbers=columns)
    note(f"Ran {plural(result.forks, 'fork')} (cost: {dollars(result.cost_usd, result.unpriced_calls)}).")
    if result.passing_fork:
        note(f"To compare with a fork that succeeded: checkrein diff {shlex.quote(source)} {result.passing_fork[:12]}")
