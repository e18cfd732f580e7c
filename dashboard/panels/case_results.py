"""Showing one case's results in one run, and the reasons that scorers gave for a trial's scores."""

from statistics import fmean

from ...core.display import shorten
from ...evals.datasets.dataset import Case
from ...evals.reports.figures import score_text
from ...evals.runs.run_log import RunExcerpt
from ...evals.runs.trial import NOT_RUN, Trial
from .. import view
from ..charts import version_of
from ..elements import badge, link, text_block, version
from ..markup import Content, Html, tag

_CASE_CHANGED = "This run used a different version of the case, so its result does not apply."


def own_trials(case: Case, run: RunExcerpt) -> list[Trial]:
    """Return the trials of `case` in `run`. Leave out trials that ran with different content under the same case id."""
    return [trial for trial in run.trials if (trial.case, trial.case_hash) == (case.id, case.hash)]


def result_badge(case: Case, run: RunExcerpt) -> Content:
    """Return a badge that shows the primary score of `case` in `run`, or "-" if the run does not have the case.

    If the run has the case's id but with different content, as after an edit, the badge says "case changed" and shows
    no score.
    """
    if not (trials := own_trials(case, run)):
        is_changed = any(trial.case == case.id for trial in run.trials)
        return badge("case changed", hint=_CASE_CHANGED) if is_changed else "-"
    name = next(iter(run.info.scores), "")
    if not (values := [value for trial in trials if (value := trial.score(name)) is not None]):
        return badge("not run") if all(trial.error == NOT_RUN for trial in trials) else badge("missing", "warn")
    missing = badge(f"{len(trials) - len(values)} missing", "warn") if len(values) < len(trials) else None
    if tuple(run.info.ranges.get(name, (0, 1))) != (0, 1) or not set(values) <= {0, 1}:
        return [badge(score_text(fmean(values), False), hint=name), missing]
    passes = int(sum(values))
    text = f"{passes} of {len(values)} pass" if len(values) > 1 else "pass" if passes else "fail"
    return [badge(text, "good" if passes == len(values) else "warn" if passes else "bad", name), missing]


def result_card(case: Case, run: RunExcerpt) -> Html:
    """Return a card that shows the result of `case` in `run`.

    The card shows the answer from the case's worst trial, which is the one with the lowest primary score. If the case
    had different content in that run, the card shows the input and expected value that it had then, instead of an
    answer.
    """
    name, own = next(iter(run.info.scores), ""), own_trials(case, run)
    trial = min(own or run.trials, key=lambda trial: (trial.score(name) is None, trial.score(name) or 0))
    if own:
        body = [trial_output(trial), trial_reasons(trial, name)] if trial.error != NOT_RUN else None
    else:
        then = {"Its input then": trial.goal or trial.input, "Its expected value then": trial.expected}
        fields = [[tag("span", words), text_block(value)] for words, value in then.items() if value is not None]
        body = [tag("div.muted", _CASE_CHANGED, tag("div.fields", fields))]
    return tag(
        "div.card",
        tag(
            "div.byline",
            tag("b", link(version(version_of(run.info), run.info.name), view.to("run", name=run.info.name))),
            tag("span.muted", view.format_time(run.info.created_ns)[:-3]),
            tag("span.muted", shorten(name, 30)) if own else None,
            result_badge(case, run),
            link("Open trace →", view.to("trace", id=trial.trace_id), "end") if trial.trace_id else None,
        ),
        body,
    )


def trial_output(trial: Trial) -> Content:
    """Return HTML that shows a trial's error and its output, or a note if the trial has neither."""
    if trial.output is None and not trial.error:
        return tag("span.muted", "No output was recorded.")
    error = tag("div.text.error", trial.error) if trial.error else None
    return [error, None if trial.output is None else text_block(trial.output)]


def trial_reasons(trial: Trial, primary: str) -> Content:
    """Return one line for each reason that a scorer or judge gave for a score of `trial`.

    The reason for the score named `primary` comes first.
    """
    names = sorted(trial.reasons, key=lambda name: name != primary)
    return [reason_line(name, trial.reasons[name]) for name in names if trial.reasons[name]]


def reason_line(name: str, reason: str) -> Html:
    return tag("div.muted.call", text_block(f"{name}: {reason}"))
