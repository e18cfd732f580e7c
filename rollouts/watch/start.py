"""Starting a watch, and telling a running watch that its share has changed."""

import dataclasses
import difflib
import secrets
import sqlite3
import time

from ...core.errors import CheckreinError
from ...core.workspace import Workspace
from ...tracing.names import PRODUCTION
from ...tracing.queries import CostQuery, Filter, ReleaseQuery
from ...tracing.store import Store
from ...versions.arms import Rollout, running_rollout
from .. import tables
from ..display import percent
from ..plan import RolloutPlan
from ..records import Decision, RolloutStatus
from .control import RANDOM_SPLIT, describe_others
from .ledger import TaskCounts
from .missing import TRAFFIC

RECENT_SECONDS = 86_400  # the traffic of this period shows whether a name is misspelt


def start_watch(
    workspace: Workspace, agent: str, baseline: str, candidate: str, plan: RolloutPlan, since_ns: int | None, by: str
) -> RolloutStatus:
    """Start a watch that compares the releases `baseline` and `candidate` of `agent`, and return its status.

    The watch covers the tasks that begin at or after `since_ns`, which defaults to now. If the same watch is running
    already, it continues with the evidence that it has. If `plan` gives a share of traffic, that share replaces the
    running watch's share.
    """
    now_ns, share = time.time_ns(), plan.shares[0] if plan.shares else 0.0
    started_ns = now_ns if since_ns is None else max(since_ns, 1)
    rules = {
        "A watch's plan has the mode 'watch', and at most one share.": plan.mode == "watch" and len(plan.shares) < 2,
        "Give the names of the agent and of both releases.": all(map(str.strip, (agent, baseline, candidate))),
        f"--baseline and --candidate are both {baseline}. Give two different releases.": baseline != candidate,
        "--since is in the future. Give a past time, such as 2h.": started_ns <= now_ns,
        f"--metric {TRAFFIC!r} is the name of a built-in guard.": all(each.name != TRAFFIC for each in plan.metrics),
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise CheckreinError(broken[0])
    watch = Rollout(
        secrets.token_hex(8), agent, "watch", baseline, candidate, plan.env, "running", share, 0, started_ns, now_ns
    )
    with workspace.catalog.read() as db:
        is_new = running_rollout(db, agent) is None
    if is_new:
        _check_names(Store(workspace), watch)
    with workspace.catalog.write() as db:
        if running := running_rollout(db, agent):
            return _continue_watch(db, tables.find_status(db, running.id), watch, plan, by)
        known = f"with {percent(share)} of the traffic" if share else "with no --share, so it cannot be called safe"
        reason = f"{watch.candidate_ref} is watched against {baseline}, {known}. {RANDOM_SPLIT}"
        return tables.insert_rollout(db, watch, plan, reason, by)


def _check_names(store: Store, watch: Rollout) -> None:
    """Raise `CheckreinError` if recent traffic shows that the agent or the baseline is misspelt.

    The candidate is not checked, because it may not be deployed yet.
    """
    since_ns = min(watch.started_ns, watch.changed_ns - RECENT_SECONDS * 10**9)
    query = ReleaseQuery(watch.name, watch.baseline, watch.candidate, watch.env, since_ns, watch.changed_ns)
    counts = TaskCounts().plus(store.release_counts(query))
    if counts.baseline:
        return
    if any(counts.others):
        raise CheckreinError(f"No recent task has come from the baseline {watch.baseline}. {describe_others(counts)}")
    if not (counts.candidate or counts.others):
        groups = store.cost_groups(CostQuery(["agent"], Filter(since_ns, where={"purpose": [PRODUCTION]})))
        agents = [group.key for group in groups if isinstance(group.key, str)]
        if watch.name not in agents and (similar := difflib.get_close_matches(watch.name, agents, 1, 0.8)):
            raise CheckreinError(f"No recent task has come from the agent {watch.name}. Did you mean {similar[0]}?")


def _continue_watch(
    db: sqlite3.Connection, status: RolloutStatus, wanted: Rollout, plan: RolloutPlan, by: str
) -> RolloutStatus:
    running = status.rollout
    has_same_releases = (running.baseline, running.candidate) == (wanted.baseline, wanted.candidate)
    if not has_same_releases or dataclasses.replace(plan, shares=status.plan.shares) != status.plan:
        raise CheckreinError(
            f"{running.candidate_ref} is still in a {running.mode} against {running.baseline}"
            f"{', with other options' * has_same_releases}, and a name has one rollout at a time. "
            f"Wait until it ends, or run `checkrein rollout stop {running.name}`."
        )
    if wanted.share and wanted.share != running.share:
        tables.claim(db, status)
        reason = f"{by} said that the candidate has {percent(wanted.share)} of the traffic."
        tables.apply_decision(
            db, running, Decision(wanted.changed_ns, "ramped", wanted.share, reason, by, status.latest)
        )
    return tables.find_status(db, running.id)
