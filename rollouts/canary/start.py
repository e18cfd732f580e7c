"""Starting a canary.

The last week's tasks are read at the start, to forecast how long the canary will take and to record how each user's
earlier tasks went.
"""

import dataclasses
import time

from ...core.workspace import Workspace
from ...tracing.names import PRODUCTION
from ...tracing.queries.records import Filter
from ...tracing.store import Store
from ...versions.arms import unit_of
from ...versions.registry import find_prompt
from .. import tables
from ..plan import RolloutPlan
from ..records import RolloutStatus
from .earlier_results import EarlierResults
from .forecast import forecast
from .units import AssignedTask

WEEK_NS = 7 * 86_400 * 10**9
MAX_RECENT_TASKS = 20_000  # the most tasks of the last week whose outcomes are read


def start_canary(workspace: Workspace, ref: str, plan: RolloutPlan, by: str) -> RolloutStatus:
    """Start a canary of the version `ref`, and return its status.

    Until the canary is first checked, the status's `reason` is a forecast of how long it will take.
    """
    with workspace.catalog.read() as db:
        name = find_prompt(db, ref).name
    where: dict[str, list[str | None]] = {"version": [name], "purpose": [PRODUCTION]}
    where |= {"env": [plan.env]} if plan.env else {}
    now_ns = time.time_ns()
    recent = Store(workspace).recent_tasks(Filter(now_ns - WEEK_NS, now_ns, where), MAX_RECENT_TASKS)
    ended = []
    for each in recent.tasks:
        unit = unit_of(each.outcome.trace_id, each.user, each.conversation)
        task = AssignedTask(each.outcome.trace_id, unit, False, plan.shares[0], each.start_ns, None)
        task.outcome = task.final_outcome(each.outcome, plan, now_ns)
        ended += [task] if task.outcome else []
    expected = forecast(name, plan, ended, recent.total, (now_ns - recent.first_ns) / 1e9)
    with workspace.catalog.write() as db:
        status = tables.start_rollout(db, ref, plan, by, time.time_ns())
        earlier = EarlierResults(db, status.rollout.id)
        for task in reversed(ended):
            if task.outcome:
                earlier.add(task.unit, task.outcome, task.arrived_ns)
        earlier.save(db)
        check = dataclasses.replace(
            status.latest, reason=expected.text, tasks_needed=expected.tasks, seconds_needed=expected.seconds
        )
        tables.save_check(db, status.rollout, check, always=True)
        return tables.find_status(db, status.rollout.id)
