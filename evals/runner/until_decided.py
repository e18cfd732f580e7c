"""Stopping an evaluation once its verdicts or gates are settled, for `--until-decided`.

The cases run in a shuffled order. The confidence intervals of a stopped run are valid only if it has results for
exactly the first n cases of that order, for any n. Using the cases that happen to finish first would bias the result,
because slow cases often fail. So when a result looks settled, no new case starts, every case that has begun is
finished, and the rule is checked again. If the result is no longer settled, the run goes on.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.display import plural
from ...core.errors import CheckreinError
from ...core.terminal import print_note
from ..comparisons.comparison import check_margin
from ..comparisons.stopping import StoppingRule, StoppingTest, gate_rules
from ..datasets.dataset import Case
from ..runs.run import Run, stored_runs
from ..runs.trial import NOT_RUN, CostNote, Trial
from ..scorers import Scorer
from ..scorers.scoring import finalize_scores
from .trial_runner import Attempt, TrialJob
from .trial_writer import OpenRun

SUGGEST_FROM = 300  # the fewest cases at which the option is suggested; a smaller run would seldom stop much sooner
SUGGESTION = (
    "With --until-decided, the run stops once the result is clear. "
    "A change of 10 points in a pass rate typically takes about 200 cases."
)


def stopping_rule(
    given: bool | StoppingRule, scorers: Sequence[Scorer], has_baseline: bool, stop_on_harm: bool
) -> StoppingRule | None:
    """Convert `given`, the `until_decided` argument of `evaluate`, to a `StoppingRule`, or to None if it is false.

    Raise `CheckreinError` if the rule cannot be used in this evaluation, for example because there is nothing to
    compare with.
    """
    if not given:
        return None
    rule = given if isinstance(given, StoppingRule) else StoppingRule()
    if stop_on_harm:
        raise CheckreinError("--until-decided also stops a version that is worse. Leave out --stop-on-harm.")
    check_margin(rule.margin, scorers[0].name, scorers[0].range)
    if gate := gate_rules(rule):
        gate.check_floors(scorers)
    if not has_baseline and not (gate and gate.floors and not gate.ratios):
        raise CheckreinError(
            "--until-decided needs something to decide. Give two versions, --baseline RUN, or --floor SCORE=MEAN."
        )
    return rule


@dataclass(eq=False)
class _CandidateProgress:
    run: OpenRun
    reached: int  # how many cases of the order the run must finish before it may stop
    tested: int = 0  # how many of them `test` has
    test: StoppingTest | None = None
    looks_settled: bool = False


class DecisionMonitor:
    """Applies `--until-decided` to one evaluation: it records finished trials, and says which still have to run.

    `earlier` is a finished run to use as the baseline. If it is None and there are several `runs`, the first of them is
    the baseline.
    """

    def __init__(
        self,
        rule: StoppingRule,
        runs: Sequence[OpenRun],
        earlier: Run | None,
        scorers: Sequence[Scorer],
        cases: Sequence[Case],
        jobs: Sequence[TrialJob],
    ) -> None:
        import scipy.optimize  # noqa: F401 (loading it later would delay running trials)

        self._rule, self._earlier, self._scorers, self._jobs = rule, earlier, scorers, jobs
        self._baseline = runs[0] if earlier is None and len(runs) > 1 else None
        self._order = [case.id for case in cases if not (earlier and case.id in earlier.skipped)]
        self._places = {case: place for place, case in enumerate(self._order)}
        self._waiting: dict[tuple[str | None, str], set[TrialJob]] = defaultdict(set)  # by run and case
        for job in jobs:
            self._waiting[job.run, job.case.id].add(job)
        self._trials: dict[tuple[str | None, str], dict[int, Trial]] = defaultdict(dict)
        self._example: list[Trial] = []  # a scored trial, which shows what the scorers call their scores
        for run in runs:
            run.update(replace(run.info, until_decided=True))
            priced = stored_runs([run.info.name])[0].trials if rule.max_cost_ratio else run.trials.values()
            for trial in priced:
                self._keep(run.info.name, trial)
        self._open = {
            run.info.name: _CandidateProgress(run, self._reached(run)) for run in runs if run is not self._baseline
        }
        self._candidates = len(self._open)
        self._test_finished_cases()

    def is_wanted(self, job: TrialJob) -> bool:
        """Return whether `job` may start now."""
        if (place := self._places.get(job.case.id)) is None:
            return False
        is_paused = any(each.looks_settled for each in self._open.values())
        return any(place < each.reached or not is_paused for each in self._served_by(job))

    def count(self, job: TrialJob, attempt: Attempt) -> None:
        """Record that `job` has finished with `attempt`, and update the candidates' stopping tests."""
        self._waiting[job.run, job.case.id].discard(job)
        self._keep(job.run, _priced(attempt))
        reached = self._places[job.case.id] + 1
        if job.run in self._open or reached > max(each.reached for each in self._open.values()):
            for each in self._served_by(job):
                each.reached = max(each.reached, reached)
        self._test_finished_cases()

    def next_jobs(self) -> list[TrialJob]:
        """Stop each run that is settled, and return the jobs to run next. Call this only while no trial is running."""
        if jobs := self._wanted_jobs():
            return jobs
        for each in [each for each in self._open.values() if each.looks_settled]:
            each.looks_settled = False
            if each.test and each.test.is_settled():
                self._stop(self._open.pop(each.run.info.name).run, f"it is decided after {plural(each.tested, 'case')}")
        if jobs := self._wanted_jobs():
            return jobs
        for each in self._open.values() if self._earlier else ():
            self._stop(each.run, "the baseline was stopped early, and has no results for the other cases")
        if self._baseline:
            self._stop(self._baseline)
        return []

    def _wanted_jobs(self) -> list[TrialJob]:
        return [job for job in self._jobs if job in self._waiting[job.run, job.case.id] and self.is_wanted(job)]

    def _served_by(self, job: TrialJob) -> list[_CandidateProgress]:
        """Return the undecided candidates that need `job`. If it is a trial of the baseline, that is all of them."""
        is_baseline = self._baseline is not None and job.run == self._baseline.info.name
        return [each for name, each in self._open.items() if is_baseline or name == job.run]

    def _reached(self, run: OpenRun) -> int:
        begun = (trial.case for trial in run.trials.values() if trial.error != NOT_RUN)
        return max((self._places.get(case, -1) + 1 for case in begun), default=0)

    def _keep(self, run: str | None, trial: Trial) -> None:
        self._trials[run, trial.case][trial.trial] = trial
        if not self._example and trial.outcome == "completed" and trial.score(next(iter(trial.scores), "")) is not None:
            self._example = [trial]

    def _test_finished_cases(self) -> None:
        """Add the newly finished cases to each candidate's stopping test.

        Cases are added in their shuffled order, so an unfinished case holds back all that follow it.
        """
        for each in self._open.values():
            each.test, tested = each.test or self._new_test(each.run), each.tested
            runs = [run for run in (self._baseline, each.run) if run]
            while each.test and each.tested < len(self._order):
                case = self._order[each.tested]
                if any(self._waiting[run.info.name, case] for run in runs):
                    break
                earlier = self._earlier.cases.get(case, []) if self._earlier else []
                before = self._scored(self._baseline, case) if self._baseline else earlier
                each.test.add(before, self._scored(each.run, case))
                each.tested += 1
            if each.test and each.tested > tested and not each.looks_settled:
                each.looks_settled = each.test.should_stop()

    def _new_test(self, run: OpenRun) -> StoppingTest | None:
        """Create the `StoppingTest` that decides when `run` may stop.

        Return None if the name of the primary score is not known yet, because no trial has been scored.
        """
        earlier = self._earlier
        if not (self._example or (earlier and self._scorers[0].name in earlier.info.scores)):
            return None
        info = finalize_scores(run.info, self._scorers, [], self._example)[0]
        info = replace(info, scores=[*info.scores, *self._rule.floors])
        baseline = earlier.info if earlier else replace(info, name=self._baseline.info.name) if self._baseline else None
        test = StoppingTest(self._rule, baseline, info, info.scores[0], self._candidates)
        for case, trials in earlier.cases.items() if earlier else ():
            if (run.info.name, case) not in self._trials and earlier and case not in earlier.skipped:
                test.add(trials, [])  # the report will count a case that the dataset has lost as missing
        return test

    def _scored(self, run: OpenRun, case: str) -> list[Trial]:
        """Return the trials of `case` in `run`, with each failed trial given the worst value of every score.

        `close_runs` does the same when the run ends, so the stopping test sees the scores that will be stored.
        """
        trials = list(self._trials[run.info.name, case].values())
        if all(trial.outcome != "failed" for trial in trials):
            return trials
        return finalize_scores(run.info, self._scorers, trials, self._example)[1]

    def _stop(self, run: OpenRun, reason: str | None = None) -> None:
        if any(trial.error == NOT_RUN for trial in run.trials.values()):
            run.update(replace(run.info, stopped_early=True))
            if reason:
                print_note(f"Stopping {run.info.name} early: {reason}.")


def _priced(attempt: Attempt) -> Trial:
    """Return the attempt's trial with its cost filled in from its trace, as `load_run` would compute it later."""
    if (trace := attempt.trace) is None:
        return attempt.trial
    applies: dict[CostNote, bool] = {"unpriced": bool(trace.unpriced_calls), "inexact": bool(trace.inexact_calls)}
    cost = None if trace.unpriced_calls else trace.priced_usd
    return replace(attempt.trial, cost_usd=cost, cost_notes=[note for note in applies if applies[note]])
