"""One periodic check of a shadow rollout, which tests the results so far and decides whether the rollout ends.

Evidence of harm ends a shadow early, but evidence of safety does not. A shadow never promotes its candidate to
production, because no user has seen the candidate's answers.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from statistics import fmean

from ...core.display import dollars, plural
from ...core.workspace import Workspace
from ...evals.statistics.sequential import EProcess
from ...evals.statistics.two_arms import paired_interval
from ...harness.shadow.pairs import PairSide, ShadowPair, ShadowTotals, read_pairs, read_totals
from ...versions import Prompt
from ...versions.registry import find_prompt
from ...versions.settings_used import UsedSettings, ignored_setting
from .. import tables
from ..display import describe_harm, describe_shadow_errors
from ..plan import EVIDENCE_NEEDED, FAILURES, MAX_UNKNOWN_SHARE, TASKS_TO_INSPECT, GuardedScore, RolloutPlan
from ..records import CONTROLLER, Action, GuardEvidence, RolloutCheck, RolloutStatus, Verdict

Loss = Callable[[PairSide], float | None]


def step(workspace: Workspace, status: RolloutStatus, now_ns: int) -> None:
    """Check a shadow once: test its pairs of production and candidate results, and save the result and any decision.

    If another process changed the rollout in the meantime, nothing is saved.
    """
    rollout = status.rollout
    with workspace.catalog.read() as db:
        claims, totals = read_pairs(db, rollout.id), read_totals(db, rollout.id)
        versions = find_prompt(db, rollout.candidate_ref), find_prompt(db, rollout.baseline_ref)
    units, pairs = _units(claims), [pair for pair in claims if pair]
    ignored = find_ignored_setting(pairs, *versions)
    guards = _guards(units, status.plan)
    check = RolloutCheck(now_ns, 0, "", guards, len(units), len(units), totals.taken, totals.taken, totals.spent_usd)
    action, reason = _choose_action(status, check, totals, pairs, ignored)
    check = dataclasses.replace(check, reason=reason, tasks_needed=None if action else _tasks_left(status.plan, totals))
    with workspace.catalog.write() as db:
        if not tables.claim(db, status):
            return
        if action:
            tables.apply_decision(db, rollout, tables.final_decision(action, reason, CONTROLLER, check, now_ns))
        else:
            tables.save_check(db, rollout, check)


def find_ignored_setting(pairs: Sequence[ShadowPair], candidate: Prompt, baseline: Prompt) -> str | None:
    """Check that the candidate's model calls in `pairs` really used the settings that the candidate changes.

    These settings are the model and the parameters in which `candidate` differs from `baseline`. If none of the calls
    used one of them, return a message that says so. Otherwise return None.
    """
    before, after = (_merged([sides[place].settings for sides in _completed_pairs(pairs)]) for place in (0, 1))
    return ignored_setting(candidate, after, baseline, before)


def _completed_pairs(pairs: Sequence[ShadowPair]) -> list[tuple[PairSide, PairSide]]:
    """Return the pairs that can be compared and in which the candidate's task completed.

    Each is returned as `(production's result, the candidate's result)`.
    """
    return [pair.sides for pair in pairs if pair.sides and pair.sides[1].status == "completed"]


def _merged(tasks: list[UsedSettings]) -> UsedSettings:
    names = {name for used in tasks for name in used}
    return {name: sorted({value for used in tasks for value in used.get(name, ())}) for name in names}


def _units(pairs: Sequence[ShadowPair | None]) -> list[tuple[PairSide, PairSide]]:
    """Return the observations to test: `(production's result, the candidate's result)` of each user's first pair.

    A None in `pairs` is a pair that is still running, and everything after the first None is ignored. Skipping over it
    would bias the tests towards fast tasks.
    """
    first: dict[str, tuple[PairSide, PairSide]] = {}
    for pair in itertools.takewhile(bool, pairs):
        if pair and pair.sides:
            first.setdefault(pair.unit, pair.sides)
    return list(first.values())


def _guards(units: list[tuple[PairSide, PairSide]], plan: RolloutPlan) -> list[GuardEvidence]:
    failures = _evidence(FAILURES, "failed tasks", lambda side: float(side.status != "completed"), units, plan)
    return [failures, *(_score_guard(metric, units, plan) for metric in plan.metrics)]


def _score_guard(metric: GuardedScore, units: list[tuple[PairSide, PairSide]], plan: RolloutPlan) -> GuardEvidence:
    """Test whether the candidate is harmful or safe on the score `metric`.

    If too many values lie outside the score's declared range, the verdict is "unknown" unless harm was shown. Such
    values are clipped to the range, which could hide a difference and make the candidate look safe.
    """
    found = _evidence(metric.name, metric.measure, lambda side: metric.loss(side.scores), units, plan)
    outside = sum(any(metric.is_out_of_range(side.scores) for side in sides) for sides in units)
    if found.verdict == "harmful" or outside <= MAX_UNKNOWN_SHARE * len(units):
        return found
    note = f"{outside:,} of {plural(len(units), 'pair')} {metric.out_of_range_advice}"
    return dataclasses.replace(found, verdict="unknown", note=note)


def _evidence(
    name: str, measure: str, loss: Loss, units: list[tuple[PairSide, PairSide]], plan: RolloutPlan
) -> GuardEvidence:
    """Run the paired sequential tests of whether the candidate is harmful or safe on one guard.

    `loss` maps production's or the candidate's result to a number from 0 (best) to 1 (worst). A pair is skipped if
    `loss` returns None for either.
    """
    both = ((loss(old), loss(new)) for old, new in units)
    losses = [(old, new) for old, new in both if old is not None and new is not None]
    harm, safety, highest, needed = EProcess(), EProcess(), 1.0, EVIDENCE_NEEDED * (1 + len(plan.metrics))
    for old, new in losses:
        harm.add(new - old, bound=1)
        safety.add(old - new + plan.margin, bound=1 - plan.margin)
        highest = max(highest, harm.evidence)
    verdict: Verdict = "harmful" if highest >= needed else "safe" if safety.evidence >= EVIDENCE_NEEDED else "undecided"
    found = GuardEvidence(name, measure, verdict, 0, plan.margin, len(losses), harm=highest, harm_needed=needed)
    if not losses:
        return found
    before, after = map(fmean, zip(*losses, strict=True))
    low, high = paired_interval([new - old for old, new in losses])
    return dataclasses.replace(
        found, baseline=before, candidate=after, difference=after - before, low=low, high=high, safety=safety.evidence
    )


def _tasks_left(plan: RolloutPlan, totals: ShadowTotals) -> int:
    return round((plan.pairs - totals.taken) / plan.sample)


def _choose_action(
    status: RolloutStatus, check: RolloutCheck, totals: ShadowTotals, pairs: list[ShadowPair], ignored: str | None
) -> tuple[Action | None, str]:
    """Decide whether the shadow should end, and return `(action, reason)`. `action` is None if it should continue."""
    plan, rollout = status.plan, status.rollout
    if refusal := next((pair.refusal for pair in pairs if pair.refusal), None):
        return "finished", f"The shadow cannot continue, and production is unchanged. {refusal}"
    if ignored and len(_completed_pairs(pairs)) >= TASKS_TO_INSPECT:
        return "finished", f"The shadow cannot continue, and production is unchanged. {ignored}"
    if harmful := next((guard for guard in check.guards if guard.verdict == "harmful"), None):
        harm = describe_harm(harmful, plan, plural(harmful.units, "pair"))
        return "rolled_back", f"{harm} {describe_shadow_errors([pair for pair in pairs if pair.sides])}".strip()
    limits = {
        f"its {plural(plan.pairs, 'pair')}": totals.taken >= plan.pairs,
        f"its budget of {dollars(plan.max_usd)}": plan.max_usd and (totals.spent_usd or 0) >= plan.max_usd,
    }
    is_late = check.time_ns - rollout.started_ns >= plan.max_seconds * 1e9
    reached = (name for name in limits if limits[name] and not totals.running)
    limit = next(reached, "its time limit (--max-time)" if is_late else None)
    undecided = ", ".join(guard.name for guard in check.guards if guard.verdict != "safe")
    names = ", ".join(guard.name for guard in check.guards)
    if undecided:
        safety = f"There is not enough evidence of safety on: {undecided}."
    else:
        safety = f"The candidate is within the margin on: {names}."
    safety += "".join(f" {guard.name} is unknown: {guard.note}." for guard in check.guards if guard.note)
    safety = ignored or safety
    if limit:
        return "finished", f"The shadow reached {limit}, and production is unchanged. {safety}"
    if not totals.taken:
        return None, (
            f"No task has been shadowed yet. An Agent on {rollout.name}@production shadows its tasks automatically. "
            f"For any other agent, run `checkrein rollout shadow {rollout.name} --target module:attribute`."
        )
    left = plural(_tasks_left(plan, totals), "more task")
    progress = f"The shadow has {totals.taken:,} of {plan.pairs:,} pairs, and needs about {left}."
    return None, f"There is no evidence of harm. {safety} {progress}"
