"""The service that starts, checks, promotes and rolls back rollouts."""

import contextlib
import dataclasses
import sqlite3
import time

from filelock import Timeout

from ..core.access import actor
from ..core.backend import use
from ..core.errors import CheckreinError
from ..core.jsontext import from_json
from ..core.service import Service, operation
from ..core.workspace import current_workspace, per_workspace
from ..versions.controller_launch import control_lock, uncontrolled_ns
from . import tables
from .plan import RolloutPlan
from .records import CONTROLLER, RolloutCheck, RolloutStatus


class Rollouts(Service):
    """The operations on rollouts.

    A `name` argument may be a rollout's id. It may also be a prompt's name or `name@version`, which selects the latest
    rollout of that prompt or version.
    """

    @operation()
    def start(self, ref: str, plan: RolloutPlan, by: str | None = None) -> RolloutStatus:
        """Start a rollout of the version `ref` against the production version."""
        if plan.mode == "canary":
            from .canary.start import start_canary  # it needs NumPy

            return start_canary(self.workspace, ref, plan, actor(by))
        with self.catalog.write() as db:
            return tables.start_rollout(db, ref, plan, actor(by), time.time_ns())

    @operation()
    def watch(
        self,
        agent: str,
        baseline: str,
        candidate: str,
        plan: RolloutPlan,
        since_ns: int | None = None,
        by: str | None = None,
    ) -> RolloutStatus:
        """Start a watch that compares the releases `baseline` and `candidate` of `agent`, and return its status.

        If the same watch is running already, it continues. Only the candidate's share of traffic is then taken from
        `plan`.
        """
        from .watch import start_watch

        return start_watch(self.workspace, agent, baseline, candidate, plan, since_ns, actor(by))

    @operation("read")
    def status(self, name: str) -> RolloutStatus:
        with self.catalog.read() as db:
            return self._with_refusals(tables.find_status(db, name))

    @operation("read")
    def statuses(self, only_running: bool = False) -> list[RolloutStatus]:
        """Return the status of every rollout, newest first. With `only_running`, leave out those that have ended."""
        with self.catalog.read() as db:
            query = "SELECT * FROM rollouts WHERE state = 'running' OR NOT ? ORDER BY rowid DESC"
            rows = db.execute(query, (only_running,)).fetchall()
            return [self._with_refusals(tables.to_status(db, row)) for row in rows]

    def _with_refusals(self, status: RolloutStatus) -> RolloutStatus:
        return dataclasses.replace(status, uncontrolled_ns=uncontrolled_ns(self.workspace, status.rollout.id))

    @operation("read")
    def history(self, name: str) -> list[RolloutCheck]:
        """Return a rollout's stored checks, oldest first."""
        with self.catalog.read() as db:
            status = tables.find_status(db, name)
            query = "SELECT content FROM rollout_checks WHERE rollout = ? AND time_ns < ? ORDER BY time_ns"
            earlier = db.execute(query, (status.rollout.id, status.latest.time_ns))
            return [*(from_json(RolloutCheck, text) for (text,) in earlier), status.latest]

    @operation()
    def check(self, name: str) -> RolloutStatus:
        """Check a rollout once, and return its new status.

        This reads the new task outcomes. It may then increase the candidate's share of traffic, promote it, roll it
        back, or keep waiting.
        """
        asked_ns, before = time.time_ns(), self.status(name)
        after = self._step(before)
        # If another controller saved first, its data may be older than this call. Any step after that reads newer data.
        is_stale = after.revision != before.revision and after.latest.time_ns < asked_ns
        return self._step(after) if is_stale else after

    def _step(self, status: RolloutStatus) -> RolloutStatus:
        rollout, now = status.rollout, time.time_ns()
        if rollout.state != "running":
            return status
        with self.catalog.read() as db:
            reason = tables.baseline_moved(db, rollout)
        if reason:
            with self.catalog.write() as db:
                if tables.claim(db, status):
                    decision = tables.final_decision("finished", reason, CONTROLLER, status.latest, now)
                    tables.apply_decision(db, rollout, decision)
        else:
            # Imported here because the steps need NumPy, and reading a status does not.
            if rollout.mode == "canary":
                from .canary.control import step
            elif rollout.mode == "watch":
                from .watch.control import step
            else:
                from .shadow.control import step
            step(self.workspace, status, now)
        return self.status(rollout.id)

    @operation()
    def promote(self, name: str, by: str | None = None, force: bool = False) -> RolloutStatus:
        """Make the candidate the production version. This requires evidence of safety, or `force`."""
        by, rollout_id = actor(by), self.check(self.status(name).rollout.id).rollout.id
        with self.catalog.write() as db:
            if (status := tables.find_status(db, rollout_id)).rollout.state == "promoted":
                return status
            _claim_running(db, status)
            if not (status.latest.ready or force):
                raise CheckreinError(
                    f"{status.rollout.candidate_ref} is not shown to be safe. {status.reason} "
                    "Wait, or add --force to promote it without that evidence."
                )
            reason = f"{by} promoted it, {'on' if status.latest.ready else 'without'} evidence of safety."
            decision = tables.final_decision("promoted", reason, by, status.latest, time.time_ns())
            tables.apply_decision(db, status.rollout, decision)
            return tables.find_status(db, rollout_id)

    @operation()
    def rollback(self, name: str, by: str | None = None, why: str | None = None) -> RolloutStatus:
        """End a rollout, so that the baseline serves all traffic."""
        by = actor(by)
        with self.catalog.write() as db:
            if (status := tables.find_status(db, name)).rollout.state == "rolled_back":
                return status
            _claim_running(db, status)
            reason = f"{by} rolled it back" + (f": {why}" if why else ".")
            decision = tables.final_decision("rolled_back", reason, by, status.latest, time.time_ns())
            tables.apply_decision(db, status.rollout, decision)
            return tables.find_status(db, status.rollout.id)

    @operation()
    def stop(self, name: str, by: str | None = None) -> RolloutStatus:
        """End a rollout with no verdict. One that has already ended is left as it is."""
        by = actor(by)
        with self.catalog.write() as db:
            if (status := tables.find_status(db, name)).rollout.state == "running":
                tables.claim(db, status)
                decision = tables.final_decision("finished", f"{by} stopped it.", by, status.latest, time.time_ns())
                if status.rollout.mode == "watch":  # its traffic stays where it is
                    decision = dataclasses.replace(decision, share=status.rollout.share)
                tables.apply_decision(db, status.rollout, decision)
            return tables.find_status(db, status.rollout.id)


def _claim_running(db: sqlite3.Connection, status: RolloutStatus) -> None:
    """Prepare a rollout for a manual promotion or rollback.

    This increments the rollout's revision number, so that an automatic check already in progress discards its result.
    Raise `CheckreinError` if the rollout has already ended, or if it is a watch.
    """
    rollout = status.rollout
    if rollout.mode == "watch":
        raise CheckreinError(
            f"{rollout.candidate_ref} is only watched, so checkrein cannot move its traffic. Do that where you deploy "
            f"it. To end the watch, run `checkrein rollout stop {rollout.name}`."
        )
    if rollout.state != "running":
        wanted = rollout.baseline_ref if rollout.state == "promoted" else rollout.candidate_ref
        raise CheckreinError(
            f"The rollout of {rollout.candidate_ref} has already ended. {status.reason} "
            f"To make {wanted} the production version, run `checkrein prompts label {wanted} production`."
        )
    tables.claim(db, status)


def check_all() -> None:
    """Check every running rollout, as a server's periodic job.

    The server also takes the rollout controller's lock and never releases it. Agents on the same host then see that a
    controller is running, and do not start one in the background.
    """
    workspace = current_workspace()
    if workspace.catalog.path.exists() and not (lock := _server_lock(workspace)).is_locked:
        with contextlib.suppress(Timeout):  # a second controller is harmless
            lock.acquire()
    check_running()


_server_lock = per_workspace(control_lock)


def check_running() -> None:
    """Call `Rollouts.check` on each running rollout that needs it.

    One rollout's error does not hold up the others. The first error is raised at the end.
    """
    errors = []
    for status in use(Rollouts).statuses(only_running=True):
        try:
            if status.needs_check:
                use(Rollouts).check(status.rollout.id)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
