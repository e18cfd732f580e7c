"""The cases whose score moved, with both outputs side by side."""

from ...core.display import plural, shorten
from ...core.errors import NotFoundError
from ...evals.comparisons.comparison import Comparison
from ...evals.comparisons.report import case_score_text
from ...evals.comparisons.results import CaseChange
from ...evals.runs.run import Run
from ...evals.runs.trial import Trial
from ...tracing.conversation import first_difference, turns
from ...tracing.store import load_trace
from .. import view
from ..colours import version_of
from ..markup import Content, Html, show, tag
from ..parts import badge, heading, link, pager, text_block, version
from .slices import chosen_slice
from .transcript import transcript

PAGE_SIZE = 5
MAX_TURNS = 500
_KINDS = {"worse": "got worse", "better": "got better", "flaky": "flaky"}


def changed_cases(comparison: Comparison) -> None:
    part = chosen_slice(comparison)
    cases = set(part.cases if part else comparison.paired)
    changes = [change for change in comparison.changes if change.case in cases]
    kinds = {
        "worse": [change for change in changes if change.difference < 0],
        "better": [change for change in reversed(changes) if change.difference > 0],
        "flaky": [change for change in comparison.flaky_changes if change.case in cases],
    }
    shown = view.get("cases") if view.get("cases") in kinds else next((kind for kind in kinds if kinds[kind]), "worse")
    listed, start = kinds[shown], view.offset()
    tabs = [
        link(
            f"{len(kinds[kind]):,} {words}",
            view.here(cases=kind, offset=None, open=None),
            "chip.current" if kind == shown else "chip",
        )
        for kind, words in _KINDS.items()
        if kind != "flaky" or kinds[kind]
    ]
    same = f"{plural(len(cases) - sum(map(len, kinds.values())), 'case')} stayed the same."
    about_flaky = " A flaky case's own repeats disagree as much as the versions do." * (shown == "flaky")
    every_case = view.here(slice=None, offset=None)
    only = link(f"Only {shorten(part.key, 30)} {shorten(part.value, 50)} ✕", every_case, "chip") if part else None
    show(
        heading("Which cases changed?", only),
        tag("div.chips", tabs, tag("span.muted", same, about_flaky)),
        (_card(comparison, change) for change in listed[start : start + PAGE_SIZE]),
        None if listed else tag("div.card.muted", "There is no such case."),
        pager(len(listed), PAGE_SIZE, start),
    )


def _card(comparison: Comparison, change: CaseChange) -> Html:
    old, new = change.baseline_trial, change.candidate_trial
    is_open = view.get("open") == change.case
    given = {
        "Input": old.input if new.input is None else new.input,
        "Expected": old.expected if new.expected is None else new.expected,
    }
    fields = [[tag("span.muted", name), text_block(value)] for name, value in given.items() if value is not None]
    toggle = link(
        "Show only the outputs" if is_open else "Show where they part",
        view.here(open=None if is_open else change.case),
        "end",
    )
    both_traced = bool(old.trace_id and new.trace_id)
    remark, bodies = _conversations(old, new) if is_open and both_traced else (None, [_output(old), _output(new)])
    tones = ("", "") if change.flaky else ("good", "bad") if change.difference < 0 else ("bad", "good")
    before = badge(case_score_text(change.baseline, comparison.metrics[0]), tones[0])
    after = badge(case_score_text(change.candidate, comparison.metrics[0]), tones[1])
    sides = [_side(comparison.baseline, old, before, bodies[0]), _side(comparison.candidate, new, after, bodies[1])]
    return tag(
        "div.card",
        tag(
            "div.byline",
            tag("b", f"Case {shorten(change.case, 100)}", title=change.case),
            toggle if both_traced else None,
        ),
        tag("div.fields", fields),
        tag("div.sides", sides),
        tag("div.muted", remark),
    )


def _side(run: Run, trial: Trial, score: Html, body: Content) -> Html:
    trace = link("Open trace →", view.to("trace", id=trial.trace_id), "end") if trial.trace_id else None
    name = tag("b", version(version_of(run.info), run.name))
    return tag("div.side", tag("div.byline", name, score, trace), body)


def _output(trial: Trial) -> Content:
    if trial.output is None and not trial.error:
        return tag("span.muted", "No output was recorded.")
    error = tag("div.text.error", trial.error) if trial.error else None
    return [error, None if trial.output is None else text_block(trial.output)]


def _conversations(old: Trial, new: Trial) -> tuple[Content, list[Content]]:
    try:
        traces = [load_trace(trial.trace_id or "") for trial in (old, new)]
    except NotFoundError as error:
        return str(error), [_output(old), _output(new)]
    said = [list(turns(trace))[:MAX_TURNS] for trace in traces]
    what, parting = first_difference(said[0], said[1])
    remark = f"The outline marks the first {what} that differs." if any(parting) else "The conversations are the same."
    steps = link("Diff them step by step →", view.to("diff", id=old.trace_id, other=new.trace_id))
    return [remark, " ", steps], [transcript(*side) for side in zip(traces, said, parting, strict=True)]
