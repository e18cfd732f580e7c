"""The Prompts page, which lists a prompt's versions with their labels, rollouts, run results and production metrics.

It also shows the text of one version, and how that text differs from another version's.
"""

from collections import defaultdict
from dataclasses import replace

import streamlit as st

from ...core.backend import use
from ...core.display import count, duration, plural, shorten
from ...evals.comparisons.run_choice import comparable_runs
from ...evals.reports.figures import score_text
from ...evals.runs.run import Run
from ...evals.runs.run_log import RunLog
from ...evals.runs.trial import RunInfo
from ...rollouts import Rollouts, RolloutStatus
from ...rollouts.report import latest_by_version, short_state
from ...tracing import names
from ...tracing.queries.records import TaskStats
from ...tracing.store import Store
from ...versions.files import format_prompt_file
from ...versions.prompt import Prompt
from ...versions.registry import PRODUCTION, PromptRegistry, RegisteredVersion
from .. import view
from ..elements import badge, figures_cost, link, page_header, pager, primary_score, prompt_diff, table, version
from ..filters import condition, period_filter
from ..markup import Content, show, tag
from ..panels import welcome

QUESTION = "Which version is live, and how does each perform?"
PAGE_SIZE = 8
_HEADERS = ["Version", "Latest eval run", "Live tasks", "Failed", "p95 latency", "Cost per task", "Live score"]
_TONES = {"running": "warn", "rolled_back": "bad"}


def draw() -> None:
    registered = use(PromptRegistry).versions()[::-1]
    if not registered:
        return welcome.first_prompt(QUESTION)
    top = st.container()
    chooser, period, _ = st.columns([3, 6, 2])
    known = {name: name for name in sorted({entry.prompt.name for entry in registered})}
    with chooser:
        default = view.get("version").partition("@")[0] or next(iter(known))
        name = view.select("Prompt", "prompt", known, default=default, resets=["version", "against"])
    with period:
        task_filter = replace(period_filter("Live traffic of"), where={"purpose": [names.PRODUCTION]})
    entries = use(PromptRegistry).versions(name)[::-1]
    rollouts = latest_by_version(status for status in use(Rollouts).statuses() if status.rollout.name == name)
    with top:
        show(page_header(QUESTION, _sentence(name, entries, next(iter(rollouts.values()), None))))
    live, start = use(Store).by_version(task_filter), view.offset()
    runs: dict[str | None, list[RunInfo]] = defaultdict(list)  # by version, newest first
    for run in use(RunLog).runs():
        runs[run.info.version].append(run.info)
    rows = (
        _row(entry, runs[entry.prompt.ref], live.get(entry.prompt.ref, TaskStats()), rollouts.get(entry.prompt.ref))
        for entry in entries[start : start + PAGE_SIZE]
    )
    caveat = "Versions served different traffic at different times, so their live figures are not a fair comparison."
    show(
        table(_HEADERS, rows, numbers=_HEADERS[2:]),
        pager(len(entries), PAGE_SIZE, start),
        tag("p.muted", caveat) if sum(entry.prompt.ref in live for entry in entries) > 1 else None,
    )
    _text_and_diff([entry.prompt for entry in entries], runs)
    return None


def _sentence(name: str, entries: list[RegisteredVersion], latest: RolloutStatus | None) -> Content:
    place = next((place for place, entry in enumerate(entries) if PRODUCTION in entry.labels), None)
    if place is None:
        return f"{name} has {plural(len(entries), 'version')}, and none has the label {PRODUCTION}."
    rest: Content = "It is the latest."
    if latest and latest.rollout.state in _TONES and latest.rollout.baseline_ref == entries[place].prompt.ref:
        rest = [f"{latest.rollout.candidate_ref}: ", _rollout_link(short_state(latest.rollout), latest), "."]
    elif place:
        rest = f"{plural(place, 'later version')} {'is' if place == 1 else 'are'} registered."
    return [f"{entries[place].prompt.ref} is in production. ", tag("span.light", rest)]


def _rollout_link(content: Content, status: RolloutStatus) -> Content:
    return link(content, view.to("rollouts", rollout=status.rollout.id))


def _rollout(status: RolloutStatus) -> Content:
    """Return a badge with a rollout's state, linked to the rollout. If it was rolled back, also say when and why."""
    rollout = status.rollout
    state = _rollout_link(badge(short_state(rollout), _TONES.get(rollout.state, "")), status)
    cause = f"{view.format_time(rollout.changed_ns)[:-3]}: {shorten(status.reason, 80)}"
    return [state, tag("div.muted", cause) if rollout.state == "rolled_back" else None]


def _row(entry: RegisteredVersion, runs: list[RunInfo], live: TaskStats, status: RolloutStatus | None) -> list[Content]:
    ref, run = entry.prompt.ref, runs[0].name if runs else None

    def traces(content: Content, page: str = "traces", **more: view.Value) -> Content:
        where = [condition("version", ref), condition("purpose", names.PRODUCTION)]
        scope = {name: view.get(name) for name in ("since", "until")}
        return link(content, view.to_unfiltered(page, where=where, **scope, **more)) if live.tasks else "-"

    scores = [
        [f"{shorten(name, 16)} ", tag("b", score_text(score.mean, score.pass_fail))]
        for name, score in live.scores.items()
    ]
    labels = (badge(label, "good" if label == PRODUCTION else "") for label in entry.labels)
    return [
        [
            link(version(ref), view.here(version=ref, against=None)),
            labels,
            _rollout(status) if status else None,
            tag("div.muted", f"added {view.format_time(entry.added_ns)[:-3]}"),
        ],
        [link(primary_score(Run(*use(RunLog).load(run))), view.to("run", name=run)), tag("div.muted", shorten(run, 40))]
        if run
        else tag("span.muted", "Not evaluated"),
        traces(count(live.tasks)),
        traces(score_text(live.failure_rate, True), status="failed"),
        traces(duration(live.p95_ms), order="slowest"),
        traces(tag("div.stack", figures_cost(live, live.per_task_usd)), "cost"),
        traces([tag("div", score) for score in scores[:2]], "overview") if scores else "-",
    ]


def _text_and_diff(prompts: list[Prompt], runs: dict[str | None, list[RunInfo]]) -> None:
    refs = [prompt.ref for prompt in prompts]
    left, right = st.columns(2, gap="medium")
    with left:
        ref = view.select("The text of", "version", {r: r for r in refs}, default=refs[0], resets=["against"])
        prompt = use(PromptRegistry).get(ref)
        show(tag("div.pane.diff.data", tag("div.text", format_prompt_file(prompt))))
    others = [other for other in refs if other != ref]
    if not others:
        return
    with right:
        earlier = others[min(refs.index(ref) if ref in refs else 0, len(others) - 1)]
        against = view.select("What changed since", "against", {r: r for r in others}, default=earlier)
        show(prompt_diff(use(PromptRegistry).get(against), prompt))
        if chosen := comparable_runs(runs[against], runs[ref]):
            verdict = view.to("compare", baseline=chosen[0], candidate=chosen[1], by_score=chosen[2])
            show(link("Is it better? Compare their runs →", verdict))
        elif runs[against] and runs[ref]:
            show(tag("div.muted", "No two of their runs share a case and a score. Evaluate both on the same dataset."))
