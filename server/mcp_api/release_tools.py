"""The tools that read the evidence about a version: `runs`, `compare` and `rollouts`.

A tool's docstring is the description that an assistant reads. Runs are loaded with `stored_runs`, which never treats a
run's name as a file path, so these tools cannot be used to read files.
"""

import math
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import Field

from ...core.backend import use
from ...evals.comparisons.results import CaseChange
from ...evals.runs.run import stored_runs
from ...evals.runs.run_log import RunListing, RunLog
from ...evals.runs.trial import RunInfo, Trial
from ...rollouts.display import GuardScale
from ...rollouts.records import GuardEvidence, RolloutStatus
from ...rollouts.report import headline, is_stale
from ...rollouts.service import Rollouts
from ...rollouts.shadow import compare_shadow
from ..readings import compare_stored
from ..selection import PairArguments
from .answers import ToolAnswer, iso_time, with_iso_times
from .arguments import PageArguments

_READ_THE_TRACE = "The tool `trace` shows more of a trial that has a trace id."
# The fields to keep of each entry in a comparison's `tries`. With many repeats, whole entries would leave no room for
# the other metrics.
_TRIES_FIELDS = ("name", "baseline", "candidate", "verdict")
_TRIAL_FIELDS = ("case", "trial", "trace_id", "outcome", "scores", "reasons", "error", "input", "expected", "output")


class RunsArguments(PageArguments):
    name: str | None = Field(None, description="A run's name. Leave it out to list all runs.")


def runs(arguments: RunsArguments) -> ToolAnswer:
    """List the evaluation runs, newest first. A run holds the results of one version of an agent on one dataset.

    With `name`, show that run's cost and its mean scores with 95% intervals. The items are then its trials, with the
    lowest primary score first, and those that have no score last.
    """
    zone = arguments.zone
    if not arguments.name:
        listed = use(RunLog).runs()
        return ToolAnswer({}, [_listing(each, zone) for each in arguments.page(listed)], len(listed))
    [run] = stored_runs([arguments.name])
    document, primary = run.to_dict(), next(iter(run.info.scores), "")
    figures = {key: document[key] for key in ("cases", "trials", "skipped_cases", "failed", "scores", "cost")}
    trials = sorted(run.counted_trials, key=lambda trial: math.inf if (s := trial.score(primary)) is None else s)
    items = list(map(_trial, arguments.page(trials)))
    return ToolAnswer(_run(run.info, zone) | figures, items, len(trials), how_to_read=_READ_THE_TRACE)


class CompareArguments(PairArguments, PageArguments):
    pass


def compare(arguments: CompareArguments) -> ToolAnswer:
    """Compare two evaluation runs on the cases that they share, with 95% intervals for scores, cost and latency.

    The verdict is better, worse, inconclusive or, with a margin, equivalent. Inconclusive does not mean that the
    versions are equal. The items are the cases whose score changed, largest loss first, and then the flaky cases.
    """
    comparison = compare_stored(arguments)
    summary = comparison.to_dict()
    summary |= {key: len(summary[key]) for key in ("improved", "regressed", "flaky")}
    summary["tries"] = [{key: each[key] for key in _TRIES_FIELDS} for each in summary["tries"]]
    changes = [*comparison.changes, *comparison.flaky_changes]
    return ToolAnswer(summary, list(map(_change, arguments.page(changes))), len(changes), how_to_read=_READ_THE_TRACE)


class RolloutsArguments(PageArguments):
    name: str | None = Field(
        None, description="A rollout's id, or the name of its prompt or agent. Leave it out to list all rollouts."
    )


def rollouts(arguments: RolloutsArguments) -> ToolAnswer:
    """List the canaries, shadows and watches, newest first, each with its state and the reason for it.

    With `name`, show that rollout's plan and the evidence of each guard. The items are then its decisions, newest
    first. The evidence is that of the last check, at checked_time. This tool makes no new check.
    """
    zone = arguments.zone
    if not arguments.name:
        listed = use(Rollouts).statuses()
        return ToolAnswer({}, [_rollout(each, zone) for each in arguments.page(listed)], len(listed))
    status = use(Rollouts).status(arguments.name)
    summary = _rollout(status, zone) | {"guards": [_guard(each, status) for each in status.latest.guards]}
    for key in ("tasks", "candidate_tasks", "units", "spent_usd", "alarm", "ready", "tasks_needed"):
        summary[key] = getattr(status.latest, key)
    if status.rollout.mode == "shadow":
        shadow = compare_shadow(status)
        summary["shadow"] = shadow.to_dict() | {"metrics": [metric.to_dict() for metric in shadow.metrics]}
    decisions = [
        {"time": iso_time(each.time_ns, zone)} | {k: getattr(each, k) for k in ("action", "share", "by", "reason")}
        for each in arguments.page(status.decisions[::-1])
    ]
    return ToolAnswer(summary | {"plan": status.plan}, decisions, len(status.decisions))


def _run(info: RunInfo, zone: ZoneInfo) -> dict[str, Any]:
    fields = {key: getattr(info, key) for key in ("name", "created_ns", "version", "target", "dataset", "scores")}
    return with_iso_times(fields, zone) | {"commit": info.code and info.code.label, "stopped_early": info.stopped_early}


def _listing(listing: RunListing, zone: ZoneInfo) -> dict[str, Any]:
    return _run(listing.info, zone) | {"cases": listing.cases, "trials": listing.trials}


def _trial(trial: Trial) -> dict[str, Any]:
    return {key: getattr(trial, key) for key in (*_TRIAL_FIELDS, "cost_usd", "cost_notes")}


def _change(change: CaseChange) -> dict[str, Any]:
    return vars(change) | {key: _trial(getattr(change, key)) for key in ("baseline_trial", "candidate_trial")}


def _rollout(status: RolloutStatus, zone: ZoneInfo) -> dict[str, Any]:
    fields = {"headline": headline(status), "reason": status.reason} | vars(status.rollout)
    return with_iso_times(fields | {"checked_ns": status.latest.time_ns, "check_is_overdue": is_stale(status)}, zone)


def _guard(guard: GuardEvidence, status: RolloutStatus) -> dict[str, Any]:
    """Return the evidence about one of a rollout's guards, converted to the metric's own scale, such as a pass rate.

    The stored figures are losses, for which higher is worse. Without the conversion, a reader would mistake them for
    scores, and draw the opposite conclusion.
    """
    scale = GuardScale.of(guard, status.plan)
    return {
        "name": guard.name,
        "measures": scale.label,
        "verdict": guard.verdict,
        "baseline": scale.level(guard.baseline),
        "candidate": scale.level(guard.candidate),
        "change_95_interval": scale.interval_text(guard),
        "units": guard.units,
        "note": guard.note,
    }
