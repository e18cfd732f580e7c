"""The tiles of the Rollouts page, which are the boxes that show its main figures.

Some tiles show a number of tasks, and link to the list of those tasks. The number is counted with the same filter as
the list, so that the two agree.
"""

from dataclasses import dataclass

from ...core.backend import use
from ...core.display import count, dollars, plural
from ...rollouts import RolloutStatus
from ...rollouts.display import percent
from ...tracing.names import PRODUCTION, SHADOW
from ...tracing.queries.records import Filter, TraceQuery, parse_where
from ...tracing.store import Store
from .. import view
from ..elements import tile, version
from ..filters import condition
from ..markup import Content, tag


@dataclass(frozen=True)
class _ArmTasks:
    """The stored tasks of the baseline or the candidate: how many there are, and the URL that lists them."""

    total: int
    address: str


def rollout_tiles(status: RolloutStatus) -> Content:
    rollout, latest, plan = status.rollout, status.latest, status.plan
    is_shadow, is_watch = rollout.mode == "shadow", rollout.mode == "watch"
    baseline, candidate = _arms(status, rollout.name)
    if is_watch and latest.tasks and not (baseline.total or candidate.total):  # tasks matched by `service.name`
        baseline, candidate = _arms(status, None)
    planned = "of tasks" if is_shadow else f"of users, in a ramp of {', '.join(map(percent, plan.shares))}"
    share = percent(rollout.sample if is_shadow else rollout.share)
    if is_watch:
        share, planned = percent(rollout.share or None), "as stated with --share" if rollout.share else "not stated"
    tiles = tag(
        "div.tiles",
        tile(version(rollout.baseline_ref), plural(baseline.total, "task"), "the baseline", baseline.address),
        tile(version(rollout.candidate_ref), plural(candidate.total, "task"), "the candidate", candidate.address),
        tile("Units tested", count(latest.units), "users, or else conversations or tasks"),
        tile("Shadowed" if is_shadow else "The candidate's share", share, planned),
        tile("The candidate spent", dollars(latest.spent_usd), f"of {dollars(plan.max_usd)} at most")
        if plan.max_usd
        else None,
    )
    others = latest.tasks if is_shadow else latest.tasks - latest.candidate_tasks
    if (baseline.total, candidate.total) == (others, latest.candidate_tasks):
        return tiles
    taken = f"{others:,} on the baseline and {latest.candidate_tasks:,} on the candidate"
    return [tiles, tag("p.muted", f"The tiles count every stored task. The {rollout.mode} itself counted {taken}.")]


def _arms(status: RolloutStatus, agent: str | None) -> tuple[_ArmTasks, _ArmTasks]:
    """Return the count of tasks, and the URL that lists them, for the rollout's baseline and for its candidate.

    `agent` matters only for a watch. Only that agent's tasks are then counted. None selects the tasks that name no
    agent.
    """
    rollout = status.rollout
    if rollout.mode == "watch":
        sides = [{"release": release, "agent": agent} for release in (rollout.baseline, rollout.candidate)]
    else:
        sides = [{"version": rollout.baseline_ref}, {"version": rollout.candidate_ref}]
    live = {"purpose": PRODUCTION} | ({"env": rollout.env} if rollout.env else {})
    tried = {"purpose": SHADOW} if rollout.mode == "shadow" else live
    return _tasks(status, sides[0] | live), _tasks(status, sides[1] | tried)


def _tasks(status: RolloutStatus, values: dict[str, str | None]) -> _ArmTasks:
    """Count the tasks that began during the rollout and match `values`. Return the count and the URL that lists them.

    `values` maps filter keys, such as "version", to the value that a task must have. While the rollout is running, only
    tasks that began before its latest check are included, so that the linked list does not grow after the tile is
    drawn.
    """
    rollout = status.rollout
    end_ns = status.latest.time_ns if rollout.state == "running" else rollout.changed_ns
    where = [condition(key, value) for key, value in values.items()]
    wanted = Filter(rollout.started_ns // 1000 * 1000, end_ns // 1000 * 1000, parse_where(where))  # as a URL holds them
    address = view.to_unfiltered("traces", where=where, **view.between(rollout.started_ns, end_ns))
    return _ArmTasks(use(Store).traces(TraceQuery(wanted, limit=0)).total, address)
