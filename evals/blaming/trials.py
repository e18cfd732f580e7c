"""Trials of the versions between a baseline and a candidate. They leave traces, and no run."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...core.errors import CheckreinError
from ...core.terminal import note, progress
from ...harness import Agent
from ..dataset import Case
from ..runner.bench import Attempt, TrialJob, TrialRunner
from ..runner.limits import JobLimits
from ..runner.schedule import run_jobs
from ..runner.target import BoundTarget, Target
from ..trial import Trial
from .parts import VersionDiff
from .search import Reverted, Scores


class StoppedError(Exception):
    """A limit or an outage ended the search."""


@dataclass
class VariantRunner:
    bench: TrialRunner
    limits: JobLimits
    difference: VersionDiff
    cases: Mapping[str, Case]
    score: str
    worst: float  # of a trial that failed
    made: list[Attempt] = field(default_factory=list)

    async def try_out(self, step: str, variants: Sequence[Reverted], trials: Sequence[str]) -> list[Scores]:
        """The variants take turns, so that a slow minute favours none. One that cannot run gets no scores."""
        subjects = [self._subject(variant) for variant in variants]
        rows = [[TrialJob(s, self.cases[case], n) if s else None for s in subjects] for n, case in enumerate(trials)]
        jobs, done = [job for row in rows for job in row if job], dict[TrialJob, Trial]()
        with progress(step, len(jobs)) as advance:

            async def keep(job: TrialJob, attempt: Attempt) -> None:
                done[job] = attempt.trial
                self.made.append(attempt)
                advance()

            await run_jobs(self.bench.attempt, jobs, self.limits, keep)
        if len(done) < len(jobs):
            raise StoppedError(self.limits.stopped)
        if jobs and all(self._score(trial) is None for trial in done.values()):
            first = done[jobs[0]]
            cause = first.error or first.reasons.get(self.score) or f"the scorers gave {', '.join(first.scores)}"
            raise StoppedError(f"No trial got a {self.score} score: {cause}")
        scores: list[Scores] = [{case: [] for case in trials} for _ in variants]
        for case, row in zip(trials, rows, strict=True):
            for of_variant, job in zip(scores, row, strict=True):
                of_variant[case].append(self._score(done[job]) if job else None)
        return scores

    def _score(self, trial: Trial) -> float | None:
        return self.worst if trial.outcome == "failed" else trial.score(self.score)

    def _subject(self, reverted: Reverted) -> BoundTarget | None:
        version, target = self.difference.reverting(reverted), self.bench.target
        if isinstance(target.target, Agent):  # what the runs recorded counts, whatever its code says now
            agent = copy.copy(target.target)
            agent.prompt, agent.instructions, agent.model = version.prompt, None, version.model
            target = Target(agent)
        try:
            return target.under(version, list(self.cases.values()))
        except CheckreinError as error:
            if len(reverted) in (0, len(self.difference.parts)):
                raise
            note(f"It cannot run with only {', '.join(part.name for part in reverted)} reverted. {error}")
            return None
