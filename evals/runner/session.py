"""What a large run will cost, from its first trials."""

import dataclasses
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from ...core.display import duration, plural, shorten
from ...core.errors import CheckreinError
from ...core.terminal import print_note, progress
from ...versions.settings_used import ignored_setting, settings_used
from ..comparisons.fairness import untested_change
from ..datasets.dataset import Case, Dataset
from ..reports.figures import cost_text
from ..runs.run import Run
from ..runs.trial import NOT_RUN, Trial
from ..scorers.scoring import SCORER_FAILED, score_names
from ..statistics.sequential import EProcess
from .scheduler import JobLimits, run_jobs
from .trial_runner import Attempt, TrialJob, TrialRunner
from .trial_writer import OpenRun, TrialWriter

LARGE_RUN = 200  # trials
SAMPLE = 20


@dataclass(frozen=True)
class RunEstimate:
    sampled: int
    trials: int  # still to run, as are the cost and the time
    cost_usd: float | None
    notes: list[str]
    seconds: float

    def __str__(self) -> str:
        cost = f"about {cost_text(self.cost_usd, self.notes)}" if self.cost_usd is not None else "an unknown amount"
        time = f"{self.seconds / 60:,.0f} min" if self.seconds > 120 else duration(self.seconds * 1000)
        first = plural(self.sampled, "trial")
        return f"Based on the first {first}, the other {self.trials:,} will cost {cost} and take about {time}."


def estimate_run(sample: Sequence[Attempt], remaining: int, concurrency: int, rpm: float | None) -> RunEstimate:
    made = [attempt for attempt in sample if attempt.trial.outcome != "missing"]
    traces = [trace for attempt in made for trace in attempt.traces]
    sources = {span.cost_source for trace in traces for span in trace.spans}
    costs = [trace.priced_usd for trace in traces if trace.priced_usd is not None]
    scale = remaining / max(len(made), 1)
    busy = sum(attempt.trial.latency_ms or 0 for attempt in made) / 1000 / concurrency
    paced = sum(len(trace.model_calls) for trace in traces) * 60 / rpm if rpm else 0
    cost = sum(costs) * scale if costs and "unpriced" not in sources else None
    notes: list[str] = [source for source in ("inexact", "simulated") if source in sources]
    return RunEstimate(len(sample), remaining, cost, notes, max(busy, paced) * scale)


# JOINED: Stopping a candidate early when it is clearly worse. Equal versions are stopped at most 1% of the time.


CLEAR_EVIDENCE = 100


class HarmMonitor:
    """Takes the cases in their shuffled order. The order in which they end would favour the quick ones."""

    def __init__(self, cases: Sequence[str], score: str, limits: tuple[float, float] | None) -> None:
        self._cases, self._score, self._limits = cases, score, limits or (0, 1)
        self._bets, self._seen = EProcess(), 0

    @property
    def next_case(self) -> str | None:
        return self._cases[self._seen] if self._seen < len(self._cases) and not self.is_clear else None

    @property
    def is_clear(self) -> bool:
        return self._bets.evidence >= CLEAR_EVIDENCE

    def see(self, baseline: Sequence[Trial], candidate: Sequence[Trial]) -> bool:
        """Take the next case's trials. False if some have yet to run."""
        if any(trial.error == NOT_RUN for trial in (*baseline, *candidate)):
            return False
        self._seen += 1
        before, after = self._share(baseline), self._share(candidate)
        if before is not None and after is not None:
            self._bets.add(before - after, bound=1)
        return True

    def _share(self, trials: Sequence[Trial]) -> float | None:
        low, high = self._limits
        values = [value for trial in trials if (value := trial.score(self._score)) is not None]
        if outside := [value for value in values if not low <= value <= high]:
            raise CheckreinError(
                f"--stop-on-harm needs to know the range of the score {self._score}, which gave {outside[0]:g}. "
                f'Declare it: Scorer("{self._score}", function, range=(lowest, highest)).'
            )
        return (fmean(values) - low) / (high - low) if values else None


# JOINED: The runs of one evaluation, made side by side.


TRIALS_TO_ASK = 25  # a target may need the prompt for only some of its cases


class UntestedError(CheckreinError):
    """The target ignores the prompt under test, or its model or parameters, so the results say nothing about it."""


@dataclasses.dataclass
class EvalSession:
    bench: TrialRunner
    arms: Sequence[OpenRun]
    data: Dataset
    repeats: int
    limits: JobLimits
    stop_on_harm: bool = False
    baseline: Run | None = None  # by default, the first arm
    confirm: Callable[[RunEstimate], bool] | None = None

    def __post_init__(self) -> None:
        self._arms = {arm.info.name: arm for arm in self.arms}
        self._keeper = TrialWriter(self.bench.scorers)
        self._asked = {name for name, arm in self._arms.items() if arm.subject.is_agent or not arm.subject.prompt}
        self._completed: Counter[str] = Counter()
        self._with_prompt: Counter[str] = Counter()  # of the completed trials, those that asked for the prompt
        self._warned: set[str] = set()
        self._watches: dict[str, HarmMonitor] = {}
        # Any first part of a run that may be cut short has to be a fair sample. The dataset's hash is the seed.
        self._cases = list(self.data)
        if self.stop_on_harm or self.limits.max_cost or len(self.data) * self.repeats * len(self.arms) >= LARGE_RUN:
            self._cases = sorted(self._cases, key=lambda case: case.id)
            random.Random(self.data.hash).shuffle(self._cases)

    async def run(self) -> None:
        from genai_prices.data_snapshot import get_snapshot

        get_snapshot()  # loaded later, the prices would hold up the trials that are running
        jobs = self._jobs()
        if not all(arm.is_new for arm in self.arms):
            print_note(f"Resuming {', '.join(self._arms)}: {plural(len(jobs), 'trial')} to run.")
        if len(jobs) >= max(LARGE_RUN, 2 * (first := max(SAMPLE, self.limits.concurrency))):
            sample: list[Attempt] = []
            early = set(sorted(jobs, key=lambda job: job.number)[:first])  # as many different cases as can be
            await self._run([job for job in jobs if job in early], sample.append)
            jobs = [job for job in jobs if job not in early]
            if not self.limits.stopped:
                print_note(str(expected := estimate_run(sample, len(jobs), self.limits.concurrency, self.limits.rpm)))
                if self.confirm and not self.confirm(expected):
                    self.limits.stop("The estimate was declined.")
        await self._run(jobs)
        for arm in self.arms:
            within = 1 if arm.is_new and not self.limits.stopped else TRIALS_TO_ASK
            self._check_asked(arm, within)
            self._check_settings(arm, within)

    def _jobs(self) -> list[TrialJob]:
        """The versions take turns, and turns at going first, so that a slow minute or a warm cache favours none."""
        rounds = [(case, number) for case in self._cases for number in range(self.repeats)]
        turns = [[*self.arms[first:], *self.arms[:first]] for first in range(len(self.arms))]
        return [
            TrialJob(arm.subject, case, number, arm.info.name)
            for index, (case, number) in enumerate(rounds)
            for arm in turns[index % len(turns)]
            if arm.lacks(case.id, number)
        ]

    async def _run(self, jobs: list[TrialJob], collect: Callable[[Attempt], None] = lambda attempt: None) -> None:
        with progress("Trials", len(jobs)) as advance:

            async def keep(job: TrialJob, attempt: Attempt) -> None:
                arm = self._arms[job.run or ""]
                arm.trials[attempt.trial.case, attempt.trial.trial] = attempt.trial
                try:
                    collect(attempt)
                    self._look_at(arm, attempt)  # before the next trial begins
                finally:
                    await self._keeper.keep(arm, attempt.trial)
                advance()

            await run_jobs(self.bench.attempt, filter(self._is_wanted, jobs), self.limits, keep)

    def _is_wanted(self, job: TrialJob) -> bool:
        """The baseline ends with the last of its candidates."""
        arm = self._arms[job.run or ""]
        serves = self._candidates if arm not in self._candidates and self._candidates else [arm]
        return not all(each.info.stopped_against for each in serves)

    @property
    def _candidates(self) -> Sequence[OpenRun]:
        return self.arms if self.baseline else self.arms[1:]

    def _look_at(self, arm: OpenRun, attempt: Attempt) -> None:
        trial = attempt.trial
        if attempt.asked:
            self._asked.add(arm.info.name)
        self._completed[arm.info.name] += trial.outcome == "completed"
        self._check_asked(arm, within=TRIALS_TO_ASK)
        if arm.subject.prompt and attempt.asked and attempt.trace:
            used = settings_used(arm.subject.prompt, [attempt.trace], arm.info.settings_used)
            arm.info = dataclasses.replace(arm.info, settings_used=used)
            self._with_prompt[arm.info.name] += trial.outcome == "completed"
            self._check_settings(arm, within=TRIALS_TO_ASK)
        if trial.outcome != "completed":
            self._warn_once(trial.outcome, f"{arm.info.name}, case {trial.case}, {trial.outcome}: {trial.error}")
        for name, reason in trial.reasons.items():
            if reason.startswith(SCORER_FAILED):
                self._warn_once(f"scorer {name}", f"Case {trial.case} has no {name} score. {reason}")
        if self.stop_on_harm and (trial.outcome == "completed" or self.bench.scorers[0].range):  # its name is known
            for candidate in self._candidates:
                self._watch(candidate, score_names(self.bench.scorers, [trial])[0])

    def _check_asked(self, arm: OpenRun, within: int) -> None:
        completed, prompt = self._completed[arm.info.name], arm.subject.prompt
        if prompt and completed >= within and arm.info.name not in self._asked:
            raise UntestedError(
                f"In {plural(completed, 'trial')}, {arm.subject.name} never asked for the prompt {prompt.name}, so "
                f'{prompt.ref} changed nothing. Call get_prompt("{prompt.name}") each time the target runs, '
                "not once on import."
            )

    def _check_settings(self, arm: OpenRun, within: int) -> None:
        """Check the arm's calls against what sets its version apart from the others, or from its prompt as written."""
        prompt, as_written = arm.subject.prompt, arm.subject.as_written
        if not prompt or self._with_prompt[arm.info.name] < within:
            return
        others = [each.info for each in (*self.arms, self.baseline) if each and each is not arm]
        reasons = [untested_change(arm.info, other) for other in others]
        if as_written and all(each.subject.as_written != as_written for each in self.arms if each is not arm):
            reasons.append(ignored_setting(prompt, arm.info.settings_used, as_written))
        if reason := next(filter(None, reasons), None):
            raise UntestedError(reason)

    def _watch(self, arm: OpenRun, score: str) -> None:
        if arm.info.name not in self._watches:
            cases = [case.id for case in self._cases if self._can_pair(case)]
            self._watches[arm.info.name] = HarmMonitor(cases, score, arm.info.ranges.get(score))
        watch = self._watches[arm.info.name]
        while case := watch.next_case:
            before = self.baseline.cases[case] if self.baseline else self._trials(self.arms[0], case)
            if not watch.see(before, self._trials(arm, case)):
                break
        if watch.is_clear and not arm.info.stopped_against:
            against = self.baseline.name if self.baseline else self.arms[0].info.name
            arm.update(dataclasses.replace(arm.info, stopped_against=against))
            print_note(f"Stopping {arm.info.name} early: it is clearly worse than {against}.")

    def _can_pair(self, case: Case) -> bool:
        if self.baseline is None:
            return True
        earlier = self.baseline.cases.get(case.id, [])
        return bool(earlier) and all(t.case_hash in (None, case.hash) and t.error != NOT_RUN for t in earlier)

    def _trials(self, arm: OpenRun, case: str) -> list[Trial]:
        return [arm.trials[case, number] for number in range(self.repeats)]

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            print_note(shorten(text, 400))
