"""The cases whose score moved, with both outputs side by side."""

from ...core.display import plural, shorten
from ...core.errors import NotFoundError
from ...evals.comparing.changes import CaseChange
from ...evals.comparing.comparison import Comparison
from ...evals.comparing.layout import case_score_text
from ...evals.run import Run
from ...evals.trial import Trial
from ...tracing.conversation import first_difference, turns
from ...tracing.store import load_trace
from .. import view
from ..colours import version_of
from ..markup import Content, Html, show, tag
from ..parts import badge, heading, link, pager, text_block, version
from .transcript import transcript

PAGE_SIZE = 5
MAX_TURNS = 500


def changed_cases(comparison: Comparison) -> None:
    worse = [change for change in comparison.changes if change.candidate < change.baseline]
    better = [change for change in reversed(comparison.changes) if change.candidate > change.baseline]
    same = comparison.cases - len(comparison.changes) - len(comparison.flaky)
    flaky = f", besides {plural(len(comparison.flaky), 'flaky case')}" if comparison.flaky else ""
    shows_better = view.get("cases") == "better" if view.get("cases") else bool(better and not worse)
    listed, start = better if shows_better else worse, view.offset()
    tabs = [
        link(
            f"{len(changes):,} got {word}",
            view.here(cases=word, offset=None, open=None),
            "chip.current" if changes is listed else "chip",
        )
        for word, changes in (("worse", worse), ("better", better))
    ]
    show(
        heading("Which cases changed?"),
        tag("div.chips", tabs, tag("span.muted", f"{plural(same, 'case')} stayed the same{flaky}.")),
        (_card(comparison, change) for change in listed[start : start + PAGE_SIZE]),
        None if listed else tag("div.card.muted", f"No case got {'better' if shows_better else 'worse'}."),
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
    metric, fell = comparison.metrics[0], change.candidate < change.baseline
    before = badge(case_score_text(change.baseline, metric), "good" if fell else "bad")
    after = badge(case_score_text(change.candidate, metric), "bad" if fell else "good")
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


def _conversations(old: Trial, new: Trial) -> tuple[str, list[Content]]:
    try:
        traces = [load_trace(trial.trace_id or "") for trial in (old, new)]
    except NotFoundError as error:
        return str(error), [_output(old), _output(new)]
    said = [list(turns(trace))[:MAX_TURNS] for trace in traces]
    what, parting = first_difference(said[0], said[1])
    remark = f"The outline marks the first {what} that differs." if any(parting) else "The conversations are the same."
    return remark, [transcript(*side) for side in zip(traces, said, parting, strict=True)]
