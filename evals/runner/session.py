"""One evaluation in progress: the order of its trials, and the checks that run as they finish.

The checks estimate the cost of a large run, detect a target that ignores the version under test, and stop a candidate
that is clearly worse.
"""

import dataclasses
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...core.display import duration, plural, shorten
from ...core.terminal import print_note, progress
from ...harness.programs import BASE_URL_HINT
from ...versions.settings_used import ignored_setting, settings_used
from ..comparisons.fairness import untested_change
from ..comparisons.stopping import StoppingRule, normalized_mean
from ..datasets.dataset import Case, Dataset
from ..reports.figures import cost_text
from ..runs.run import Run
from ..runs.trial import NOT_RUN, Trial
from ..scorers.scoring import SCORER_FAILED, score_names
from ..statistics.sequential import EProcess
from .request_overrides import UntestedError
from .scheduler import JobLimits, run_jobs
from .trial_runner import Attempt, TrialJob, TrialRunner
from .trial_writer import OpenRun, TrialWriter
from .until_decided import SUGGEST_FROM, SUGGESTION, DecisionMonitor

LARGE_RUN = 200  # from this many trials on, the first ones are used to estimate the cost of the rest
ESTIMATE_TRIALS = 20
TRIALS_BEFORE_CHECK = 25  # completed trials before the target must have asked for its prompt; not every case needs it
HARM_THRESHOLD = 100  # an e-value, so an equally good candidate is stopped at most 1% of the time


@dataclass(frozen=True)
class RunEstimate:
    """The estimated cost and duration of the rest of a large run."""

    sampled: int
    trials: int  # still to run; the cost and the time are for these
    cost_usd: float | None
    notes: list[str]
    seconds: float

    def __str__(self) -> str:
        cost = f"about {cost_text(self.cost_usd, self.notes)}" if self.cost_usd is not None else "an unknown amount"
        time = f"{self.seconds / 60:,.0f} min" if self.seconds > 120 else duration(self.seconds * 1000)
        first = plural(self.sampled, "trial")
        return f"Based on the first {first}, the other {self.trials:,} will cost {cost} and take about {time}."


@dataclasses.dataclass
class EvalSession:
    """Runs the trials of all versions of one evaluation, interleaved."""

    runner: TrialRunner
    runs: Sequence[OpenRun]
    data: Dataset
    repeats: int
    limits: JobLimits
    stop_on_harm: bool = False
    baseline: Run | None = None  # None means the first of `runs`
    confirm: Callable[[RunEstimate], bool] | None = None
    until_decided: StoppingRule | None = None

    def __post_init__(self) -> None:
        self._runs = {run.info.name: run for run in self.runs}
        self._writer = TrialWriter(self.runner.scorers)
        self._asked = {name for name, run in self._runs.items() if run.bound.is_agent or not run.bound.prompt}
        self._completed: Counter[str] = Counter()
        self._with_prompt: Counter[str] = Counter()  # of the completed trials, those that asked for the prompt
        self._warned: set[str] = set()
        self._monitors: dict[str, HarmMonitor] = {}
        self._decision: DecisionMonitor | None = None
        # If the run may stop early, shuffle the cases so that those which ran are a random sample.
        self._cases = list(self.data)
        may_stop = self.stop_on_harm or self.until_decided or self.limits.max_cost
        if may_stop or len(self.data) * self.repeats * len(self.runs) >= LARGE_RUN:
            self._cases = sorted(self._cases, key=lambda case: case.id)
            random.Random(self.data.hash).shuffle(self._cases)

    async def run(self) -> None:
        """Run every missing trial. For a large run, first run a sample and show an estimate for the rest."""
        from genai_prices.data_snapshot import get_snapshot

        get_snapshot()  # load the prices now, because loading them later would delay running trials
        jobs = self._jobs()
        if rule := self.until_decided:
            self._decision = DecisionMonitor(rule, self.runs, self.baseline, self.runner.scorers, self._cases, jobs)
            jobs = self._decision.next_jobs()
        if not all(run.is_new for run in self.runs):
            print_note(f"Resuming {', '.join(self._runs)}: {plural(len(jobs), 'trial')} to run.")
        if len(jobs) >= max(LARGE_RUN, 2 * (first := max(ESTIMATE_TRIALS, self.limits.concurrency))):
            sample: list[Attempt] = []
            early = set(sorted(jobs, key=lambda job: job.number)[:first])  # as many different cases as possible
            await self._run_jobs([job for job in jobs if job in early], sample.append)
            jobs = [job for job in jobs if job not in early]
            if not self.limits.stopped:
                print_note(str(expected := estimate_run(sample, len(jobs), self.limits.concurrency, self.limits.rpm)))
                if self._decision:
                    print_note("The run stops sooner if the result becomes clear.")
                elif self._candidates and len(self.data) >= SUGGEST_FROM and any(run.is_new for run in self.runs):
                    print_note(SUGGESTION)
                if self.confirm and not self.confirm(expected):
                    self.limits.stop("The estimate was declined.")
        await self._run_jobs(jobs)
        while self._decision and not self.limits.stopped and (jobs := self._decision.next_jobs()):
            await self._run_jobs(jobs)
        for run in self.runs:
            is_whole = run.is_new and not self.limits.stopped and not any(t.reused_from for t in run.trials.values())
            after = 1 if is_whole else TRIALS_BEFORE_CHECK
            self._check_asked(run, after)
            self._check_settings(run, after)
            self._check_overrides(run, after, is_final=is_whole)

    def _jobs(self) -> list[TrialJob]:
        """Return the trials that still have to run, in the order in which to start them.

        Each case is run on every version before the next case, and the versions take turns to go first. A temporary
        slowdown or a warm prompt cache then affects all versions equally.
        """
        rounds = [(case, number) for case in self._cases for number in range(self.repeats)]
        rotations = [[*self.runs[first:], *self.runs[:first]] for first in range(len(self.runs))]
        return [
            TrialJob(run.bound, case, number, run.info.name)
            for index, (case, number) in enumerate(rounds)
            for run in rotations[index % len(rotations)]
            if run.lacks(case.id, number)
        ]

    async def _run_jobs(self, jobs: list[TrialJob], collect: Callable[[Attempt], None] = lambda attempt: None) -> None:
        with progress("Trials", len(jobs)) as advance:

            async def on_done(job: TrialJob, attempt: Attempt) -> None:
                run = self._runs[job.run or ""]
                run.trials[attempt.trial.case, attempt.trial.trial] = attempt.trial
                try:
                    collect(attempt)
                    self._check_attempt(run, attempt)  # before the next trial begins
                    if self._decision:
                        self._decision.count(job, attempt)
                finally:
                    await self._writer.write(run, attempt.trial)
                advance()

            await run_jobs(self.runner.attempt, jobs, self.limits, on_done, self._is_wanted)

    def _is_wanted(self, job: TrialJob) -> bool:
        """Return whether `job` should still run, given that some candidates may have been stopped early.

        A stopped candidate's trials are skipped. The baseline's trials are skipped once every candidate has been
        stopped.
        """
        if self._decision:
            return self._decision.is_wanted(job)
        run = self._runs[job.run or ""]
        dependents = self._candidates if run not in self._candidates and self._candidates else [run]
        return not all(each.info.stopped_against for each in dependents)

    @property
    def _candidates(self) -> Sequence[OpenRun]:
        return self.runs if self.baseline else self.runs[1:]

    def _check_attempt(self, run: OpenRun, attempt: Attempt) -> None:
        """Run the checks that follow each finished trial of `run`.

        Raise `UntestedError` if the target turns out to ignore the version under test. With `--stop-on-harm`, stop any
        candidate that is now clearly worse. Also print a warning for the first failed trial, for the first trial with
        the outcome "missing", and for each scorer's first failure.
        """
        trial = attempt.trial
        if attempt.asked:
            self._asked.add(run.info.name)
        self._completed[run.info.name] += trial.outcome == "completed"
        self._check_asked(run, after=TRIALS_BEFORE_CHECK)
        self._check_overrides(run, after=TRIALS_BEFORE_CHECK, is_final=False)
        if run.bound.overrides.has_changed and run.info.recipe and not run.info.recipe.changed_requests:
            recipe = dataclasses.replace(run.info.recipe, changed_requests=True)
            run.info = dataclasses.replace(run.info, recipe=recipe)
        if run.bound.prompt and attempt.asked and attempt.trace:
            used = settings_used(run.bound.prompt, [attempt.trace], run.info.settings_used)
            run.info = dataclasses.replace(run.info, settings_used=used)
            self._with_prompt[run.info.name] += trial.outcome == "completed"
            self._check_settings(run, after=TRIALS_BEFORE_CHECK)
        if trial.outcome != "completed":
            self._warn_once(trial.outcome, f"{run.info.name}, case {trial.case}, {trial.outcome}: {trial.error}")
        for name, reason in trial.reasons.items():
            if reason.startswith(SCORER_FAILED):
                self._warn_once(f"scorer {name}", f"Case {trial.case} has no {name} score. {reason}")
        if self.stop_on_harm and (trial.outcome == "completed" or self.runner.scorers[0].range):  # so its name is known
            for candidate in self._candidates:
                self._check_harm(candidate, score_names(self.runner.scorers, [trial])[0])

    def _check_asked(self, run: OpenRun, after: int) -> None:
        """Raise `UntestedError` if `after` trials have completed and the target never fetched the prompt under test.

        A target that is a plain function fetches its prompt by calling `get_prompt`.
        """
        completed, prompt = self._completed[run.info.name], run.bound.prompt
        if prompt and completed >= after and run.info.name not in self._asked:
            if run.bound.program:
                raise UntestedError(
                    f"In {plural(completed, 'trial')}, {run.bound.name} did not send the `prompt` in its JSON to a "
                    f"model, so {prompt.ref} changed nothing. Use that text as the model's instructions."
                )
            raise UntestedError(
                f"In {plural(completed, 'trial')}, {run.bound.name} never asked for the prompt {prompt.name}, so "
                f'{prompt.ref} changed nothing. Call get_prompt("{prompt.name}") each time the target runs, '
                "not once on import."
            )

    def _check_overrides(self, run: OpenRun, after: int, is_final: bool) -> None:
        """Raise `UntestedError` if `--model` or `--param` has been applied to none of the target's model requests.

        Nothing is checked until `after` trials have completed.

        With `--model OLD=NEW`, the target may have called other models but not `OLD`. It might call `OLD` only in rare
        cases, so this gives only a warning, unless `is_final` says that all the run's trials have ended.
        """
        overrides = run.bound.overrides
        if run.bound.prompt and not overrides.has_pairs:
            return  # the function may get them through its prompt, which `_check_settings` covers
        if (completed := self._completed[run.info.name]) < after:
            return
        if (reason := overrides.unused()) and not overrides.called:
            if run.bound.program:
                raise UntestedError(f"{reason} {BASE_URL_HINT}")
            raise UntestedError(
                f"{reason} They reach the requests that {run.bound.name} sends from this process, in a protocol that "
                "checkrein records. If it runs an Agent, make that the target, or add --prompt."
            )
        if reason and is_final:
            raise UntestedError(reason)
        if reason:
            self._warn_once(f"unused {run.info.name}", f"After {plural(completed, 'trial')}: {reason}")
        elif overrides.params and not overrides.has_pairs and len(called := sorted(overrides.called)) > 1:
            self._warn_once(
                "several models",
                f"--param is applied to every model that {run.bound.name} calls: {', '.join(called)}. "
                f"To apply it to one, add --model {called[0]}={called[0]}.",
            )

    def _check_settings(self, run: OpenRun, after: int) -> None:
        """Raise `UntestedError` if the target ignored the model or a parameter that `run` is meant to test.

        A setting is under test if it differs from another version's. It is also under test if `--model` or `--param`
        changed it from the prompt's own value. It was ignored if none of the run's model calls used it. Nothing is
        checked until `after` trials that fetched the prompt have completed.
        """
        prompt, as_written = run.bound.prompt, run.bound.as_written
        if not prompt or self._with_prompt[run.info.name] < after:
            return
        others = [each.info for each in (*self.runs, self.baseline) if each and each is not run]
        reasons = [untested_change(run.info, other) for other in others]
        if as_written and all(each.bound.as_written != as_written for each in self.runs if each is not run):
            reasons.append(ignored_setting(prompt, run.info.settings_used, as_written))
        if reason := next(filter(None, reasons), None):
            raise UntestedError(reason)

    def _check_harm(self, run: OpenRun, score: str) -> None:
        """For `--stop-on-harm`, stop the candidate `run` if it is now clearly worse than the baseline on `score`.

        The cases that have finished since the last call are first added to the run's `HarmMonitor`.
        """
        if run.info.name not in self._monitors:
            cases = [case.id for case in self._cases if self._can_pair(case)]
            self._monitors[run.info.name] = HarmMonitor(cases, score, run.info.ranges.get(score))
        monitor = self._monitors[run.info.name]
        while case := monitor.next_case:
            before = self.baseline.cases[case] if self.baseline else self._trials(self.runs[0], case)
            if not monitor.add(before, self._trials(run, case)):
                break
        if monitor.is_clear and not run.info.stopped_against:
            against = self.baseline.name if self.baseline else self.runs[0].info.name
            run.update(dataclasses.replace(run.info, stopped_against=against))
            print_note(f"Stopping {run.info.name} early: it is clearly worse than {against}.")

    def _can_pair(self, case: Case) -> bool:
        """Return whether the baseline has, or will have, results for this case with the same content."""
        if self.baseline is None:
            return True
        earlier = self.baseline.cases.get(case.id, [])
        return bool(earlier) and all(t.case_hash in (None, case.hash) and t.error != NOT_RUN for t in earlier)

    def _trials(self, run: OpenRun, case: str) -> list[Trial]:
        return [run.trials[case, number] for number in range(self.repeats)]

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            print_note(shorten(text, 400))


def estimate_run(sample: Sequence[Attempt], remaining: int, concurrency: int, rpm: float | None) -> RunEstimate:
    """Extrapolate the cost and duration of the `remaining` trials from the first ones."""
    finished = [attempt for attempt in sample if attempt.trial.outcome != "missing"]
    traces = [trace for attempt in finished for trace in attempt.traces]
    sources = {span.cost_source for trace in traces for span in trace.spans}
    costs = [trace.priced_usd for trace in traces if trace.priced_usd is not None]
    scale = remaining / max(len(finished), 1)
    busy = sum(attempt.trial.latency_ms or 0 for attempt in finished) / 1000 / concurrency
    paced = sum(len(trace.model_calls) for trace in traces) * 60 / rpm if rpm else 0
    cost = sum(costs) * scale if costs and "unpriced" not in sources else None
    notes: list[str] = [source for source in ("inexact", "simulated") if source in sources]
    return RunEstimate(len(sample), remaining, cost, notes, max(busy, paced) * scale)


class HarmMonitor:
    """A sequential test of whether a candidate is worse than the baseline, for `--stop-on-harm`.

    Cases are added in the fixed, shuffled order of `cases`. Adding them as they finish would bias the test towards fast
    cases.
    """

    def __init__(self, cases: Sequence[str], score: str, limits: tuple[float, float] | None) -> None:
        self._cases, self._score, self._limits = cases, score, limits or (0, 1)
        self._test, self._seen = EProcess(), 0

    @property
    def next_case(self) -> str | None:
        return self._cases[self._seen] if self._seen < len(self._cases) and not self.is_clear else None

    @property
    def is_clear(self) -> bool:
        return self._test.evidence >= HARM_THRESHOLD

    def add(self, baseline: Sequence[Trial], candidate: Sequence[Trial]) -> bool:
        """Add one case to the test, given the `baseline` and `candidate` trials of `next_case`, and return True.

        If some of those trials have not run yet, add nothing and return False.
        """
        if any(trial.error == NOT_RUN for trial in (*baseline, *candidate)):
            return False
        self._seen += 1
        before, after = (
            normalized_mean(side, self._score, self._limits, "--stop-on-harm") for side in (baseline, candidate)
        )
        if before is not None and after is not None:
            self._test.add(before - after, bound=1)
        return True
