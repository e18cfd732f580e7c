"""The catalog rows of rollouts, their checks and their decisions. Every function runs in its caller's transaction."""

import dataclasses
import secrets
import sqlite3

from ..core.audit import AuditEvent, append_events
from ..core.errors import CheckreinError, NotFoundError
from ..core.jsontext import from_json, to_json
from ..harness.shadow.pairs import read_totals
from ..versions.arms import COLUMNS, Rollout, running_rollout
from ..versions.registry import PRODUCTION, find_prompt, labelled_version, move_label
from .plan import RolloutPlan
from .records import Action, Decision, RolloutCheck, RolloutStatus

HISTORY_GROWTH = 1.02  # a check is added to the history when the unit count has grown by this factor
_SHARE_AT_END = {"promoted": 1.0, "rolled_back": 0.0, "finished": 0.0}


def start_rollout(db: sqlite3.Connection, ref: str, plan: RolloutPlan, by: str, now_ns: int) -> RolloutStatus:
    """Insert a running rollout of the version `ref` against its prompt's production version."""
    if plan.mode == "watch":
        raise CheckreinError("A watch compares releases, not prompt versions. Start it with `checkrein rollout watch`.")
    candidate = find_prompt(db, ref)
    name, baseline = candidate.name, labelled_version(db, candidate.name, PRODUCTION)
    if other := running_rollout(db, name):
        raise CheckreinError(
            f"{other.candidate_ref} is still in a {other.mode}, and a prompt has one rollout at a time. "
            f"Wait until it ends, or run `checkrein rollout {'stop' if other.mode == 'watch' else 'rollback'} {name}`."
        )
    if baseline is None:
        raise CheckreinError(
            f"{name} has no production version to compare with. "
            f"Set one with `checkrein prompts label {name}@VERSION {PRODUCTION}`."
        )
    if baseline == candidate.version:
        raise CheckreinError(f"{candidate.ref} is already the production version. Give another {name}@VERSION.")
    share, sample = (plan.shares[0], 0.0) if plan.mode == "canary" else (0.0, plan.sample)
    versions = (baseline, candidate.version)
    rollout = Rollout(
        secrets.token_hex(8), name, plan.mode, *versions, plan.env, "running", share, sample, *[now_ns] * 2
    )
    reason = f"{candidate.ref} began as a {plan.mode} on {(share or sample) * 100:g}% of the traffic of {baseline}."
    return insert_rollout(db, rollout, plan, reason, by)


def insert_rollout(db: sqlite3.Connection, rollout: Rollout, plan: RolloutPlan, reason: str, by: str) -> RolloutStatus:
    """Store a new rollout, with the decision that started it."""
    now_ns, share = rollout.changed_ns, rollout.share
    check = RolloutCheck(now_ns, share, reason)
    row = (*dataclasses.astuple(rollout), to_json(plan), to_json(check))
    db.execute(f"INSERT INTO rollouts ({COLUMNS}, plan, latest) VALUES ({', '.join('?' * len(row))})", row)
    apply_decision(db, rollout, Decision(now_ns, "started", share, reason, by, check))
    return find_status(db, rollout.id)


def find_status(db: sqlite3.Connection, name: str) -> RolloutStatus:
    """Return the status of the rollout that `name` identifies. Raise `NotFoundError` if there is none.

    `name` may be a rollout's id. It may also be a prompt's name or `name@version`, which selects the latest rollout of
    that prompt or version.
    """
    query = "SELECT * FROM rollouts WHERE ? IN (id, name, name || '@' || candidate) ORDER BY rowid DESC LIMIT 1"
    if row := db.execute(query, (name,)).fetchone():
        return to_status(db, row)
    known = ", ".join(each for (each,) in db.execute("SELECT DISTINCT name FROM rollouts ORDER BY name"))
    raise NotFoundError(
        f"There is no rollout of {name}{f'; there are rollouts of {known}' if known else ''}. "
        "Start one with `checkrein rollout start NAME@VERSION --canary 5,25,50`."
    )


def to_status(db: sqlite3.Connection, row: sqlite3.Row) -> RolloutStatus:
    """Build a status from a row of the `rollouts` table."""
    rollout = Rollout(*(row[field.name] for field in dataclasses.fields(Rollout)))
    texts = db.execute("SELECT content FROM rollout_decisions WHERE rollout = ? ORDER BY number", (rollout.id,))
    decisions = [from_json(Decision, text) for (text,) in texts]
    plan, latest = from_json(RolloutPlan, row["plan"]), from_json(RolloutCheck, row["latest"])
    has_open_tasks = rollout.state == "running" and _has_open_tasks(db, rollout, latest)
    return RolloutStatus(rollout, plan, latest, decisions, row["revision"], has_open_tasks)


def _has_open_tasks(db: sqlite3.Connection, rollout: Rollout, latest: RolloutCheck) -> bool:
    if rollout.mode == "watch":
        return True  # no task announces itself, so the store must be read until the watch ends
    if rollout.mode == "canary":
        return bool(db.execute("SELECT 1 FROM assignments WHERE rollout = ?", (rollout.id,)).fetchone())
    totals = read_totals(db, rollout.id)
    return totals.running > 0 or totals.taken > latest.tasks


def claim(db: sqlite3.Connection, status: RolloutStatus) -> bool:
    """Take the right to change a rollout. Return False if it has changed since `status` was read.

    This is optimistic locking, which keeps two controllers from both acting on the same evidence.
    """
    change = "UPDATE rollouts SET revision = revision + 1 WHERE id = ? AND revision = ?"
    return db.execute(change, (status.rollout.id, status.revision)).rowcount == 1


def save_check(db: sqlite3.Connection, rollout: Rollout, check: RolloutCheck, always: bool = False) -> None:
    """Store `check` as the rollout's latest result.

    Also add it to the rollout's history if `always` is set, or if the number of tested units has grown by more than the
    factor `HISTORY_GROWTH` since the last entry.
    """
    db.execute("UPDATE rollouts SET latest = ? WHERE id = ?", (to_json(check), rollout.id))
    (before,) = db.execute("SELECT max(units) FROM rollout_checks WHERE rollout = ?", (rollout.id,)).fetchone()
    if always or check.units > (before or 0) * HISTORY_GROWTH:
        row = (rollout.id, check.time_ns, check.units, to_json(check))
        db.execute("INSERT OR REPLACE INTO rollout_checks VALUES (?, ?, ?, ?)", row)


def final_decision(action: Action, reason: str, by: str, evidence: RolloutCheck, now_ns: int) -> Decision:
    """Build the `Decision` that ends a rollout. The candidate's final share of traffic follows from `action`."""
    return Decision(now_ns, action, _SHARE_AT_END[action], reason, by, evidence)


def apply_decision(db: sqlite3.Connection, rollout: Rollout, decision: Decision) -> None:
    """Store a decision, add it to the audit log, and update the rollout's state, share and production label."""
    save_check(db, rollout, decision.evidence, always=True)
    db.execute("INSERT INTO rollout_decisions VALUES (NULL, ?, ?)", (rollout.id, to_json(decision)))
    detail = {"rollout": rollout.id, "candidate": rollout.candidate, "share": f"{decision.share:g}"}
    event = AuditEvent(f"rollout.{decision.action}", rollout.name, decision.by, detail | {"reason": decision.reason})
    append_events(db, [event])
    has_ended = decision.action in (*_SHARE_AT_END, "safe", "worse")
    if has_ended or decision.action == "ramped":
        change = (decision.action if has_ended else "running", decision.share, decision.time_ns, rollout.id)
        db.execute("UPDATE rollouts SET state = ?, share = ?, changed_ns = ? WHERE id = ?", change)
    if decision.action == "promoted":
        move_label(db, rollout.candidate_ref, PRODUCTION, decision.by)


def baseline_moved(db: sqlite3.Connection, rollout: Rollout) -> str | None:
    """Check whether the `production` label still points at the rollout's baseline version.

    Return None if it does. Otherwise return a message that explains why the rollout must end.
    """
    if rollout.mode == "watch" or (production := labelled_version(db, rollout.name, PRODUCTION)) == rollout.baseline:
        return None
    return f"The production label was moved from {rollout.baseline} to {production}, which ends the comparison."
