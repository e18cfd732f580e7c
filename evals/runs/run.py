"""`Run`: one version's results over a dataset, loaded from the workspace or from a file, and its report."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from ...core.backend import use
from ...core.display import count, dollars, plural, shorten
from ...core.errors import CheckreinError, NotFoundError, format_validation_error
from ...core.files import read_text, write_text
from ...core.jsontext import to_json, to_text
from ...core.migrations import FORMAT_VERSION, KNOWN_FORMATS
from ..reports.blocks import Grid, Paragraph, Report
from ..reports.figures import cost_text, score_text
from ..reports.reported import Reported
from .notes import reuse_notes, stopping_notes
from .run_log import RunLog
from .trial import NOT_RUN, CostNote, Ending, RunInfo, Trial

if TYPE_CHECKING:
    import pandas as pd

    from ...tracing.queries.records import CostGroup
    from ..statistics.early_stopping import Sampling
    from .summary import CostSummary, ScoreSummary


FILE_MARKER = "checkrein_run"
ERRORS_SHOWN = 3
FAILED_CASES_SHOWN = 10
HIGHEST_K_SHOWN = 8
ENDINGS: dict[Ending, str] = {"goal_met": "met the goal", "gave_up": "gave up", "turn_limit": "ran out of turns"}


@dataclass(frozen=True, repr=False)
class Run(Reported):
    """The results of one version over a dataset. Printing it shows the report.

    Attributes:
        name: The run's name.
        trials: Every `Trial`, including those that are missing or were skipped.
        scores: A `ScoreSummary` for each score, by name. The primary score is first.
    """

    info: RunInfo
    trials: list[Trial]
    file: Path | None = field(default=None, compare=False)  # set if the run was read from a file

    @property
    def name(self) -> str:
        return self.info.name

    @cached_property
    def cases(self) -> dict[str, list[Trial]]:
        """The trials of each case, by case id."""
        cases = defaultdict(list)
        for trial in self.trials:
            cases[trial.case].append(trial)
        return dict(cases)

    @cached_property
    def skipped(self) -> frozenset[str]:
        """The ids of the cases that `until_decided` did not need to run. They do not count as missing."""
        return frozenset(t.case for t in self.trials if t.error == NOT_RUN) if self.info.stopped_early else frozenset()

    @cached_property
    def counted_trials(self) -> list[Trial]:
        """The trials of every case that was not skipped."""
        return [trial for trial in self.trials if trial.case not in self.skipped]

    @cached_property
    def sampling(self) -> Sampling:
        """How the number of cases in the run was decided, which selects the method for its confidence intervals.

        It is "fixed" for a run without `until_decided`. With `until_decided`, it is "stopped" if the run ended early,
        and "complete" if every case ran.
        """
        if not self.info.until_decided:
            return "fixed"
        return "stopped" if self.info.stopped_early or any(t.error == NOT_RUN for t in self.trials) else "complete"

    @cached_property
    def scores(self) -> dict[str, ScoreSummary]:
        """Each score's mean and 95% confidence interval, by name. The primary score is first."""
        from .summary import summarize_score

        cases = {case: trials for case, trials in self.cases.items() if case not in self.skipped}
        return {
            name: summarize_score(cases, name, self.info.ranges.get(name), self.sampling) for name in self.info.scores
        }

    @cached_property
    def cost(self) -> CostSummary:
        from .summary import summarize_cost

        return summarize_cost(self.counted_trials)

    @cached_property
    def user_cost(self) -> CostSummary | None:
        """The simulated user's cost, which `cost` excludes. None if no simulated user took part."""
        from .summary import summarize_cost

        played = [trial for trial in self.trials if trial.user_trace_ids]
        costs = [replace(trial, cost_usd=trial.user_cost_usd, cost_notes=trial.user_cost_notes) for trial in played]
        return summarize_cost(costs) if costs else None

    def to_dict(self) -> dict[str, Any]:
        """Summarize the run as plain data, without its trials.

        Returns:
            The object that `checkrein runs NAME --json` prints.
        """
        return vars(self.info) | {
            "cases": len(self.cases),
            "trials": len(self.trials),
            "skipped_cases": len(self.skipped),
            "reused_trials": sum(trial.reused_from is not None for trial in self.trials),
            "failed": sum(trial.outcome == "failed" for trial in self.trials),
            "scores": {name: vars(summary) for name, summary in self.scores.items()},
            "cost": vars(self.cost),
            "user_cost": vars(self.user_cost) if self.user_cost else None,
        }

    def to_pandas(self) -> pd.DataFrame:
        """Convert the trials to a table.

        Returns:
            A DataFrame with one row per trial, a column for each score, and a `meta.NAME` column for each metadata key.
        """
        import pandas as pd

        rows = []
        for trial in self.trials:
            fields = {key: value for key, value in vars(trial).items() if key not in ("scores", "metadata")}
            scores = {f"score.{name}" if name in fields else name: trial.score(name) for name in self.info.scores}
            metadata = {f"meta.{key}": value for key, value in trial.metadata.items()}
            rows.append({"case": trial.case, "trial": trial.trial} | scores | fields | metadata)
        return pd.DataFrame(rows)

    def save(self, path: str | Path) -> None:
        """Write the run to one JSON file that can be loaded without a workspace.

        The file holds the costs at the current prices, and later price changes do not affect them.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            CheckreinError: If the file cannot be written.
        """
        write_text(Path(path), to_json({FILE_MARKER: FORMAT_VERSION, "info": self.info, "trials": self.trials}) + "\n")

    def report(self) -> Report:

        return run_report(self)


def load_run(source: Run | str | Path) -> Run:
    """Load a run from the workspace or from a file.

    Args:
        source: A run's name, or the path of a file that `Run.save` or `checkrein eval --out` wrote. A string is tried
            as a name first. A `Run` is returned as it is.

    Returns:
        The run. If it comes from the workspace, its costs are computed at the current prices.

    Raises:
        CheckreinError: If there is no such run, or the file is not a saved run that this release can read.
    """
    if isinstance(source, Run):
        return source
    if isinstance(source, Path):
        return _read_file(source)
    try:
        return stored_runs([source])[0]
    except NotFoundError:
        if os.path.isfile(source) or source.endswith((".json", ".json.gz")):  # noqa: PTH113 (accepts any string)
            return _read_file(Path(source))
        raise


def stored_runs(names: Iterable[str]) -> list[Run]:
    """Load runs from the workspace, with costs at the current prices. Unlike `load_run`, never read a file."""
    return _with_costs([Run(*use(RunLog).load(name)) for name in names])


def is_run_file(document: Any) -> bool:
    """Return whether a file's parsed JSON is a saved run."""
    return isinstance(document, dict) and FILE_MARKER in document


def parse_run_file(document: dict[str, Any], path: Path) -> Run:
    if document[FILE_MARKER] not in KNOWN_FORMATS:
        raise CheckreinError(
            f"{path} is a run file of format {document[FILE_MARKER]!r}, and this checkrein reads up to format "
            f"{FORMAT_VERSION}. Upgrade checkrein."
        )
    try:
        return TypeAdapter(Run).validate_python(document | {"file": path})
    except ValidationError as error:
        raise CheckreinError(
            f"{path}: the run is damaged ({format_validation_error(error)[:300]}). "
            "Save it again with `checkrein eval --out`."
        ) from error


def _read_file(path: Path) -> Run:
    try:
        document, cause = json.loads(read_text(path)), f"it has no {FILE_MARKER!r} key"
    except (ValueError, RecursionError) as error:
        document, cause = None, f"it is not JSON: {error}"
    if not is_run_file(document):
        raise CheckreinError(
            f"{path} is not a run saved by `checkrein eval --out` ({cause}). "
            "For results from another tool, use `checkrein import FILE --run NAME` first."
        )
    return parse_run_file(document, path)


def _with_costs(runs: list[Run]) -> list[Run]:
    """Return the runs with each trial's cost, and its simulated user's cost, computed from the stored traces."""
    if not any(trial.trace_id for run in runs for trial in run.trials):
        return runs
    from ...tracing.queries.records import CostQuery, Filter
    from ...tracing.store import Store

    # A reused trial's trace names the run that made it.
    names = sorted({trial.reused_from or run.name for run in runs for trial in run.trials})
    wanted: list[dict[str, list[str | None]]] = [{}]
    if any(run.info.simulated_user for run in runs):
        wanted.append({"purpose": ["simulated_user"]})
    filters = [Filter(where={"run": [*names], **more}) for more in wanted]
    groups = {g.key: g for each in filters for g in use(Store).cost_groups(CostQuery(by=["trace"], filter=each))}

    def priced(trial: Trial) -> Trial:
        if trial.trace_id in groups:
            cost, notes = _summed([groups[trial.trace_id]])
            trial = replace(trial, cost_usd=cost, cost_notes=notes)
        if of_user := [groups[trace_id] for trace_id in trial.user_trace_ids if trace_id in groups]:
            cost, notes = _summed(of_user)
            trial = replace(trial, user_cost_usd=cost, user_cost_notes=notes)
        return trial

    return [Run(run.info, [priced(trial) for trial in run.trials]) for run in runs]


def _summed(groups: list[CostGroup]) -> tuple[float | None, list[CostNote]]:
    """Return `(total cost, notes)` for `groups`. The notes are caveats such as "inexact".

    If any call has no price, the total is None, and never a partial sum.
    """
    applies: dict[CostNote, bool] = {
        "unpriced": any(group.unpriced_calls for group in groups),
        "inexact": any(group.inexact_calls for group in groups),
        "estimated": any(group.estimated_calls for group in groups),
        "simulated": any("simulated" in group.sources for group in groups),
    }
    costs = [group.cost_usd for group in groups if group.cost_usd is not None]
    return sum(costs) if costs and not applies["unpriced"] else None, [note for note in applies if applies[note]]


RunRef = Run | str | Path  # a run, its name, or the path of its file


def run_report(run: Run) -> Report:
    """Build a run's report: what was run, its scores, its cost and its errors."""
    info = run.info
    origin = {"version": info.version, "commit": info.code and info.code.label, "target": info.target}
    origin |= {"dataset": info.dataset, "imported from": info.source}
    about = ", ".join(f"{label} {value}" for label, value in origin.items() if value)
    ran = f"{len(run.cases) - len(run.skipped):,} of " if run.skipped else ""
    title = f"{run.name}: {ran}{plural(len(run.cases), 'case')}, {plural(len(run.counted_trials), 'trial')}"
    report: Report = [Paragraph(title + (f" ({about})" if about else ""), "heading")]
    if run.scores:
        headers = ["score", "mean", "95% interval", "missing"]
        report.append(Grid(headers, [_score_row(name, score) for name, score in run.scores.items()], headers[1:]))
    if lines := [
        *_reliability_lines(run),
        *_cost_lines(run),
        *_user_lines(run),
        *_error_lines(run),
        *_unscored_lines(run),
        *_assertion_lines(run),
    ]:
        report.append(Paragraph("\n".join(lines)))
    if notes := [
        *stopping_notes(run.sampling, len(run.skipped), len(run.cases)),
        *reuse_notes(info, run.counted_trials),
    ]:
        report.append(Paragraph("\n".join(notes), "note"))
    return report


def _score_row(name: str, score: ScoreSummary) -> list[str]:
    mean, low, high = (score_text(value, bool(score.pass_hat_k)) for value in (score.mean, score.low, score.high))
    return [name, mean, "-" if score.low is None else f"{low} to {high}", count(score.missing)]


def _reliability_lines(run: Run) -> list[str]:
    return [
        f"{name}, chance that all k trials pass: "
        + ", ".join(f"pass^{k} {rate:.3f}" for k, rate in enumerate(score.pass_hat_k[:HIGHEST_K_SHOWN], 1))
        for name, score in run.scores.items()
        if score.pass_hat_k and len(score.pass_hat_k) > 1
    ]


def _cost_lines(run: Run) -> list[str]:
    cost = run.cost
    if cost.total_usd is None:
        return [f"Cost: {cost_text(None, cost.notes)}"] if cost.notes else []
    unknown = f", excluding {plural(cost.unknown_trials, 'trial')} of unknown cost" if cost.unknown_trials else ""
    reused = f" and {dollars(cost.reused_usd)} that earlier runs paid for reused trials" if cost.reused_usd else ""
    total = cost_text(cost.total_usd, cost.notes)
    return [f"Cost: {total}{reused}, or {dollars(cost.per_trial_usd)} per trial{unknown}"]


def _user_lines(run: Run) -> list[str]:
    if (cost := run.user_cost) is None:
        return []
    counts = Counter(trial.ending for trial in run.trials)
    ended = ", ".join(f"{said} in {plural(counts[name], 'trial')}" for name, said in ENDINGS.items() if counts[name])
    spent = f"Simulated user's cost, counted apart: {cost_text(cost.total_usd, cost.notes)}"
    return [spent, *[f"The simulated user {ended}."] * bool(ended)]


def _error_lines(run: Run) -> list[str]:
    errors = Counter(
        (t.outcome, shorten(t.error or "no cause recorded", 120))
        for t in run.counted_trials
        if t.outcome != "completed"
    )
    lines = [
        f"{plural(number, 'trial')} {outcome}: {error}" for (outcome, error), number in errors.most_common(ERRORS_SHOWN)
    ]
    if rest := sum(number for _, number in errors.most_common()[ERRORS_SHOWN:]):
        lines.append(f"{plural(rest, 'more trial')} did not complete, for other reasons.")
    return lines


def _assertion_lines(run: Run) -> list[str]:
    failed = {t.case: t for t in run.trials if t.score("assertions") == 0 and "assertions" in t.reasons}
    lines = [
        f"Case {shorten(trial.case, 40)} answered {shorten(to_text(trial.output), 80)!r}: "
        + shorten(trial.reasons["assertions"], 200)
        for trial in list(failed.values())[:FAILED_CASES_SHOWN]
    ]
    rest = len(failed) - len(lines)
    return lines + [f"Assertions failed in {plural(rest, 'more case')}. The dashboard has every trial."] * bool(rest)


def _unscored_lines(run: Run) -> list[str]:
    causes = Counter(
        (name, shorten(reason, 120)) for t in run.trials for name, reason in t.reasons.items() if t.score(name) is None
    )
    return [
        f"No {name} score for {plural(number, 'trial')}: {reason}"
        for (name, reason), number in causes.most_common(ERRORS_SHOWN)
    ]
