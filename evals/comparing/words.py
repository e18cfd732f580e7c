"""A comparison in sentences, for the terminal and the dashboard."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from ...core.display import plural, shorten
from ..figures import change_text, cost_suffix, level_text, size_text
from .fairness import score_command, scorer_ref, unlike_scoring
from .metric import MIN_CASES, GateReason, Metric

if TYPE_CHECKING:
    from .comparison import Comparison

COST_EXACT_FROM = 100  # cases; below this the jackknife interval is a little too narrow


def headline(comparison: Comparison) -> str:
    """One sentence: the verdict, the size of the change, how sure that is, and what it does to cost."""
    metric, old, new = comparison.metrics[0], comparison.baseline.name, comparison.candidate.name
    if not metric.cases:
        return f"{new} cannot be compared with {old}: no case has a {metric.name} score in both."
    if metric.verdict == "equivalent" and comparison.margin:
        claim = f"{new} is as good as {old}, to within {size_text(metric, comparison.margin)}"
    elif metric.verdict == "inconclusive":
        claim = f"There is no clear difference between {new} and {old}"
    else:
        claim = f"{new} is {metric.verdict} than {old}"
    if metric.fragile:
        claim += ", though the missing results could change that"
    return f"{claim}: {_score_clause(metric)}{_cost_clause(comparison)}."


def caveats(comparison: Comparison) -> list[str]:
    """What was left out, what weakens the result, and what would settle it."""
    primary = comparison.metrics[0]
    notes = [*_unlike_scorers(comparison), *_left_out(comparison), *_failures(comparison), *_advice(comparison)]
    if comparison.candidate.info.stopped_against == comparison.baseline.name:
        notes.append(f"{comparison.candidate.name} was stopped early for clear harm, so the loss may be overstated.")
    for metric in comparison.metrics:
        if metric.cases and (metric.missing_baseline or metric.missing_candidate):
            notes.append(
                f"Missing {metric.name} results: {metric.missing_baseline:,} in {comparison.baseline.name} and "
                f"{metric.missing_candidate:,} in {comparison.candidate.name}; {plural(metric.cases, 'case')} compared."
                + (" Fragile: at their worst or best they would change the verdict." if metric.fragile else "")
            )
        if metric.method == "ratio_of_totals" and 1 < metric.cases < COST_EXACT_FROM:
            notes.append(f"The interval for cost is approximate below {COST_EXACT_FROM} cases.")
    if comparison.margin and not primary.limits:
        notes.append(f"{primary.name} has no declared range, so the margin cannot allow for rare total failures.")
    if any(metric.p_value != metric.adjusted_p_value for metric in comparison.metrics):
        notes.append("P-values are adjusted for making several comparisons (Holm); intervals are unadjusted.")
    return notes


def gate_clause(comparison: Comparison, reason: GateReason, max_missing: float) -> str:
    metric, new = comparison.metrics[0], comparison.candidate.name
    margin = size_text(metric, comparison.margin or 0)
    reasons = {
        "not_worse": f"{new} is not shown to be worse (to demand proof that it is not, add --margin)",
        "within_margin": f"{new} is shown to be no more than {margin} worse",
        "worse": f"{new} is worse",
        "no_pairs": f"no case of {new} could be compared",
        "missing": f"{comparison.missing_share:.1%} of the results for {new} are missing or left out, "
        f"and --max-missing allows {max_missing:.1%}",
        "fragile": f"{new} would not pass if the missing results went against it",
        "rare_failures": f"{new} looks no more than {margin} worse, "
        "but there are too few cases to rule out rare total failures",
        "margin_open": f"{new} may be more than {margin} worse",
        "loss_open": f"{new} lost {size_text(metric, metric.difference or 0)}, over a tenth of the score's range, "
        "and the cases are too few to tell if that is chance",
        "all_worst": f"every trial of both versions has the worst {metric.name} score, so no loss could show",
    }
    if comparison.verdict == "better":
        reasons["not_worse"] = f"{new} is better"
    return reasons[reason]


def _score_clause(metric: Metric) -> str:
    before, after = level_text(metric, metric.baseline), level_text(metric, metric.candidate)
    cases = plural(metric.cases, "case")
    if not metric.difference:
        moved = f"on {cases}, {metric.name} stayed at {after}"
    else:
        moved = f"on {cases}, {metric.name} {'rose' if metric.difference > 0 else 'fell'} from {before} to {after}"
    if _too_few(metric):
        return f"{moved} (too few cases to be sure)"
    if metric.low is None or metric.high is None:
        return f"{moved} (alike in every case)"
    unit = " points" if metric.pass_fail else ""
    low, high = change_text(metric, metric.low), change_text(metric, metric.high)
    if low == high:
        return f"{moved} (alike in every case)"
    return f"{moved} (95% sure that the true change is between {low} and {high}{unit})"


def _cost_clause(comparison: Comparison) -> str:
    cost = next((metric for metric in comparison.metrics if metric.kind == "cost"), None)
    if cost is None:
        return ""
    runs = comparison.baseline, comparison.candidate
    if cost.difference is None:
        unknown = [f"{run.name} is unpriced" for run in runs if "unpriced" in run.cost.notes] or [
            "it was not recorded for both"
        ]
        return f", and the change in cost is unknown because {' and '.join(unknown)}"
    marks = cost_suffix(sorted({note for run in runs for note in run.cost.notes}))
    change = change_text(cost, cost.difference)
    if not change.strip("+-$0.%"):
        return f", and cost{marks} is the same"
    amount = change[1:] + (" a task" if cost.scale == "difference" else "")
    moved = f"{'down' if change.startswith('-') else 'up'} {amount}"
    return f", and cost{marks} is {moved}" + (", which may be chance" if cost.verdict == "inconclusive" else "")


def left_out_causes(comparison: Comparison) -> list[tuple[str, list[str]]]:
    left, old, new = comparison.left_out, comparison.baseline.name, comparison.candidate.name
    return [
        ("whose content differs between the runs", left.changed),
        (f"that only {old} has", left.only_baseline),
        (f"that only {new} has", left.only_candidate),
        (f"with no score in {old}", left.unscored_baseline),
        (f"with no score in {new}", left.unscored_candidate),
    ]


def _unlike_scorers(comparison: Comparison) -> list[str]:
    runs = comparison.baseline, comparison.candidate
    notes = [f"Left out {name}. {unlike_scoring(name, *runs)}" for name in comparison.scored_differently]
    for name in (metric.name for metric in comparison.metrics if metric.kind == "score"):
        for run, other in (runs, runs[::-1]):
            if name not in run.info.scoring and name in other.info.scoring and other.info.scoring[name].code:
                notes.append(
                    f"{run.name} does not record the code that gave {name}. If that has changed since, "
                    f"run `{score_command(run, scorer_ref(other.info, name))}`."
                )
    return notes


def _left_out(comparison: Comparison) -> list[str]:
    notes = [
        f"Left out {plural(len(cases), 'case')} {cause}: {shorten(', '.join(cases), 80)}"
        for cause, cases in left_out_causes(comparison)
        if cases
    ]
    old_scores, new_scores = comparison.baseline.info.scores, comparison.candidate.info.scores
    if lone := sorted(set(old_scores) ^ set(new_scores)):
        notes.append(f"Left out {plural(len(lone), 'score')} that only one run has: {', '.join(lone)}")
    return notes


def _failures(comparison: Comparison) -> list[str]:
    notes = []
    for run in (comparison.baseline, comparison.candidate):
        if errors := Counter(trial.error or "no cause recorded" for trial in run.trials if trial.outcome == "failed"):
            cause = shorten(errors.most_common(1)[0][0], 120)
            notes.append(f"{errors.total():,} of {len(run.trials):,} trials of {run.name} failed, most often: {cause}")
    return notes


def _advice(comparison: Comparison) -> list[str]:
    metric, plan = comparison.metrics[0], comparison.plan
    notes = [f"A verdict on {metric.name} needs at least {MIN_CASES} cases."] if _too_few(metric) else []
    if plan is None:
        return notes
    effect = size_text(metric, plan.effect)
    if plan.cases > metric.cases:
        aim = (
            f"show that an equally good version is no more than {effect} worse"
            if comparison.margin
            else f"find a change of {effect}"
        )
        advice = f"To settle it, run about {plan.cases:,} fresh cases, for an 80% chance to {aim}."
        if plan.detectable:
            advice += f" These {metric.cases:,} could miss any change under {size_text(metric, plan.detectable)}."
    elif comparison.margin:
        advice = f"These cases usually suffice for a margin of {effect}, so the versions may differ by a little."
    else:
        advice = (
            f"These cases would probably have shown a change of {effect}. "
            f"To test whether the versions are equivalent, add --margin {plan.effect:.2g}."
        )
    return [*notes, advice]


def _too_few(metric: Metric) -> bool:
    return metric.method != "mcnemar" and 0 < metric.cases < MIN_CASES
