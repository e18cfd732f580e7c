"""The Replay page: the input and output of each step of a trace, and a form to fork from a step."""

import json
import os
import shlex
import subprocess
import sys

import streamlit as st

from ...core.backend import use
from ...core.display import duration, plural, shorten
from ...core.errors import CheckreinError
from ...core.jsontext import to_json
from ...core.targets import COMMAND_PREFIX, is_program
from ...core.workspace import current_workspace
from ...evals.runs.run_log import RunLog
from ...harness.programs import program_requests
from ...harness.replays.recording import Recording
from ...harness.replays.tool_checks import command_tools
from ...tracing import names
from ...tracing.traces.conversation import ConversationTurn, branch_of, input_turns, is_side_call
from ...tracing.traces.trace import Trace, TraceSpan
from ...versions.registry import PromptRegistry
from .. import view
from ..actions import ActionResult, Fields, Form
from ..elements import error_block, heading, link, page_header, text_block
from ..markup import Content, Html, show, tag
from ..panels.transcript import trace_in_view, trace_tabs, transcript

QUESTION = "What went into this step, and what came out?"
NEIGHBOURS = 3  # steps linked on each side of the current one
MAX_MINUTES = 10
AS_RECORDED = "As recorded"


def draw() -> None:
    trace = trace_in_view()
    steps = trace.steps
    if not steps:
        return show(page_header(QUESTION, "This trace has no model call and no tool call."), trace_tabs(trace))
    place = next((n for n, span in enumerate(steps) if str(span.step) == (view.get("step") or "1")), None)
    if place is None:
        raise CheckreinError(f"The trace has no step {view.get('step')!r}. Its steps are 1 to {len(steps):,}.")
    span = steps[place]
    took = f"{'failed after' if span.error else 'took'} {duration(span.duration_ms)}"
    did = f"{_describe_role(trace, span)}: {_title(span)} {took}."
    show(
        page_header(
            QUESTION, [f"Step {span.step} of {len(steps):,}", tag("span.light", did)], "bad" if span.error else ""
        ),
        trace_tabs(trace),
        _stepper(steps, place),
        tag("div.sides.short", _model_call(trace, span) if span.call == "model" else _other_call(span)),
    )
    return _draw_fork_form(trace, span)


def _describe_role(trace: Trace, span: TraceSpan) -> str:
    if names.INTERNAL_STEP in span.span.attributes:
        return ", an internal step"
    branch = branch_of(span, trace)
    return ", a side call outside the conversation" if is_side_call(span) else f", on branch {branch}" if branch else ""


def _title(span: TraceSpan) -> str:
    return shorten(span.facts.get("model") or span.name if span.call == "model" else span.name, 40)


def _stepper(steps: list[TraceSpan], place: int) -> Html:
    def to(other: int) -> str | None:
        return view.here(step=steps[other].step) if 0 <= other < len(steps) else None

    first = max(min(place - NEIGHBOURS, len(steps) - 2 * NEIGHBOURS - 1), 0)
    near = [
        link(
            [
                tag("span.muted", f"{span.step} "),
                tag("b.error", "✕ ") if span.error else None,
                "side call" if is_side_call(span) else "model" if span.call == "model" else shorten(span.name, 16),
            ],
            to(other),
            "chip.current" if other == place else "chip",
        )
        for other, span in enumerate(steps[first : first + 2 * NEIGHBOURS + 1], first)
    ]
    return tag("div.chips.stepper", link("← Back", to(place - 1), "chip"), link("Next →", to(place + 1), "chip"), near)


def _model_call(trace: Trace, span: TraceSpan) -> Content:
    sent = input_turns(span)
    replies = [
        ConversationTurn(message, span) for message in span.output_messages or [{"role": "assistant", "content": ""}]
    ]
    return [
        tag("div", heading("The model was sent"), transcript(trace, sent, sent[-1] if sent else None)),
        tag("div", heading("It replied"), transcript(trace, replies)),
    ]


def _other_call(span: TraceSpan) -> Content:
    given, got = (span.arguments, span.result) if span.call == "tool" else (span.input, span.output)

    def pane(value: object, error: str | None = None) -> Html:
        if error:
            return tag("div.pane.talk", error_block(error))
        return tag("div.pane.talk", tag("span.muted", "Nothing was recorded.") if value is None else text_block(value))

    return [tag("div", heading("Input"), pane(given)), tag("div", heading("Output"), pane(got, span.error))]


def _draw_fork_form(trace: Trace, span: TraceSpan) -> None:
    if requests := program_requests(trace):
        _draw_fork_command(trace, span, is_command=requests[0].span.attributes[names.PROGRAM] == "command")
        return
    remark = "Earlier steps come from the trace. This one and the rest run live, and are billed. No write tool runs."
    show(heading(f"Fork from step {span.step}", remark))
    targets = {name: ref for name, ref in current_workspace().settings.targets.items() if not is_program(ref)}
    agent = trace.top.facts.get("agent")
    if not targets:
        show(tag("span", "A fork runs only an agent that checkrein.toml names. Add yours as below, and reload."))
        line = map(to_json, (agent or "support", _target_of_run(trace) or "agent.py:agent"))
        st.code(f"[targets]\n{' = '.join(line)}", "toml", width=700)
        return

    def fork(fields: Fields) -> ActionResult:
        options = {**fields, "target": targets[fields["target"]], "model": fields["model"].strip()}
        return _run_fork(trace.trace_id, options | {"fork": str(span.step)})

    form = Form(f"fork-{trace.trace_id}-{span.step}")
    with st.form(form.key, border=False):
        left, middle, right = st.columns(3)
        with left:
            form.select("Agent", "target", {name: name for name in sorted(targets, key=lambda name: name != agent)})
        with middle:
            form.select("Prompt", "prompt", {"": AS_RECORDED} | {ref: ref for ref in _registered_versions(trace)})
        right.text_input("Model", placeholder=AS_RECORDED, key=form.field("model"))
        is_tool = span.call == "tool"
        *boxes, button = st.columns([4, 4, 1.3] if is_tool else [8, 1.3], vertical_alignment="bottom")
        hint = "The model reads it at its next call"
        boxes[0].text_input("Add an instruction", placeholder=hint, key=form.field("instruct"))
        if is_tool:
            hint = "What the tool should have returned"
            boxes[1].text_input("Replace the tool's result", placeholder=hint, key=form.field("result"))
        button.form_submit_button("Fork", type="primary", width="stretch", **form.button("fork", fork))


def _draw_fork_command(trace: Trace, span: TraceSpan, is_command: bool) -> None:
    """Show the command line that forks `trace` at `span`, for a trace that a program target made.

    The page offers no button for this, because a program's tools really run in a fork, even those that write.
    """
    reason = (
        "A command's tools really run in a fork. If that is safe, run this in the command's folder."
        if is_command
        else "An HTTP target cannot be forked. Name a command that runs the same agent. Its tools really run."
    )
    show(heading(f"Fork from step {span.step}"), tag("span", reason))
    target = (_target_of_run(trace) if is_command else None) or f"{COMMAND_PREFIX}COMMAND"
    allowed = [f"--allow={name}" for name in command_tools(Recording(trace))]
    line = ["checkrein", "replay", trace.trace_id[:12], "--target", target, f"--fork={span.step}", *allowed]
    st.code(shlex.join(line), "sh", wrap_lines=True)


def _target_of_run(trace: Trace) -> str | None:
    """Return the target of the evaluation run that made `trace`, or None if that is not known."""
    recipes = (run.info.recipe for run in use(RunLog).runs() if run.info.name == trace.top.facts.get("run"))
    return next((recipe.target for recipe in recipes if recipe), None)


def _registered_versions(trace: Trace) -> list[str]:
    """Return the `name@version` of every registered version of the prompts that `trace` used.

    Visitors must choose from this list. A typed reference is not accepted, because it could be a file path on the
    server.
    """
    used = {span.facts["version"].partition("@")[0] for span in trace.spans if span.facts.get("version")}
    return [entry.prompt.ref for entry in reversed(use(PromptRegistry).versions()) if entry.prompt.name in used]


def _run_fork(trace_id: str, options: dict[str, str]) -> ActionResult:
    """Run `checkrein replay` with `options` to fork the trace `trace_id`, and return the notice to show.

    The command runs in a child process, because a replay affects the whole process that it runs in.
    """
    workspace = current_workspace()
    flags = [f"--{name}={value}" for name, value in options.items() if value]
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "checkrein.cli", "replay", trace_id, "--json", *flags],
            cwd=workspace.project,
            env=os.environ | {"CHECKREIN_HOME": str(workspace.home), "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=MAX_MINUTES * 60,
        )
    except subprocess.TimeoutExpired as error:
        raise CheckreinError(f"The fork was stopped after {MAX_MINUTES} minutes. Use `checkrein replay`.") from error
    try:
        fork = json.loads(done.stdout)
    except ValueError as error:
        last = (done.stderr.strip().splitlines() or [f"It ended with the status {done.returncode}."])[-1]
        cause = done.stderr.rpartition("error: ")[2].strip() if done.returncode == 2 else last
        raise CheckreinError(f"The fork did not run. {cause}") from error
    held = f" Write tools held back: {', '.join(dict.fromkeys(fork['blocked']))}." * bool(fork["blocked"])
    message = f"The fork {fork['status']} after {plural(fork['live_calls'], 'live call')}.{held} {fork['reason'] or ''}"
    return ActionResult(message, lambda: view.to("diff", id=trace_id, other=fork["trace_id"]))
