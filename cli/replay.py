"""`checkrein replay` and `checkrein diff`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import CheckreinError
from .options import parse_pairs
from .output import JsonFlag, note, print_json, running_users_code, show, show_table

if TYPE_CHECKING:
    from ..harness.replays.differences import StepDifference
    from ..harness.replays.runner import Replay
    from ..harness.replays.trace_diff import StepPair
    from ..tracing.traces.trace import Trace, TraceSpan

TraceRef = Annotated[str, typer.Argument(metavar="ID|FILE", help="A trace's id, or a file from `trace --save`.")]
AllowHost = Annotated[
    list[str] | None,
    typer.Option(
        metavar="HOST[:PORT]",
        help="Allow real network connections to this host, which are otherwise blocked. May be repeated.",
    ),
]

MAX_DIFF_LINES = 40


def replay(
    source: TraceRef,
    target: Annotated[
        str | None,
        typer.Option(help="Run this agent (file.py:name, module:name or cmd:COMMAND) against the recording."),
    ] = None,
    fork: Annotated[
        int | None, typer.Option(metavar="STEP", help="Replay up to this step, then continue with live model calls.")
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="V", help="Use this prompt version instead of the recorded one.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[OLD=]NEW",
            help="The model for the live steps of a fork. To replace several models, give OLD=NEW for each.",
        ),
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Set a model parameter for the live steps of a fork. May be repeated."),
    ] = None,
    result: Annotated[
        str | None, typer.Option(help="Use this text as the result of the tool call at the fork.")
    ] = None,
    instruct: Annotated[str | None, typer.Option(help="Add this message to the conversation at the fork.")] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="TOOL", help="Let this tool run live although it has side effects. May be repeated."),
    ] = None,
    allow_host: AllowHost = None,
    lenient: Annotated[
        bool, typer.Option("--lenient", help="Report every difference instead of stopping at the first.")
    ] = False,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the new trace to this file.")] = None,
    json: JsonFlag = False,
) -> None:
    """Step through a trace, or run your current code against its recording. Exits with 1 if the replay diverges."""

    from ..core.jsontext import parse_or_keep
    from ..harness.replays.recording import load_source
    from ..harness.replays.runner import replay as run_replay
    from ..tracing import names
    from ..tracing.sdk.observation import process_purpose

    loaded = load_source(source)
    if target is None:
        if fork is not None or any((prompt, model, param, result, instruct, allow, allow_host, lenient, save)):
            raise CheckreinError("These options need an agent to run. Add --target module:attribute.")
        _step_through(loaded.recording.trace, json)
        return
    edits: dict[str, Any] = {"prompt": prompt, "model": model, "result": result, "instruction": instruct}
    edits["params"] = {key: parse_or_keep(value) for key, value in parse_pairs("--param", param, "temperature=0.7")}
    with running_users_code(), process_purpose(names.REPLAY):
        done = run_replay(
            loaded, target, fork=fork, allow=allow or (), allow_hosts=allow_host or (), lenient=lenient, **edits
        )
    if save:
        done.save(save)
        note(f"Saved the new trace as {save}.")
    _report(done, fork, json)
    raise typer.Exit(int(done.diverged_at is not None or (fork is not None and done.status != "completed")))


def diff(old: TraceRef, new: TraceRef, json: JsonFlag = False) -> None:
    """Compare two traces step by step, and show where they first diverge."""
    from ..core.display import count, duration, shorten
    from ..core.jsontext import to_text
    from ..harness.replays.recording import read_trace
    from ..harness.replays.trace_diff import diff_traces
    from ..tracing.queries.cost_text import format_trace_cost
    from ..tracing.tracebacks import without_traceback

    traces = [read_trace(each)[0] for each in (old, new)]
    found = diff_traces(*traces)
    if json:
        sides = dict(zip(("old", "new"), map(_summary, traces), strict=True))
        steps = list(map(_pair_summary, found.pairs))
        print_json({"diverged_at": found.step, "differences": found.differences, "steps": steps} | sides)
        return
    show(f"The traces diverge at step {found.step}." if found.step else "The traces have the same steps.")
    _show_differences(found.differences)
    ids = [trace.trace_id[:12] for trace in traces]
    lines = [[" " if pair.is_same else "≠", _step_line(pair.old), _step_line(pair.new)] for pair in found.pairs]
    show("")
    show_table([" ", *ids], lines)
    rows = [
        ["status", *(trace.status for trace in traces)],
        ["output", *(shorten(to_text(trace.output), 200) if trace.output is not None else "-" for trace in traces)],
        ["cost", *(format_trace_cost(trace) for trace in traces)],
        ["tokens in", *(count(trace.tokens("input_tokens")) for trace in traces)],
        ["tokens out", *(count(trace.tokens("output_tokens")) for trace in traces)],
        ["time", *(duration(trace.duration_ms) for trace in traces)],
    ]
    if any(trace.top.error for trace in traces):
        rows.insert(1, ["error", *(shorten(without_traceback(trace.top.error or "-"), 200) for trace in traces)])
    for name in dict.fromkeys(name for trace in traces for name in trace.scores):
        rows.append([name, *(f"{trace.scores[name]:g}" if name in trace.scores else "-" for trace in traces)])
    show("")
    show_table([" ", *ids], rows)


def _step_line(span: TraceSpan | None) -> str:
    """Return the text for one step in the table that `checkrein diff` prints, or "" if `span` is None.

    If the step failed, its error is put on a separate line, so that long arguments cannot push the error out of view.
    """
    from ..core.display import shorten
    from ..harness.replays.trace_diff import step_action, step_outcome

    if span is None:
        return ""
    action = f"{span.step}. {'(replaced) ' * span.is_replaced}{step_action(span)}"
    if span.error:
        return f"{shorten(action, 70)}\n{shorten(step_outcome(span), 200)}"
    return shorten(f"{action}: {step_outcome(span)}", 70)


def _pair_summary(pair: StepPair) -> dict[str, Any]:
    summary: dict[str, Any] = {"same": pair.is_same}
    for side, span in (("old", pair.old), ("new", pair.new)):
        summary[side] = span and span.step
        summary[f"{side}_error"] = span and span.error
        summary[f"{side}_replaced"] = bool(span and span.is_replaced)
    return summary


def _step_through(trace: Trace, as_json: bool) -> None:
    """Print a trace's steps. At a terminal, wait for Enter before each."""
    from ..core.jsontext import to_text
    from ..core.terminal import literal_text
    from ..harness.replays.trace_diff import step_action, step_outcome

    if as_json:
        steps = [{"step": s.step, "action": step_action(s), "outcome": step_outcome(s)} for s in trace.steps]
        print_json(_summary(trace) | {"diverged_at": None, "live_calls": 0, "steps": steps})
        return
    pauses = sys.stdin.isatty() and sys.stdout.isatty()
    show(f"Input: {to_text(trace.input)}", *(["Press Enter for the next step."] if pauses else []))
    for span in trace.steps:
        input() if pauses else show("")
        show(literal_text(f"Step {span.step} of {len(trace.steps)}: {step_action(span)}", "bold"), step_outcome(span))
    show("", f"Task status: {trace.status}. To run your code against this trace, add --target module:attribute.")


def _report(done: Replay, fork: int | None, as_json: bool) -> None:
    """Print the outcome of a replay or a fork."""
    from ..core.display import plural
    from ..core.jsontext import to_text
    from ..tracing.queries.cost_text import format_trace_cost

    if as_json:
        fields = ("diverged_at", "live_calls", "output", "trace_id", "status", "reason", "differences", "blocked")
        print_json({name: getattr(done, name) for name in (*fields, "notes")} | {"cost_usd": done.trace.cost_usd})
        return
    if done.diverged_at:
        show(f"The replay diverged at step {done.diverged_at}.")
        _show_differences(done.differences)
    else:
        how = f"The fork at step {fork}" if fork else "The replay matched the recording at every step, and"
        show(f"{how} {done.status}. {done.reason or ''}".strip())
    if done.output is not None:
        show("", f"Output: {to_text(done.output)}")
    for each in done.notes:
        note(each)
    cost = format_trace_cost(done.trace)
    note(f"Made {plural(done.live_calls, 'live call')} (cost: {cost}). The new trace is {done.trace_id[:12]}.")
    for name in dict.fromkeys(done.blocked):
        note(f"{name} was called with new arguments, and did not run. Add --allow {name} to let it run.")


def _show_differences(differences: list[StepDifference]) -> None:
    from ..core.terminal import literal_text

    for each in differences:
        lines = each.lines()
        show("", literal_text(f"{each.heading}:", "bold"))
        show(*(literal_text(line, {"+": "green", "-": "red"}.get(line[0], "")) for line in lines[:MAX_DIFF_LINES]))
        if len(lines) > MAX_DIFF_LINES:
            show(f"… and {len(lines) - MAX_DIFF_LINES} more lines. Use --json for all.")


def _summary(trace: Trace) -> dict[str, Any]:
    return {
        name: getattr(trace, name) for name in ("trace_id", "status", "output", "cost_usd", "duration_ms", "scores")
    }
