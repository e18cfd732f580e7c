"""`checkrein replay` and `checkrein diff`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import CheckreinError
from .output import JsonFlag, note, print_json, running_users_code, show, show_table

if TYPE_CHECKING:
    from ..harness.replays.differences import StepDifference
    from ..harness.replays.runner import Replay
    from ..tracing.traces.trace import Trace

TraceRef = Annotated[str, typer.Argument(metavar="ID|FILE", help="A trace's id, or a file from `trace --save`.")]
AllowHost = Annotated[
    list[str] | None, typer.Option(metavar="HOST[:PORT]", help="Let the task really connect to this host. Repeatable.")
]

MAX_DIFF_LINES = 40


def replay(
    source: TraceRef,
    target: Annotated[str | None, typer.Option(help="Run this agent against the recording.")] = None,
    fork: Annotated[int | None, typer.Option(metavar="STEP", help="Go live from this step.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="V", help="Use this version, not the recorded one.")] = None,
    model: Annotated[str | None, typer.Option(help="The model for a fork's live steps.")] = None,
    result: Annotated[str | None, typer.Option(help="The result of the tool call at the fork.")] = None,
    instruct: Annotated[str | None, typer.Option(help="A message to add at the fork.")] = None,
    allow: Annotated[list[str] | None, typer.Option(metavar="TOOL", help="Let this tool really run.")] = None,
    allow_host: AllowHost = None,
    lenient: Annotated[bool, typer.Option("--lenient", help="Show each difference, and go on.")] = False,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the new trace as a file.")] = None,
    json: JsonFlag = False,
) -> None:
    """Step through a trace, or run today's code against it. The exit status is 1 if that diverges."""

    from ..harness.replays.recording import load_source
    from ..harness.replays.runner import replay as run_replay

    loaded = load_source(source)
    if target is None:
        if fork is not None or prompt or model or result or instruct or allow or allow_host or lenient or save:
            raise CheckreinError("These options run code. Name the agent with --target module:attribute.")
        _step_through(loaded.recording.trace, json)
        return
    edits: dict[str, Any] = {"prompt": prompt, "model": model, "result": result, "instruction": instruct}
    with running_users_code():
        done = run_replay(
            loaded, target, fork=fork, allow=allow or (), allow_hosts=allow_host or (), lenient=lenient, **edits
        )
    if save:
        done.save(save)
        note(f"Saved the new trace as {save}.")
    _report(done, fork, json)
    raise typer.Exit(int(done.diverged_at is not None or (fork is not None and done.status != "completed")))


def diff(old: TraceRef, new: TraceRef, json: JsonFlag = False) -> None:
    """Align two traces, and show the first step where they part."""
    from ..core.display import count, duration, shorten
    from ..core.jsontext import to_text
    from ..harness.replays.recording import read_trace
    from ..harness.replays.trace_diff import diff_traces, step_action, step_outcome
    from ..tracing.queries.cost_text import format_trace_cost

    traces = [read_trace(each)[0] for each in (old, new)]
    found = diff_traces(*traces)
    parted_at = found.differences[0].step if found.differences else None
    if json:
        steps = [{"old": p.old and p.old.step, "new": p.new and p.new.step, "same": p.is_same} for p in found.pairs]
        sides = dict(zip(("old", "new"), map(_summary, traces), strict=True))
        print_json({"diverged_at": parted_at, "differences": found.differences, "steps": steps} | sides)
        return
    show(f"They part at step {parted_at}." if parted_at else "Their steps are the same.")
    _show_differences(found.differences)
    ids = [trace.trace_id[:12] for trace in traces]
    lines = [
        [" " if pair.is_same else "≠"]
        + [shorten(f"{s.step}. {step_action(s)}: {step_outcome(s)}", 70) if s else "" for s in (pair.old, pair.new)]
        for pair in found.pairs
    ]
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
    for name in dict.fromkeys(name for trace in traces for name in trace.scores):
        rows.append([name, *(f"{trace.scores[name]:g}" if name in trace.scores else "-" for trace in traces)])
    show("")
    show_table([" ", *ids], rows)


def _step_through(trace: Trace, as_json: bool) -> None:
    from ..core.jsontext import to_text
    from ..core.terminal import literal_text
    from ..harness.replays.trace_diff import step_action, step_outcome

    if as_json:
        steps = [{"step": s.step, "action": step_action(s), "outcome": step_outcome(s)} for s in trace.steps]
        print_json(_summary(trace) | {"diverged_at": None, "live_calls": 0, "steps": steps})
        return
    pauses = sys.stdin.isatty() and sys.stdout.isatty()
    show(f"Input: {to_text(trace.input)}", *(["Enter shows the next step."] if pauses else []))
    for span in trace.steps:
        input() if pauses else show("")
        show(literal_text(f"Step {span.step} of {len(trace.steps)}: {step_action(span)}", "bold"), step_outcome(span))
    show("", f"The task {trace.status}. To run your code against it, add --target module:attribute.")


def _report(done: Replay, fork: int | None, as_json: bool) -> None:
    from ..core.display import plural
    from ..core.jsontext import to_text
    from ..tracing.queries.cost_text import format_trace_cost

    if as_json:
        fields = ("diverged_at", "live_calls", "output", "trace_id", "status", "reason", "differences", "blocked")
        print_json({name: getattr(done, name) for name in fields} | {"cost_usd": done.trace.cost_usd})
        return
    if done.diverged_at:
        show(f"The replay diverged at step {done.diverged_at}.")
        _show_differences(done.differences)
    else:
        how = f"The fork at step {fork}" if fork else "The replay matched the recording at every step, and"
        show(f"{how} {done.status}. {done.reason or ''}".strip())
    if done.output is not None:
        show("", f"Output: {to_text(done.output)}")
    cost = format_trace_cost(done.trace)
    note(f"{plural(done.live_calls, 'live call')}, {cost}. The new trace is {done.trace_id[:12]}.")
    for name in dict.fromkeys(done.blocked):
        note(f"{name} was asked for with new arguments, and did not run. --allow {name} lets it.")


def _show_differences(differences: list[StepDifference]) -> None:
    from ..core.terminal import literal_text

    for each in differences:
        lines = each.lines()
        show("", literal_text(f"Step {each.step} differs in {each.what}:", "bold"))
        show(*(literal_text(line, {"+": "green", "-": "red"}.get(line[0], "")) for line in lines[:MAX_DIFF_LINES]))
        if len(lines) > MAX_DIFF_LINES:
            show(f"… and {len(lines) - MAX_DIFF_LINES} more lines, which --json gives.")


def _summary(trace: Trace) -> dict[str, Any]:
    return {
        name: getattr(trace, name) for name in ("trace_id", "status", "output", "cost_usd", "duration_ms", "scores")
    }
