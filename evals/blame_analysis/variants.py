"""Running trials of variants: the candidate with some edits reverted, or the code at another commit."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ...core.errors import CheckreinError
from ...core.terminal import print_note, progress
from ...harness import Agent
from ...versions import resolve
from ..comparisons.comparison import Comparison
from ..datasets.dataset import Case
from ..revisions import WORKING_TREE, Repository
from ..runner.isolation import IsolatedRunner, Revision, RevisionVersion
from ..runner.scheduler import JobLimits, run_jobs
from ..runner.target import BoundTarget, Target
from ..runner.trial_runner import Attempt, TrialJob, TrialRunner
from ..runs.trial import Trial
from .commits import CommitDiff, commit_of, repository_of, short_name
from .parts import Part, VersionDiff
from .search import Reverted, Scores

MAX_OPEN = 4  # the most checkouts, each with its process, that are kept at once

_Code = tuple[str, Reverted]  # a commit, and the parts of it that are reverted


class StoppedError(Exception):
    """Raised when a limit, such as the spending cap, or a provider's outage ends the `blame` search early."""


@dataclass
class VariantTrials:
    """Runs the trials of one call of `blame`, within its limits on concurrency, request rate and cost.

    Every finished trial is kept in `attempts`.
    """

    limits: JobLimits
    cases: Mapping[str, Case]
    comparison: Comparison
    attempts: list[Attempt] = field(default_factory=list)

    def __post_init__(self) -> None:
        metric, runs = self.comparison.metrics[0], (self.comparison.baseline, self.comparison.candidate)
        lowest = min(0.0, *(trial.score(metric.name) or 0 for run in runs for trial in run.trials))
        self._name, self._worst = metric.name, metric.limits[0] if metric.limits else lowest

    async def run(
        self, runner: TrialRunner, step: str, targets: Sequence[BoundTarget | None], trials: Sequence[str]
    ) -> list[list[Trial | None]]:
        """Run each target once for each case id in `trials`, and return each target's trials in that order.

        `step` is the title of the progress bar. The targets' trials are interleaved, so that a temporary slowdown at
        the provider affects them all equally. A target that is None cannot run, and gets None for every trial.
        """
        rows = [[TrialJob(s, self.cases[case], n) if s else None for s in targets] for n, case in enumerate(trials)]
        jobs, done = [job for row in rows for job in row if job], dict[TrialJob, Trial]()
        with progress(step, len(jobs)) as advance:

            async def on_done(job: TrialJob, attempt: Attempt) -> None:
                done[job] = attempt.trial
                self.attempts.append(attempt)
                advance()

            await run_jobs(runner.attempt, jobs, self.limits, on_done)
        if len(done) < len(jobs):
            raise StoppedError(self.limits.stopped)
        if jobs and all(self._score(trial) is None for trial in done.values()):
            first = done[jobs[0]]
            cause = first.error or first.reasons.get(self._name) or f"the scorers gave {', '.join(first.scores)}"
            raise StoppedError(f"No trial got a {self._name} score: {cause}")
        return [[job and done[job] for job in column] for column in zip(*rows, strict=True)]

    def scores(self, cases: Sequence[str], trials: Sequence[Trial | None]) -> Scores:
        """Group the scores of one target's trials by case. `cases` has the case id of each trial."""
        scores: Scores = {case: [] for case in cases}
        for case, trial in zip(cases, trials, strict=True):
            scores[case].append(self._score(trial) if trial else None)
        return scores

    def _score(self, trial: Trial) -> float | None:
        return self._worst if trial.outcome == "failed" else trial.score(self._name)


class PromptVariants:
    """Runs the candidate's code with some of the edits to its prompt, model and parameters reverted."""

    def __init__(self, runner: TrialRunner, diff: VersionDiff, trials: VariantTrials, python: str | None) -> None:
        self._runner, self._diff, self._trials = runner, diff, trials
        self._revision: Revision | None = None
        if isinstance(runner, IsolatedRunner):
            run, repository, commit = trials.comparison.candidate, None, WORKING_TREE
            if run.info.code and run.info.code.revision not in (None, WORKING_TREE):
                commit = commit_of(run, repository := repository_of(run), may_be_working_tree=False)
            self._revision = runner.open_revision(short_name(commit), repository, commit, python)

    async def run(self, step: str, variants: Sequence[Reverted], cases: Sequence[str]) -> list[Scores]:
        done = await self._trials.run(self._runner, step, [*map(self._bind, variants)], cases)
        return [self._trials.scores(cases, trials) for trials in done]

    def _bind(self, reverted: Reverted) -> BoundTarget | None:
        """Return the target, set up to run the candidate version with the edits in `reverted` undone.

        Return None if that mix of the baseline and the candidate cannot run.
        """
        version, target = self._diff.reverting(reverted), self._runner.target
        if self._revision:
            version = RevisionVersion(version.prompt, version.model, revision=self._revision)
        elif isinstance(target.target, Agent):  # use the version that the runs recorded, not the agent's current one
            agent = copy.copy(target.target)
            agent.prompt, agent.instructions, agent.model = version.prompt, None, version.model
            target = Target(agent)
        try:
            return target.bind(version, list(self._trials.cases.values()))
        except CheckreinError as error:
            if len(reverted) in (0, len(self._diff.parts)):
                raise
            print_note(f"The target cannot run with {_describe(('', reverted))}. {error}")
            return None


class CodeVariants:
    """Runs the code of any commit, with the `--prompt`, `--model` and `--param` options of the candidate's run.

    `ends` holds the baseline's commit and the candidate's commit.
    """

    def __init__(
        self,
        runner: IsolatedRunner,
        repository: Repository,
        trials: VariantTrials,
        python: str | None,
        ends: tuple[str, str],
    ) -> None:
        self._runner, self._repository, self._trials, self._python = runner, repository, trials, python
        self._ends, self._candidate = ends, trials.comparison.candidate
        self._prompt_file = self._candidate.info.code.prompt_file if self._candidate.info.code else None
        self._open: dict[_Code, Revision] = {}  # least recently used first
        self._diff: CommitDiff
        self._commit: str

    async def run_commits(self, step: str, commits: Sequence[str], cases: Sequence[str]) -> list[Scores]:
        return await self._run(step, [(commit, ()) for commit in commits], cases)

    def split(self, old: str, new: str) -> list[Part]:
        """Split the change from commit `old` to commit `new` into files and prompt edits, and return those.

        Later calls of `run_files` run `new` with some of them reverted.
        """
        self._commit = new
        self._diff = CommitDiff(self._repository, old, new, self._candidate.info.dataset, self._prompt_file)
        return self._diff.parts

    async def run_files(self, step: str, variants: Sequence[Reverted], cases: Sequence[str]) -> list[Scores]:
        return await self._run(step, [(self._commit, reverted) for reverted in variants], cases)

    async def _run(self, step: str, variants: Sequence[_Code], cases: Sequence[str]) -> list[Scores]:
        scores = []
        for start in range(0, len(variants), MAX_OPEN):
            batch = variants[start : start + MAX_OPEN]
            done = await self._trials.run(self._runner, step, self._bind_all(batch), cases)
            for variant, trials in zip(batch, done, strict=True):
                if error := self._crash(variant, trials):
                    print_note(f"The target cannot run with {_describe(variant)}. Every trial failed: {error}")
                scores.append(self._trials.scores(cases, [None] * len(cases) if error else trials))
        return scores

    def _crash(self, variant: _Code, trials: Sequence[Trial | None]) -> str | None:
        """Detect a commit that crashes for a reason unrelated to the loss, and return the error of its first trial.

        A commit between the baseline's and the candidate's counts as crashing if all its `trials` failed, although no
        trial of those cases failed in the candidate's run. A later commit must have fixed that bug, so bisection must
        not blame this commit. Return None for any other variant.
        """
        ran = [trial for trial in trials if trial]
        if variant[1] or variant[0] in self._ends or not ran or any(trial.outcome != "failed" for trial in ran):
            return None
        in_candidate = (each for trial in ran for each in self._candidate.cases[trial.case])
        return None if any(each.outcome == "failed" for each in in_candidate) else ran[0].error

    def _bind_all(self, variants: Sequence[_Code]) -> list[BoundTarget | None]:
        """Return a target that is ready to run for each variant, or None for a variant that cannot run.

        The variants' processes start in parallel. The least recently used processes are closed to stay within
        `MAX_OPEN`.
        """
        idle = [each for each in self._open if each not in variants]
        surplus = len(idle) + len(variants) - MAX_OPEN
        self._runner.close_revisions([self._open.pop(each) for each in idle[: max(surplus, 0)]])
        for variant in variants:
            with suppress(CheckreinError):  # `_bind` meets the error again, and reports it
                self._open[variant] = self._open.pop(variant) if variant in self._open else self._start(variant)
        return [*map(self._bind, variants)]

    def _start(self, variant: _Code) -> Revision:
        commit, reverted = variant
        replaced = self._diff.reverting(reverted) if reverted else None
        return self._runner.open_revision(short_name(commit), self._repository, commit, self._python, replaced)

    def _bind(self, variant: _Code) -> BoundTarget | None:
        spec = self._candidate.info.recipe
        assert spec
        options = spec.options or {}
        try:
            revision = self._open.get(variant) or self._open.setdefault(variant, self._start(variant))
            version = RevisionVersion(None, options.get("model"), options.get("params") or {}, revision=revision)
            if options.get("prompt"):
                path = self._prompt_file and revision.checkout.counterpart(self._prompt_file)
                is_own = path and path.is_relative_to(revision.checkout.root) and path.is_file()
                version = dataclasses.replace(version, prompt=resolve(path) if path and is_own else spec.prompt)
            return self._runner.target.bind(version, list(self._trials.cases.values()))
        except CheckreinError as error:
            if not variant[1] and variant[0] in self._ends:
                raise
            print_note(f"The target cannot run with {_describe(variant)}. {error}")
            return None


def _describe(variant: _Code) -> str:
    commit, reverted = variant
    return f"only {', '.join(part.name for part in reverted)} reverted" if reverted else f"commit {short_name(commit)}"
