"""The Run page, which shows one run's report and lists its trials, lowest score first."""

from ...core.display import duration, shorten
from ...core.jsontext import to_text
from ...evals.reports.blocks import Grid, Paragraph
from ...evals.reports.figures import cost_text, score_text
from ...evals.runs.run import stored_runs
from ...evals.runs.trial import Trial
from .. import view
from ..elements import badge, heading, link, page_header, pager, primary_score, table, text_block
from ..markup import Content, Html, show, tag

PAGE_SIZE = 25


def draw() -> None:
    (run,), start = stored_runs([view.get("name")]), view.offset()
    places = {"Its traces": "traces", "Its cost": "cost", "Over time": "overview"}
    chips = [link(text, view.to_unfiltered(page, run=run.name), "chip") for text, page in places.items()]
    show(
        page_header("How did this run do?", [f"{shorten(run.name, 60)}: ", tag("span.light", primary_score(run), ".")]),
        tag("div.chips.spaced", chips) if any(trial.trace_id for trial in run.trials) else None,
        map(_report_part, run.report()),
    )
    score = next(iter(run.info.scores), "")
    trials = sorted(run.counted_trials, key=lambda trial: (trial.score(score) is None, trial.score(score) or 0))
    headers = ["Case", "Input and output", score or "Score", "Time", "Cost"]
    pass_fail = bool(score and run.scores[score].pass_hat_k)
    rows = (_row(trial, score, pass_fail) for trial in trials[start : start + PAGE_SIZE])
    show(
        heading("Trials", "Lowest score first."),
        table(headers, rows, numbers=headers[2:]),
        pager(len(trials), PAGE_SIZE, start),
    )
    if (code := run.info.code) and code.packages:
        show(heading("Packages", "Installed where the target ran."), text_block(code.package_list, folded=True))


def _report_part(part: Paragraph | Grid) -> Html:
    if isinstance(part, Paragraph):
        return tag("p.text.muted", part.text)
    return table([*map(str.capitalize, part.headers)], part.rows, [*map(str.capitalize, part.numbers)])


def _row(trial: Trial, score: str, pass_fail: bool) -> list[Content]:
    value = trial.score(score)
    given, got = ("" if text is None else shorten(to_text(text), 300) for text in (trial.input, trial.output))
    case = tag("span", shorten(trial.case, 30), title=trial.case)
    answer = tag("div.error", trial.error) if trial.error else tag("div.muted", got)
    reason = shorten(trial.reasons.get(score, ""), 300)
    passed = badge("pass", "good") if value else badge("fail", "bad")
    return [
        link(case, view.to("trace", id=trial.trace_id) if trial.trace_id else None, "nowrap"),
        tag("div.preview", tag("div", given), answer, tag("i.muted", reason, title=reason) if reason else None),
        badge("missing", "warn") if value is None else passed if pass_fail else score_text(value, False),
        duration(trial.latency_ms),
        cost_text(trial.cost_usd, trial.cost_notes),
    ]
