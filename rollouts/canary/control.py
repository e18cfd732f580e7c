"""One periodic check of a canary, and the rules that decide what happens next.

A check may roll the candidate back, increase its share of traffic ("ramp"), promote it, or end the rollout undecided.
"""

import dataclasses
import functools
import time

import numpy as np

from ...core.display import dollars, plural
from ...core.workspace import Workspace
from ...tracing.store import Store
from ...versions.registry import find_prompt
from .. import tables
from ..display import describe_harm, percent
from ..plan import COST, EVIDENCE_NEEDED
from ..records import CONTROLLER, Action, Decision, RolloutCheck, RolloutStatus
from .evidence import Evidence
from .ledger import CanaryLedger, SettingsFinding
from .ramp import (
    MAX_UNITS,
    Arrivals,
    RampPosition,
    harm_to_rule_out,
    margins_to_rule_out,
    rounded,
    tasks_to_promotion,
    units_for_ramp,
)

_store = functools.lru_cache(maxsize=8)(Store)  # reused, because it caches finalized uncompacted spans


def step(workspace: Workspace, status: RolloutStatus, now_ns: int) -> None:
    """Check a canary once: read the new task outcomes, update the tests, and save the result and any decision.

    No lock is held while traces are read and tested, because that is slow. If another process changed the rollout in
    the meantime, nothing is saved.
    """
    rollout = status.rollout
    with workspace.catalog.read() as db:
        ledger = CanaryLedger(db, rollout.id, status.plan)
        versions = find_prompt(db, rollout.candidate_ref), find_prompt(db, rollout.baseline_ref)
    awaited = ledger.awaited
    ledger.advance(_store(workspace).outcomes(awaited) if awaited else [], now_ns)
    finding = ledger.settings.inspect(ledger.just_completed, _store(workspace), *versions)
    check, decision = CanaryRules(status, ledger, finding, now_ns).apply()
    with workspace.catalog.write() as db:
        if tables.baseline_moved(db, rollout) or not tables.claim(db, status):
            return
        ledger.save(db)
        if decision:
            tables.apply_decision(db, rollout, dataclasses.replace(decision, time_ns=time.time_ns()))
        else:
            tables.save_check(db, rollout, check)


class CanaryRules:
    """Turns a canary's evidence into a decision, with a reason for people to read."""

    def __init__(self, status: RolloutStatus, ledger: CanaryLedger, settings: SettingsFinding, now_ns: int) -> None:
        self._status, self._rollout, self._plan = status, status.rollout, status.plan
        self._ledger, self._settings, self._now = ledger, settings, now_ns
        self._evidence = Evidence(ledger.units, ledger.guards)
        self._later_shares = [share for share in self._plan.shares if share > self._rollout.share]
        canary_units = sum(unit.canary for unit in ledger.units if unit.share == self._rollout.share)
        self._position = RampPosition(self._rollout.share, (now_ns - self._rollout.changed_ns) / 1e9, canary_units)

    def apply(self) -> tuple[RolloutCheck, Decision | None]:
        """Return `(check, decision)`: the current evidence, and the action to record.

        `decision` is None if the canary should keep waiting. It is also None if the action is "alarm" or "ready" and
        the previous decision was the same, so that neither is recorded twice in a row.
        """
        check = self._measure()
        action, reason = self._choose_action(check)
        check = dataclasses.replace(check, reason=reason, ready=check.ready and action in (None, "ready", "promoted"))
        if action is None or (action in ("alarm", "ready") and self._status.decisions[-1].action == action):
            return check, None
        if action in ("promoted", "rolled_back", "finished"):
            return check, tables.final_decision(action, reason, CONTROLLER, check, self._now)
        share = self._later_shares[0] if action == "ramped" else self._rollout.share
        return check, Decision(self._now, action, share, reason, CONTROLLER, check)

    def _measure(self) -> RolloutCheck:
        ledger, before = self._ledger, self._status.latest
        is_new = len(ledger.units) != before.units or not before.guards
        guards = [self._evidence.of(guard) for guard in ledger.guards] if is_new else before.guards
        alarm = self._evidence.alarm() if is_new else before.alarm
        is_safe = not alarm and all(guard.verdict == "safe" for guard in guards)
        is_blocked = bool(alarm) or any(guard.verdict in ("unknown", "harmful") for guard in guards)
        ready = is_safe and not self._later_shares and self._position.canary_units > 0
        ready |= before.ready and not is_blocked  # stay ready if the evidence dips before a person promotes
        ready &= not self._settings.is_pending
        tasks_needed = 0 if ready else None if is_blocked else self._tasks_needed()
        return RolloutCheck(
            self._now,
            self._rollout.share,
            "",
            guards,
            units=len(ledger.units),
            candidate_units=sum(unit.canary for unit in ledger.units),
            tasks=ledger.tasks,
            candidate_tasks=ledger.candidate_tasks,
            spent_usd=ledger.spent_usd,
            alarm=alarm,
            ready=ready,
            tasks_needed=tasks_needed,
            seconds_needed=tasks_needed and round(tasks_needed / self._tasks_per_second()),
        )

    def _choose_action(self, check: RolloutCheck) -> tuple[Action | None, str]:
        """Return `(action, reason)`, from the first rule that applies to `check`. `action` is None to keep waiting."""
        plan, name = self._plan, self._rollout.name
        if harmful := [guard for guard in check.guards if guard.verdict == "harmful"]:
            worst = max(harmful, key=lambda guard: guard.harm)
            harm = describe_harm(worst, plan, f"{plural(check.candidate_tasks, 'task')} on the candidate")
            return "rolled_back", f"{harm} {self._ledger.errors}".strip()
        if plan.max_usd and (check.spent_usd or 0) >= plan.max_usd:
            spent = f"The candidate's tasks cost {dollars(check.spent_usd)}"
            return "rolled_back", f"{spent}, which reached the limit of {dollars(plan.max_usd)}."
        if check.alarm and self._evidence.lacks_canary_units():
            return "rolled_back", f"{check.alarm} Its tasks are going missing, perhaps because their process dies."
        is_late = self._now - self._rollout.started_ns >= plan.max_seconds * 1e9 or check.units >= MAX_UNITS
        if self._settings.ignored and (self._settings.is_final or check.ready or is_late):
            return "finished", f"The canary cannot continue, and production is unchanged. {self._settings.ignored}"
        safety = f"{_describe_safety(check)} {self._settings.caveat or ''}".strip()
        if check.ready and plan.manual:
            return "ready", f"{safety} To promote it, run `checkrein rollout promote {name}`."
        if check.ready:
            return "promoted", safety
        if is_late:
            limit = f"limit of {MAX_UNITS:,} units" if check.units >= MAX_UNITS else "time limit (--max-time)"
            reason = f"The canary was still undecided at its {limit}, so production is unchanged."
            return "finished", f"{reason} {_describe_blockers(check)}"
        if check.alarm:
            return "alarm", f"{check.alarm} The arms cannot be compared, so the ramp and promotion are blocked."
        if self._later_shares and not _has_unknown_guard(check) and not self._awaited_for_ramp(check):
            tested = plural(self._position.canary_units, "canary unit")
            finding = "gave no evidence of harm" if plan.ramp_after else f"ruled out {self._describe_gross_harm()}"
            step = f"at {percent(check.share)}, so the share rose to {percent(self._later_shares[0])}"
            return "ramped", f"{tested} {finding} {step}."
        return None, self._describe_progress(check)

    def _awaited_for_ramp(self, check: RolloutCheck) -> str | None:
        """Return a phrase that says what the canary must wait for before its share of traffic may rise.

        The phrase, such as "after 5 more canary units", completes the sentence "The next share comes ...". Return None
        if the share may rise now.
        """
        if self._plan.ramp_after is None:
            doubtful = [
                guard.name
                for guard, seen in zip(self._ledger.guards, check.guards, strict=True)
                if seen.verdict == "undecided"
                and self._evidence.safety(guard, harm_to_rule_out(guard, self._later_shares[0])) < EVIDENCE_NEEDED
            ]
            if doubtful:
                return f"once {self._describe_gross_harm()} is ruled out on: {', '.join(doubtful)}"
        if (missing := units_for_ramp(self._plan, self._rollout.share) - self._position.canary_units) > 0:
            return f"after {plural(missing, 'more canary unit')}"
        if self._position.seconds < self._plan.window_seconds:
            return "after a whole window at the current share"
        return None

    def _describe_gross_harm(self) -> str:
        return f"harm of {margins_to_rule_out(self._later_shares[0]):.2g} times the margin"

    def _tasks_needed(self) -> int | None:
        """Estimate how many more tasks, in both arms, are needed before the candidate can be promoted.

        The estimate assumes that the candidate is exactly as good as the baseline. Return None if no estimate is
        possible yet.
        """
        ledger = self._ledger
        if not (units := len(ledger.units)):
            return None
        counts = np.array([[0, max(ledger.closed_tasks, units)], [0, units]], float)
        arrivals = Arrivals(counts[0], counts[1], self._tasks_per_second())
        return rounded(tasks_to_promotion(self._plan, ledger.guards, self._evidence, arrivals, self._position))

    def _tasks_per_second(self) -> float:
        return self._ledger.tasks / max((self._now - self._rollout.started_ns) / 1e9, 1)

    def _describe_progress(self, check: RolloutCheck) -> str:
        if not check.tasks:
            place = f" in the environment {self._rollout.env}" if self._rollout.env else ""
            return f"No task{place} has asked for {self._rollout.name}@production yet."
        if not check.units:
            return f"{plural(check.tasks, 'task')} began. Results count once their window (--window) has closed."
        sentences = ["There is no evidence of harm.", _describe_blockers(check)]
        if self._later_shares and not _has_unknown_guard(check):
            sentences.append(
                f"The next share, {percent(self._later_shares[0])}, comes {self._awaited_for_ramp(check)}."
            )
        if check.tasks_needed:
            sentences.append(f"If the versions are equal, promotion needs about {check.tasks_needed:,} more tasks.")
        return " ".join(filter(None, sentences))


def _has_unknown_guard(check: RolloutCheck) -> bool:
    """Return whether any guard other than cost has the verdict "unknown", meaning that it cannot be measured.

    Harm to users could then go unnoticed, so the candidate's share of traffic must not increase.
    """
    return any(guard.verdict == "unknown" and guard.name != COST for guard in check.guards)


def _describe_safety(check: RolloutCheck) -> str:
    names = ", ".join(guard.name for guard in check.guards)
    return f"The candidate was shown to be within the margin on every guard: {names}."


def _describe_blockers(check: RolloutCheck) -> str:
    undecided = ", ".join(guard.name for guard in check.guards if guard.verdict == "undecided")
    sentences = [f"There is not enough evidence of safety on: {undecided}."] if undecided else []
    sentences += [f"Promotion is blocked, because {g.name} is unknown: {g.note}." for g in check.guards if g.note]
    return " ".join(filter(None, [*sentences, check.alarm]))
