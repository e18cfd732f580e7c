"""`judge_runs`: have a judge compare two runs case by case, and test which one it prefers."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ...core.backend import use
from ...core.concurrency import call_nonblocking, run_sync
from ...core.display import dollars, plural, shorten
from ...core.errors import CheckreinError
from ...core.terminal import print_note, progress
from ...harness.models import Model
from ...tracing import flush
from ...tracing.sdk.observation import observe
from ...versions.lookup import PromptRef
from ..comparisons.pairing import Pairing
from ..reports.blocks import Grid, Paragraph, Report, Tone
from ..reports.figures import p_text
from ..reports.reported import Reported
from ..runner.scheduler import JobLimits, JobUsage, run_jobs
from ..runs.run import Run
from ..runs.run_log import RunLog
from ..runs.trial import Trial
from ..scorers.llm_judge import NO_VERDICT, Judge, JudgedAnswer, JudgedRequest, PairVerdict, Winner, text_of
from .judge_log import JudgedPair, JudgeLog

if TYPE_CHECKING:
    from ..statistics.estimates import Verdict

SHOWN_CASES = 5
TONES: dict[str | None, Tone] = {"better": "good", "worse": "bad"}
_WINNER_BY_FAILURES: dict[tuple[bool, bool], Winner] = {
    (True, False): "candidate",
    (False, True): "baseline",
    (True, True): "tie",
}


@dataclass(frozen=True)
class PositionBias:
    """A test of whether the judge favours an answer for being shown first or second."""

    pairs: int
    consistent: int  # pairs with the same verdict in both orders
    first_both_times: int
    second_both_times: int
    p_value: float
    biased: bool

    def paragraph(self) -> Paragraph:
        side = "first" if self.first_both_times > self.second_both_times else "second"
        finding = (
            f"Position bias: the judge favours the answer shown {side}" if self.biased else "No position bias found"
        )
        return Paragraph(
            f"{finding} (p {p_text(self.p_value)}). Of {plural(self.pairs, 'pair')} judged in both orders, "
            f"{self.consistent:,} got the same verdict both times. The answer shown first won both times in "
            f"{self.first_both_times:,}, and the answer shown second in {self.second_both_times:,}. "
            "A pair whose verdict depends on the order counts as a tie."
        )


def position_bias(verdicts: Iterable[PairVerdict]) -> PositionBias:
    from ..statistics.agreement import position_p_value
    from ..statistics.estimates import ALPHA

    orders = Counter(verdict.orders for verdict in verdicts if verdict.winner)
    first, second = orders["baseline", "candidate"], orders["candidate", "baseline"]
    consistent = sum(count for (one, other), count in orders.items() if one == other)
    p_value = position_p_value(first, second)
    return PositionBias(orders.total(), consistent, first, second, p_value, p_value < ALPHA)


@dataclass(frozen=True, repr=False)
class Preference(Reported):
    """Which of two runs a judge prefers. Printing it shows the report.

    Attributes:
        verdict: "better", "worse" or "inconclusive", for the candidate, by McNemar's exact test.
        wins: The number of cases that the candidate won in both orders.
        losses: The number of cases that the baseline won in both orders.
        ties: The number of other cases with a verdict.
        missing: The number of cases with no verdict, or with no result in one of the runs.
        changed: The number of cases that were left out because their content differs between the runs.
        difference: The share of cases won minus the share lost. `low` and `high` are its 95% confidence interval.
        fragile: Whether the missing cases could change the verdict.
        cost_usd: The cost in dollars of the verdicts that were not already stored.
    """

    baseline: str
    candidate: str
    rubric: str
    wins: int
    losses: int
    ties: int
    missing: int
    changed: int
    difference: float | None
    low: float | None
    high: float | None
    p_value: float | None
    verdict: Verdict
    fragile: bool
    position_bias: PositionBias
    longer_won: int
    shorter_won: int
    cost_usd: float | None
    pairs: list[JudgedPair]

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data.

        Returns:
            The object that `checkrein judge pairs --json` prints.
        """
        pairs = [
            {"case": p.case, "winner": p.verdict.winner, "orders": p.verdict.orders, "reasons": p.verdict.reasons}
            for p in self.pairs
        ]
        return vars(self) | {"pairs": pairs}

    def report(self) -> Report:
        report: Report = [self._headline()]
        if self.missing:
            failures = (r for pair in self.pairs for r in pair.verdict.reasons if r.startswith(NO_VERDICT))
            fragile = " They could change the verdict." if self.fragile else ""
            text = (
                f"Left out {plural(self.missing, 'case')} with no verdict.{fragile} {shorten(next(failures, ''), 300)}"
            )
            report.append(Paragraph(text.strip()))
        if self.changed:
            report.append(Paragraph(f"Left out {plural(self.changed, 'case')} whose content differs between the runs."))
        if self.position_bias.pairs:
            report.append(self.position_bias.paragraph())
        if lost := [pair for pair in self.pairs if pair.verdict.winner == "baseline"][:SHOWN_CASES]:
            rows = [[pair.case, shorten(pair.verdict.reasons[0], 200)] for pair in lost]
            report.append(Grid(["lost case", f"reason (A is {self.baseline})"], rows))
        ending = (
            f"The longer answer won {plural(self.longer_won, 'time')}, and the shorter {self.shorter_won:,}. "
            "Only human labels can show whether that is a length bias: see `checkrein judge sample --pairs`. "
            f"Cost of judging: {'unpriced' if self.cost_usd is None else dollars(self.cost_usd)}."
        )
        return [*report, Paragraph(ending, "note")]

    def _headline(self) -> Paragraph:
        if self.difference is None or self.low is None or self.high is None:
            return Paragraph("Inconclusive: no pair has a verdict.", "heading")
        finding = {"better": "is better than", "worse": "is worse than"}.get(
            self.verdict, "does not clearly differ from"
        )
        return Paragraph(
            f"By {self.rubric}, {self.candidate} {finding} {self.baseline}: it won {self.wins:,}, lost "
            f"{self.losses:,} and tied {self.ties:,}. Wins minus losses: {self.difference:+.1%} of cases "
            f"(95% interval {self.low:+.1%} to {self.high:+.1%}, p {p_text(self.p_value)}).",
            TONES.get(self.verdict, "heading"),
        )


def preference(
    pairing: Pairing, rubric: str, pairs: list[JudgedPair], lengths: dict[str, tuple[int, int]]
) -> Preference:
    """Count the candidate's wins, losses and ties in `pairs`, and test whether the judge prefers either run.

    `lengths` maps each case id to the lengths of the baseline's and the candidate's answers.
    """
    from ..statistics.early_stopping import betting_mean, estimate_for
    from ..statistics.estimates import Estimate, verdict
    from ..statistics.pass_fail import mcnemar

    def estimated(won: int, lost: int, cases: int) -> Estimate:
        if pairing.sampling == "stopped":
            values = [1] * won + [-1] * lost + [0] * (cases - won - lost)
            return estimate_for("stopped", lambda alpha: betting_mean(values, (-1, 1), alpha))
        return estimate_for(pairing.sampling, lambda alpha: mcnemar(won, lost, cases, alpha))

    def decided(won: int, lost: int, cases: int) -> Verdict:
        if not cases:
            return "inconclusive"
        estimate = estimated(won, lost, cases)
        return verdict(estimate.value, estimate.p_value, estimate)

    gains = Counter(pair.verdict.gain for pair in pairs)
    wins, losses, ties, total = gains[1], gains[-1], gains[0], len(pairing.pairs)
    cases = wins + losses + ties
    missing, found = total - cases, estimated(wins, losses, cases) if cases else None
    result = decided(wins, losses, cases)
    by_judge = [pair for pair in pairs if pair.verdict.asked]
    length_advantages = [
        (pair.verdict.gain or 0) * (lengths[pair.case][1] - lengths[pair.case][0]) for pair in by_judge
    ]
    costs = [pair.verdict.cost_usd for pair in pairs]
    return Preference(
        baseline=pairing.baseline.name,
        candidate=pairing.candidate.name,
        rubric=rubric,
        wins=wins,
        losses=losses,
        ties=ties,
        missing=missing,
        changed=len(pairing.changed),
        difference=found.value if found else None,
        low=found.low if found else None,
        high=found.high if found else None,
        p_value=found.p_value if found else None,
        verdict=result,
        fragile={decided(wins + missing, losses, total), decided(wins, losses + missing, total)} != {result},
        position_bias=position_bias(pair.verdict for pair in by_judge),
        longer_won=sum(lead > 0 for lead in length_advantages),
        shorter_won=sum(lead < 0 for lead in length_advantages),
        cost_usd=None if None in costs else sum(cost or 0.0 for cost in costs),
        pairs=pairs,
    )


def judge_runs(
    baseline: str,
    candidate: str,
    *,
    rubric: PromptRef = "helpfulness",
    model: str | Model | None = None,
    concurrency: int = 4,
    max_cost: float | None = None,
) -> Preference:
    """Have a model compare the answers of two runs, case by case and in both orders.

    The first usable trial of each case is judged. Verdicts are stored, so calling this again pays only for new ones.

    Args:
        baseline: The name of the baseline run in the workspace.
        candidate: The name of the candidate run.
        rubric: A built-in rubric, or a prompt of your own.
        model: The judge's model. Defaults to the rubric's model, then to `[judge] model` in the settings.
        concurrency: The most pairs that are judged at once.
        max_cost: A spending cap for this call, in dollars. Pairs that are expected to exceed it are not judged, and
            count as missing. An unusually expensive pair can still exceed it.

    Returns:
        A `Preference`, with the candidate's wins, losses and ties, and a verdict.

    Raises:
        CheckreinError: If a run is not found or stores no inputs and outputs, the runs have no case in common, the
            rubric or model is unusable, or `max_cost` cannot be enforced.
    """
    limits = JobLimits(concurrency, max_cost=max_cost, unit="pair")
    pairing = Pairing(*(Run(*use(RunLog).load(name)) for name in (baseline, candidate)))
    sides = _first_trials(pairing)
    judge = Judge(rubric, model)
    judged = {
        pair.case: replace(pair, verdict=replace(pair.verdict, cost_usd=0.0))
        for pair in use(JudgeLog).pairs(baseline, candidate).get(judge.rubric.name, ())
        if pair.verdict.winner and pair.judge == judge.identity
    }
    waiting = [trials for case, trials in sides.items() if case not in judged]
    random.Random(0).shuffle(waiting)  # so that stopping early still leaves a random sample
    try:
        judged |= run_sync(_judge_all(judge, baseline, candidate, waiting, limits))
    finally:
        flush()
    lengths = {case: (len(text_of(old.output)), len(text_of(new.output))) for case, (old, new) in sides.items()}
    return preference(pairing, judge.rubric.name, [judged[case] for case in sides if case in judged], lengths)


def _first_trials(pairing: Pairing) -> dict[str, tuple[Trial, Trial]]:
    """Choose the trials to judge, and return `{case id: (baseline trial, candidate trial)}`.

    From each run, take the case's first usable trial. A failed trial is always usable. A completed trial is usable only
    if its input was stored. A case is left out if either run has no usable trial of it.
    """

    def first(trials: list[Trial]) -> Trial | None:
        usable = (t for t in trials if t.outcome == "failed" or (t.outcome == "completed" and t.input is not None))
        return min(usable, key=lambda trial: trial.trial, default=None)

    for run in (pairing.baseline, pairing.candidate):
        if not any(trial.input is not None and trial.output is not None for trial in run.trials):
            raise CheckreinError(
                f"The run {run.name!r} has no trial with an input and an output, so there is nothing to judge. "
                "In a result table, give them in columns named input and output."
            )
    found = ((pair.case, first(pair.baseline), first(pair.candidate)) for pair in pairing.pairs)
    if sides := {case: (old, new) for case, old, new in found if old and new}:
        return sides
    raise CheckreinError(
        f"The runs {pairing.baseline.name!r} and {pairing.candidate.name!r} have no case in common. "
        "Run both over the same dataset."
    )


@dataclass(frozen=True)
class _PairResult:
    pair: JudgedPair
    usage: JobUsage | None  # None if a rule decided, with no model call


async def _judge_all(
    judge: Judge, baseline: str, candidate: str, waiting: list[tuple[Trial, Trial]], limits: JobLimits
) -> dict[str, JudgedPair]:
    judged: dict[str, JudgedPair] = {}

    async def ask(trials: tuple[Trial, Trial]) -> _PairResult:
        with observe("judge", candidate, trials[0].case, source=trials[1].trace_id) as seen:
            pair = await _judge_one(judge, *trials)
        failure = next((reason for reason in pair.verdict.reasons if reason.startswith(NO_VERDICT)), None)
        usage = JobUsage(seen.traces(), "completed" if pair.verdict.winner else "missing", failure)
        return _PairResult(pair, usage if pair.verdict.asked else None)

    async def on_done(_: object, asked: _PairResult) -> None:
        judged[asked.pair.case] = asked.pair
        await call_nonblocking(use(JudgeLog).add_pair, baseline, candidate, judge.rubric.name, asked.pair)
        advance()

    with progress("Judging", len(waiting)) as advance:
        await run_jobs(ask, waiting, limits, on_done)
    if len(judged) < len(waiting):
        print_note(f"Stopped: {limits.stopped}\nRun the command again to judge the rest.")
    return judged


async def _judge_one(judge: Judge, old: Trial, new: Trial) -> JudgedPair:
    if winner := _WINNER_BY_FAILURES.get((old.outcome == "failed", new.outcome == "failed")):
        verdict = PairVerdict.by_rule(winner, "An agent that fails loses to one that answers.")
    else:
        answers = await call_nonblocking(JudgedAnswer.of_trial, old), await call_nonblocking(JudgedAnswer.of_trial, new)
        verdict = await judge.choose(JudgedRequest.of_trial(old), *answers, user=old.user)
    return JudgedPair(old.case, verdict, judge.identity, (old.trial, new.trial), (old.trace_id, new.trace_id))
