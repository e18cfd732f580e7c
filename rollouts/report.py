"""A rollout's status as terminal output and as JSON."""

import dataclasses
import time
from collections.abc import Iterable
from typing import Any

from rich.console import RenderableType

from ..core.display import dollars, plural
from ..core.terminal import table
from ..core.times import format_timestamp, parse_time_zone
from ..versions.arms import Rollout
from .display import COST_NOTE, NO_COST_DATA, GuardScale, evidence_progress, guard_remark, lacks_cost_data, percent
from .records import GuardEvidence, RolloutStatus

STALE_SECONDS = 120  # warn the user if tasks are waiting and no check has run for this long


def to_document(status: RolloutStatus) -> dict[str, Any]:
    """Return the status as the flat dict that `--json` prints."""
    latest = dataclasses.asdict(status.latest)
    latest["checked_ns"] = latest.pop("time_ns")
    more = {"reason": status.reason, "plan": status.plan, "decisions": status.decisions}
    return latest | dataclasses.asdict(status.rollout) | more


def headline(status: RolloutStatus) -> str:
    """Return one sentence with the rollout's versions, mode and state."""
    rollout = status.rollout
    place = f" in {rollout.env}" if rollout.env else ""
    return f"{rollout.candidate_ref}, a {rollout.mode} against {rollout.baseline}{place}: {_state(rollout)}."


def short_state(rollout: Rollout) -> str:
    """Return the rollout's mode and state in a few words, such as "canary running at 5%"."""
    return f"{rollout.mode} {_state(rollout)}" + (f" in {rollout.env}" if rollout.env else "")


def _state(rollout: Rollout) -> str:
    share = (rollout.share or rollout.sample) if rollout.state == "running" else 0
    return rollout.state.replace("_", " ") + (f" at {percent(share)}" if share else "")


def latest_by_version(statuses: Iterable[RolloutStatus]) -> dict[str, RolloutStatus]:
    """Return the status of each prompt version's latest canary or shadow, keyed by the version's `name@version`.

    `statuses` must be ordered newest first.
    """
    latest: dict[str, RolloutStatus] = {}
    for status in statuses:
        if status.rollout.mode != "watch":
            latest.setdefault(status.rollout.candidate_ref, status)
    return latest


def is_stale(status: RolloutStatus) -> bool:
    """Return whether the rollout is overdue for a check.

    It is overdue if it has tasks to evaluate, and its last check was more than `STALE_SECONDS` ago.
    """
    return status.has_open_tasks and time.time_ns() - status.latest.time_ns > STALE_SECONDS * 1e9


def report(status: RolloutStatus) -> list[RenderableType]:
    """Return the output of `checkrein rollout status`: the state, the guards and the decisions."""
    latest, utc = status.latest, parse_time_zone("UTC")
    parts: list[RenderableType] = [headline(status), status.reason]
    if latest.units:
        parts += ["", *_guard_table(status)]
    if latest.tasks and status.rollout.mode != "shadow":
        spent = "" if latest.spent_usd is None else f", for {dollars(latest.spent_usd)}"
        parts.append(
            f"The candidate had {latest.candidate_tasks:,} of {plural(latest.tasks, 'task')}{spent}, "
            f"and {latest.candidate_units:,} of {plural(latest.units, 'tested unit')}. "
            "A unit is a user, or else a conversation, or else a task."
        )
    if is_stale(status):
        starter = "This command" if status.rollout.mode == "watch" else "Its next task, or this command,"
        parts.append(
            f"Nothing has checked this rollout since {format_timestamp(latest.time_ns, utc)} UTC. "
            f"{starter} starts a controller, unless `rollouts.auto_control` is off or the workspace is on a server."
        )
    rows = ([format_timestamp(d.time_ns, utc), d.action.replace("_", " "), d.by, d.reason] for d in status.decisions)
    return [*parts, "", table(["time (UTC)", "decision", "by", "reason"], rows)]


def _guard_table(status: RolloutStatus) -> list[RenderableType]:
    """Return the table of guards, followed by the notes that explain its columns."""
    guards = status.latest.guards
    scales = [GuardScale.of(guard, status.plan) for guard in guards]
    numbers = ["baseline", "candidate", "change (95% interval)", "margin"]
    notes = [
        "The margin is the worst change that is accepted. An undecided guard shows how much of the evidence "
        "for each verdict has been collected."
    ]
    if any(scale.kind == "cost" for scale in scales):
        notes.append(COST_NOTE)
    for guard, scale in zip(guards, scales, strict=True):
        if lacks_cost_data(guard) or (guard.note and guard.note not in status.reason):
            notes.append(f"{scale.label}: {guard_remark(guard)}")
    return [table(["guard", *numbers, "verdict"], map(_guard_row, guards, scales), numbers), *notes]


def _guard_row(guard: GuardEvidence, scale: GuardScale) -> list[str]:
    if lacks_cost_data(guard):
        return [scale.label, "-", "-", "-", "-", NO_COST_DATA]
    return [
        scale.label,
        scale.level(guard.baseline),
        scale.level(guard.candidate),
        scale.interval_text(guard),
        scale.change_text(guard.margin) if guard.units else "-",  # the cost guard's margin depends on the data
        _verdict_text(guard),
    ]


def _verdict_text(guard: GuardEvidence) -> str:
    if guard.verdict != "undecided":
        return guard.verdict
    if not guard.units:
        return "no data yet"
    progress = {
        "safe": evidence_progress(guard.safety, guard.safety_needed),
        "harmful": evidence_progress(guard.harm, guard.harm_needed),
    }
    started = ", ".join(f"{share} to {verdict}" for verdict, share in progress.items() if share != "0%")
    return f"undecided: {started}" if started else "undecided"
