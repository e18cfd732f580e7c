"""One periodic check of a watch, and the rules that give its verdict."""

import dataclasses
import functools
import math
import time

from ...core.display import plural, shorten
from ...core.workspace import Workspace
from ...tracing.store import Store
from .. import tables
from ..canary import MAX_UNITS
from ..canary.ramp import rounded
from ..display import describe_harm, percent
from ..records import CONTROLLER, Action, Decision, GuardEvidence, RolloutCheck, RolloutStatus
from .evidence import weigh_evidence
from .ledger import TaskCounts, WatchLedger
from .missing import TRAFFIC, units_for_safety

RANDOM_SPLIT = "The verdict's error rate of 5% holds only if the split is random."
MAX_OTHER_TASKS = 200  # a release with no task is taken to be misspelt after this many tasks of other releases
MAX_NAMED_RELEASES = 5
_store = functools.lru_cache(maxsize=8)(Store)  # reused, because it caches finalized uncompacted spans


def step(workspace: Workspace, status: RolloutStatus, now_ns: int) -> None:
    """Check a watch once: read the new tasks, update the tests, and save the result and any verdict.

    If another process changed the watch in the meantime, nothing is saved.
    """
    with workspace.catalog.read() as db:
        ledger = WatchLedger.load(db, status)
    ledger.advance(_store(workspace), now_ns)
    check, action = WatchRules(status, ledger, now_ns).apply()
    with workspace.catalog.write() as db:
        if not tables.claim(db, status):
            return
        ledger.save(db)
        if action:
            decision = Decision(time.time_ns(), action, check.share, check.reason, CONTROLLER, check)
            tables.apply_decision(db, status.rollout, decision)
        else:
            tables.save_check(db, status.rollout, check)


class WatchRules:
    """Turns a watch's evidence into a verdict, with a reason for people to read."""

    def __init__(self, status: RolloutStatus, ledger: WatchLedger, now_ns: int) -> None:
        self._status, self._rollout, self._plan = status, status.rollout, status.plan
        self._ledger, self._now = ledger, now_ns

    def apply(self) -> tuple[RolloutCheck, Action | None]:
        """Return `(check, action)`: the current evidence with an explanation, and the action to record.

        `action` is None if there is nothing new to record.
        """
        check = self._measure()
        action, reason = self._choose_action(check)
        is_repeated = action == self._status.decisions[-1].action == "alarm"
        return dataclasses.replace(check, reason=reason, ready=action == "safe"), None if is_repeated else action

    def _measure(self) -> RolloutCheck:
        ledger, before, share = self._ledger, self._status.latest, self._rollout.share
        guards, alarm = before.guards, before.alarm
        if not guards or (len(ledger.units), share) != (before.units, before.share):
            guards, alarm = weigh_evidence(ledger.units, ledger.guards, share, self._plan.margin)
        return RolloutCheck(
            self._now,
            share,
            "",
            guards,
            units=len(ledger.units),
            candidate_units=sum(unit.canary for unit in ledger.units),
            tasks=ledger.counts.baseline + ledger.counts.candidate,
            candidate_tasks=ledger.counts.candidate,
            alarm=alarm,
        )

    def _choose_action(self, check: RolloutCheck) -> tuple[Action | None, str]:
        """Return `(action, reason)`, from the first rule that applies to `check`."""
        silence = self._describe_silence()
        harmful = [guard for guard in check.guards if guard.verdict == "harmful"]
        if self._is_misnamed(bool(harmful)):
            return "finished", f"The watch ended with no verdict. {silence}"
        if harmful:
            worst = max(harmful, key=lambda guard: guard.harm)
            return "worse", _join(self._describe_harm(worst, check), self._ledger.errors, silence, RANDOM_SPLIT)
        if not check.alarm and all(guard.verdict == "safe" for guard in check.guards):
            names = ", ".join(guard.name for guard in check.guards)
            safety = f"The candidate was shown to be within the margin on every guard: {names}."
            missing = f"Missing tasks and extra failures cost it less than {percent(self._plan.margin)} of its tasks."
            return "safe", _join(safety, missing, RANDOM_SPLIT)
        if self._now >= self._status.deadline_ns or check.units >= MAX_UNITS:
            limit = f"limit of {MAX_UNITS:,} units" if check.units >= MAX_UNITS else "time limit (--max-time)"
            return "finished", f"The watch was still undecided at its {limit}. {self._describe_progress(check)}"
        if check.alarm:
            return "alarm", f"{check.alarm} The releases cannot be compared, so the candidate cannot be called safe."
        return None, self._describe_progress(check)

    def _is_misnamed(self, shows_harm: bool) -> bool:
        """Return whether one of the two releases has sent no task, and the likely reason is that it was misnamed.

        `shows_harm` says that a guard has found harm, such as missing traffic. In that case, a wrong name is assumed
        only if some other release has about as many tasks as the candidate should have. Otherwise, a wrong name is
        assumed once other releases have sent `MAX_OTHER_TASKS` tasks.
        """
        counts, settled, share = self._ledger.counts, self._ledger.settled_counts, self._rollout.share
        if counts.baseline and counts.candidate:
            return False
        if not shows_harm:
            return sum(settled.others.values()) >= MAX_OTHER_TASKS
        expected = settled.baseline * share / (1 - share)
        return any(expected / 2 <= tasks <= 2 * expected for tasks in settled.others.values())

    def _describe_harm(self, guard: GuardEvidence, check: RolloutCheck) -> str:
        if guard.name != TRAFFIC:
            return describe_harm(guard, self._plan, f"{plural(check.candidate_units, 'unit')} on the candidate")
        counted = [unit for unit in self._ledger.units if unit.share]
        seen, expected = sum(unit.canary for unit in counted), sum(unit.share for unit in counted)
        return (
            f"The candidate is worse: it has {seen:,} of {plural(len(counted), 'unit')}, where --share gives it about "
            f"{expected:,.0f}. Its traffic is going missing, perhaps because it crashes."
        )

    def _describe_silence(self) -> str | None:
        """Return a message if a release has sent no task, or if its tasks came too late to be tested.

        Otherwise return None.
        """
        rollout, counts = self._rollout, self._ledger.counts
        if self._ledger.late_tasks:
            return (
                f"{plural(self._ledger.late_tasks, 'task')} arrived too late to be tested. Start again with a longer "
                "--window, and check the agent's clock."
            )
        place = f" in the environment {rollout.env}" if rollout.env else ""
        if not (counts.baseline or counts.candidate or counts.others):
            return f"No task of {rollout.name}{place} has arrived. Check the name with `checkrein cost --by agent`."
        sides = {rollout.baseline: counts.baseline, rollout.candidate: counts.candidate}
        if silent := [release for release, tasks in sides.items() if not tasks]:
            return _join(f"No task{place} has come from the release {' or '.join(silent)}.", describe_others(counts))
        return None

    def _describe_progress(self, check: RolloutCheck) -> str:
        if silence := self._describe_silence():
            return silence
        if not check.units:
            return f"{plural(check.tasks, 'task')} arrived. A task is tested one to two windows (--window) later."
        if not check.guards[0].units:
            return "The two releases have not served at the same time, so they cannot be compared."
        undecided = ", ".join(guard.name for guard in check.guards if guard.verdict == "undecided")
        return _join(
            "There is no evidence of harm.",
            f"There is not enough evidence of safety on: {undecided}." if undecided else None,
            self._describe_doubt_about_traffic(check) if undecided == TRAFFIC else None,
            *(f"It cannot be called safe, because {g.name} is unknown: {g.note}." for g in check.guards if g.note),
            check.alarm,
        )

    def _describe_doubt_about_traffic(self, check: RolloutCheck) -> str:
        """Return a message for when the guard on missing traffic is the only undecided guard.

        The message says what has not been ruled out yet, and about how many units it takes to rule that out.
        """
        doubt = f"The candidate may be losing {percent(self._plan.margin)} of its tasks without a trace."
        needed = rounded(units_for_safety(check.share, self._plan.margin)) or math.inf
        if needed > MAX_UNITS:
            return f"{doubt} Ruling that out takes a more even split, or a wider --margin."
        return (
            f"{doubt} If it loses none, ruling that out takes about {needed:,} units at this share, and "
            f"{check.guards[-1].units:,} have been counted."
        )


def describe_others(counts: TaskCounts) -> str:
    """Return a hint that lists the other releases that sent tasks, apart from the baseline and the candidate.

    The hint also says how many tasks had no release. It is "" if there is nothing to report.
    """
    named = [f"{shorten(release, 64)} ({tasks:,})" for release, tasks in counts.others.items() if release]
    return _join(
        f"Check its name. Tasks came from: {', '.join(named[:MAX_NAMED_RELEASES])}." if named else None,
        f"{plural(counts.others[''], 'task')} had no release. Set `service.version` or CHECKREIN_RELEASE in the agent."
        if "" in counts.others
        else None,
    )


def _join(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))
