"""The Runs page: the list of evaluation runs, and their quality against their cost."""

from ...core.backend import use
from ...core.display import count, plural, shorten
from ...evals.reports.figures import cost_text
from ...evals.runs.run import Run, stored_runs
from ...evals.runs.run_log import RunListing, RunLog
from .. import view
from ..charts import version_of
from ..elements import link, page_header, pager, primary_score, table, version
from ..markup import Content, show, tag
from ..panels import welcome
from ..panels.quality_chart import default_baseline, quality_against_cost

QUESTION = "How did each run do?"
PAGE_SIZE = 10
_HEADERS = ["Run", "Created", "Cases", "Trials", "Score (95% interval)", "Cost per task", ""]


def draw() -> None:
    listed, start = use(RunLog).runs(), view.offset()
    if not listed:
        return welcome.first_runs(QUESTION, "This workspace has no runs yet.")
    shown = listed[start : start + PAGE_SIZE]
    runs = stored_runs(run.info.name for run in shown)
    latest = [" The latest is ", shorten(runs[0].name, 60), ": ", primary_score(runs[0]), "."] if not start else None
    rows = (_row(run, default_baseline(listing, listed)) for run, listing in zip(runs, shown, strict=True))
    show(
        page_header(QUESTION, [f"{plural(len(listed), 'run')}.", tag("span.light", latest)]),
        table(_HEADERS, rows, numbers=_HEADERS[2:]),
        pager(len(listed), PAGE_SIZE, start),
    )
    if runs and runs[0].info.scores:
        quality_against_cost(listed, runs, runs[0].info.scores[0])
    return None


def _row(run: Run, other: RunListing | None) -> list[Content]:
    traced = any(trial.trace_id for trial in run.trials)
    about = [text for text in (run.info.version, run.info.dataset or run.info.source) if text and text != run.name]
    details = view.to("run", name=run.name)
    pair = [run.info, *([other.info] if other else [])]
    names = [info.name for info in sorted(pair, key=lambda info: info.created_ns)]
    return [
        tag("div.preview", link(version(version_of(run.info), run.name), details), tag("div.muted", " · ".join(about))),
        tag("span.nowrap", view.format_time(run.info.created_ns)[:-3]),
        f"{len(run.cases) - len(run.skipped):,} of " * bool(run.skipped) + count(len(run.cases)),
        link(count(len(run.counted_trials)), view.to_unfiltered("traces", run=run.name) if traced else None),
        link(primary_score(run), details),
        link(
            cost_text(run.cost.per_trial_usd, run.cost.notes),
            view.to_unfiltered("cost", run=run.name) if traced else None,
        ),
        link("Compare", view.to("compare", baseline=names[0], candidate=names[1])) if other else None,
    ]
