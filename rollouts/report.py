"""A rollout's status for people and for programs."""

import dataclasses
import time
from typing import Any

from rich.console import RenderableType

from ..core.display import dollars, plural
from ..core.terminal import table
from ..core.times import format_timestamp, parse_time_zone
from .display import percent, points
from .records import GuardEvidence, RolloutStatus

STALE_SECONDS = 120


def to_document(status: RolloutStatus) -> dict[str, Any]:
    latest = dataclasses.asdict(status.latest)
    latest["checked_ns"] = latest.pop("time_ns")
    more = {"reason": status.reason, "plan": status.plan, "decisions": status.decisions}
    return latest | dataclasses.asdict(status.rollout) | more


def headline(status: RolloutStatus) -> str:
    rollout = status.rollout
    state = rollout.state.replace("_", " ")
    if rollout.state == "running":
        state += f" at {percent(rollout.share or rollout.sample)}"
    place = f" in {rollout.env}" if rollout.env else ""
    return f"{rollout.candidate_ref}, a {rollout.mode} against {rollout.baseline}{place}: {state}."


def is_stale(status: RolloutStatus) -> bool:
    """Whether tasks wait for a control step, and none has been taken for a long time."""
    return status.has_open_tasks and time.time_ns() - status.latest.time_ns > STALE_SECONDS * 1e9


def report(status: RolloutStatus) -> list[RenderableType]:
    latest, utc = status.latest, parse_time_zone("UTC")
    parts: list[RenderableType] = [headline(status), status.reason]
    if latest.units:
        numbers = ["baseline", "candidate", "worse by (95%)", "margin", "harm", "safety"]
        parts += [
            "",
            table(["guard", *numbers, "verdict"], map(_row, latest.guards), numbers),
            "Harm and safety are evidence: each starts at 1, and decides when it reaches the number after it.",
        ]
    if latest.tasks and status.rollout.mode == "canary":
        spent = "" if latest.spent_usd is None else f", for {dollars(latest.spent_usd)}"
        parts.append(
            f"The candidate had {latest.candidate_tasks:,} of {plural(latest.tasks, 'task')}{spent}, "
            f"and {latest.candidate_units:,} of {plural(latest.units, 'tested unit')}."
        )
    if is_stale(status):
        parts.append(
            f"Nothing has checked this rollout since {format_timestamp(latest.time_ns, utc)} UTC. "
            "Its next task, or this "
            "command, starts a controller, unless `rollouts.auto_control` is off or the workspace is on a server."
        )
    rows = ([format_timestamp(d.time_ns, utc), d.action.replace("_", " "), d.by, d.reason] for d in status.decisions)
    return [*parts, "", table(["time (UTC)", "decision", "by", "reason"], rows)]


def _row(guard: GuardEvidence) -> list[str]:
    return [
        guard.measure,
        percent(guard.baseline),
        percent(guard.candidate),
        "-" if guard.low is None else f"{points(guard.low)} to {points(guard.high)}",
        points(guard.margin),
        f"{_evidence(guard.harm)} / {guard.harm_needed:g}",
        f"{_evidence(guard.safety)} / {guard.safety_needed:g}",
        guard.verdict,
    ]


def _evidence(value: float) -> str:
    return ">999" if value > 999 else f"{value:.0f}" if value >= 100 else f"{value:.1f}"
