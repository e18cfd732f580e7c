"""Two runs, judged case by case."""

import random
from dataclasses import dataclass, replace

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.terminal import note, progress
from ...core.threads import call, run_sync
from ...harness.models import Model
from ...harness.prompts.choosing import PromptRef
from ...tracing import flush
from ...tracing.observing import observe
from ..comparing.pairing import Pairing
from ..run import Run
from ..run_log import RunLog
from ..runner.limits import JobLimits, JobUsage
from ..runner.schedule import run_jobs
from ..trial import Trial
from .asking import NO_VERDICT, Judge, PairVerdict, Winner
from .exchange import JudgedAnswer, JudgedRequest, text_of
from .log import JudgedPair, JudgeLog
from .preference import Preference, preference

_BY_CRASHES: dict[tuple[bool, bool], Winner] = {
    (True, False): "candidate",
    (False, True): "baseline",
    (True, True): "tie",
}


def judge_runs(
    baseline: str,
    candidate: str,
    *,
    rubric: PromptRef = "helpfulness",
    model: str | Model | None = None,
    concurrency: int = 4,
    max_cost: float | None = None,
) -> Preference:
    """Judge the first trial of each case of two runs, in both orders. A stored verdict is not paid for again.

    `max_cost` bounds this call's dollars.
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
    random.Random(0).shuffle(waiting)  # so that a judging that is cut short is of a fair sample
    try:
        judged |= run_sync(_judge_all(judge, baseline, candidate, waiting, limits))
    finally:
        flush()
    lengths = {case: (len(text_of(old.output)), len(text_of(new.output))) for case, (old, new) in sides.items()}
    return preference(pairing, judge.rubric.name, [judged[case] for case in sides if case in judged], lengths)


def _first_trials(pairing: Pairing) -> dict[str, tuple[Trial, Trial]]:
    def first(trials: list[Trial]) -> Trial | None:
        usable = (t for t in trials if t.outcome == "failed" or (t.outcome == "completed" and t.input is not None))
        return min(usable, key=lambda trial: trial.trial, default=None)

    for run in (pairing.baseline, pairing.candidate):
        if not any(trial.input is not None and trial.output is not None for trial in run.trials):
            raise CheckreinError(
                f"The run {run.name!r} holds no trial with an input and an output, so there is nothing to judge. "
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
    spent: JobUsage | None  # None where a rule decided


async def _judge_all(
    judge: Judge, baseline: str, candidate: str, waiting: list[tuple[Trial, Trial]], limits: JobLimits
) -> dict[str, JudgedPair]:
    judged: dict[str, JudgedPair] = {}

    async def ask(trials: tuple[Trial, Trial]) -> _PairResult:
        with observe("judge", candidate, trials[0].case, source=trials[1].trace_id) as seen:
            pair = await _judge_one(judge, *trials)
        failure = next((reason for reason in pair.verdict.reasons if reason.startswith(NO_VERDICT)), None)
        spent = JobUsage(seen.traces(), "completed" if pair.verdict.winner else "missing", failure)
        return _PairResult(pair, spent if pair.verdict.asked else None)

    async def keep(_: object, asked: _PairResult) -> None:
        judged[asked.pair.case] = asked.pair
        await call(use(JudgeLog).add_pair, baseline, candidate, judge.rubric.name, asked.pair)
        advance()

    with progress("Judging", len(waiting)) as advance:
        await run_jobs(ask, waiting, limits, keep)
    if len(judged) < len(waiting):
        note(f"Stopped: {limits.stopped}\nRun the command again to judge the rest.")
    return judged


async def _judge_one(judge: Judge, old: Trial, new: Trial) -> JudgedPair:
    if winner := _BY_CRASHES.get((old.outcome == "failed", new.outcome == "failed")):
        verdict = PairVerdict.by_rule(winner, "An agent that fails loses to one that answers.")
    else:
        answers = await call(JudgedAnswer.of_trial, old), await call(JudgedAnswer.of_trial, new)
        verdict = await judge.choose(JudgedRequest.of_trial(old), *answers, user=old.user)
    return JudgedPair(old.case, verdict, judge.identity, (old.trial, new.trial), (old.trace_id, new.trace_id))
