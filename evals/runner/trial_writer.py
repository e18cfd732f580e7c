"""Storing runs while they are in progress: opening or resuming them, writing each trial, and closing them.

Every trial is stored as missing before any trial starts. A run that is interrupted in any way therefore shows what it
lacks, cannot pass a gate, and can be resumed by running its missing trials.
"""

import asyncio
import dataclasses
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from ...core.backend import current_backend, use
from ...core.concurrency import call_nonblocking
from ...core.errors import CheckreinError
from ...harness import Agent
from ...harness.models import Model
from ...tracing.scores import Score
from ...tracing.sdk.delivery import span_outbox
from ...tracing.store import SpanWriter
from ..comparisons.fairness import check_scored_alike
from ..datasets.dataset import Dataset, digest
from ..runs.run import Run
from ..runs.run_log import RunLog
from ..runs.trial import RunInfo, RunSpec, Trial
from ..scorers import Scorer
from ..scorers.registry import ScorerRef
from ..scorers.scoring import finalize_scores, scored_by, trace_scores
from .target import BoundTarget, VersionSpec, distinct_labels
from .trial_runner import TrialJob, TrialRunner

TRIALS_PER_WRITE = 1000


@dataclass(eq=False)
class OpenRun:
    """One version's run while its trials are running."""

    info: RunInfo
    bound: BoundTarget
    trials: dict[tuple[str, int], Trial] = field(default_factory=dict)  # by case id and repeat
    is_new: bool = True

    def lacks(self, case: str, number: int) -> bool:
        """Return whether repeat `number` of `case` still has to run.

        It does if the run has no such trial, or if the trial's outcome is "missing".
        """
        return (case, number) not in self.trials or self.trials[case, number].outcome == "missing"

    def update(self, info: RunInfo) -> None:
        """Replace the run's information, in memory and in the catalog."""
        self.info = info
        use(RunLog).update(info)


class TrialWriter:
    """Stores each trial and its trace as soon as the trial ends. Trials that end together share one write."""

    def __init__(self, scorers: Sequence[Scorer]) -> None:
        self._scorers = scorers
        self._waiting: dict[str, list[Trial]] = defaultdict(list)
        self._writing = asyncio.Lock()

    async def write(self, run: OpenRun, trial: Trial) -> None:
        """Add the trial to the current batch, and return once that batch is stored."""
        batch = self._waiting
        batch[run.info.name].append(trial)
        async with self._writing:
            if batch is self._waiting:
                self._waiting = defaultdict(list)
                await call_nonblocking(self._write_batch, batch)

    def _write_batch(self, batch: dict[str, list[Trial]]) -> None:
        span_outbox(current_backend()).flush()
        for run, trials in batch.items():
            completed = [trial for trial in trials if trial.outcome == "completed"]  # `close_runs` handles the rest
            _store(run, trials, [score for trial in completed for score in trace_scores(trial, self._scorers)])


def open_runs(
    runner: TrialRunner,
    versions: Sequence[VersionSpec],
    data: Dataset,
    repeats: int,
    names: Sequence[str],
    resume: bool,
) -> list[OpenRun]:
    """Create or resume one run per version, and store a placeholder for each trial that has not run.

    Every version is validated before anything is stored.
    """
    if len(names) == 1 and len(versions) > 1:
        names = [f"{names[0]}-{label}" for label in distinct_labels(versions)]
    if names and not len(set(names)) == len(names) == len(versions):
        raise CheckreinError(f"There are {len(versions)} versions to run. Give one --run name, or one for each.")
    log = use(RunLog)
    runs: list[OpenRun] = []
    stored = [listing.info for listing in log.runs()]
    for version, name in zip_longest(versions, names):
        bound = runner.target.bind(version, data.cases)
        info = _new_run_info(runner, version, bound, data)
        unclaimed = [each for each in stored if all(each.name != run.info.name for run in runs)]
        if earlier := _earlier_run(unclaimed, name, info, resume):
            _check_same_code(earlier, info)
            trials = {(trial.case, trial.trial): trial for trial in log.load(earlier.name)[1]}
            check_scored_alike(Run(earlier, [*trials.values()]), runner.scorers, f"{earlier.name} cannot be resumed")
            runs.append(
                OpenRun(
                    dataclasses.replace(earlier, stopped_against=None, stopped_early=False), bound, trials, is_new=False
                )
            )
        else:
            runs.append(OpenRun(dataclasses.replace(info, name=info.name if name is None else name), bound))
    if resume and not names and all(run.is_new for run in runs):
        raise CheckreinError(
            "There is no run to resume with this target, version, dataset and scorers. "
            "Give the same ones as before, or leave out --resume."
        )
    for run in runs:
        if run.is_new:
            run.info = dataclasses.replace(run.info, name=log.free_name(run.info.name))
        (log.create if run.is_new else log.update)(run.info)
        planned = [TrialJob(run.bound, case, number).placeholder() for case in data for number in range(repeats)]
        placeholders = {(t.case, t.trial): t for t in planned if (t.case, t.trial) not in run.trials}
        _store(run.info.name, list(placeholders.values()), [])
        run.trials |= placeholders
    return runs


def close_runs(runs: Sequence[OpenRun], scorers: Sequence[Scorer]) -> None:
    """Finish `runs` by storing their final list of score names, and giving failed trials the worst value of each score.

    This must wait until all trials have ended. A scorer may return a dict of scores with any names, and the worst value
    of a score with no declared range depends on the values that were seen.
    """
    everything = [trial for run in runs for trial in run.trials.values()]
    for run in runs:
        info, trials = finalize_scores(run.info, scorers, list(run.trials.values()), everything)
        run.update(info)
        failed = [trial for trial in trials if trial.outcome == "failed"]
        _store(info.name, failed, [score for trial in failed for score in trace_scores(trial, scorers)])


def _store(run: str, trials: list[Trial], scores: list[Score]) -> None:
    if scores:
        use(SpanWriter).add_scores(scores)
    for start in range(0, len(trials), TRIALS_PER_WRITE):
        use(RunLog).add(run, trials[start : start + TRIALS_PER_WRITE])


def _new_run_info(runner: TrialRunner, version: VersionSpec, bound: BoundTarget, data: Dataset) -> RunInfo:
    prompt = bound.prompt
    label = dataclasses.replace(version, prompt=prompt if prompt and prompt.version != "inline" else None).label
    scoring = [scorer.name + scorer.setting for scorer in runner.scorers]
    user = runner.simulated_user.identity if any(case.goal for case in data) else None
    info = RunInfo(
        name=version.name or label or runner.target.name,
        scores=[],
        created_ns=time.time_ns(),
        version=label or None,
        target=runner.target.spec,
        dataset=data.name,
        dataset_hash=data.hash,
        code=runner.target.code(version, data.name, prompt),
        simulated_user=user,
        fingerprint=digest([runner.target.spec, bound.settings, label, data.hash, scoring, *filter(None, [user])]),
    )
    return scored_by(info, runner.scorers)


def _check_same_code(earlier: RunInfo, wanted: RunInfo) -> None:
    if earlier.code and wanted.code and (difference := earlier.code.difference(wanted.code)):
        raise CheckreinError(
            f"{earlier.name} cannot be resumed, because {difference} since it began. Its trials would mix two "
            "versions. Restore what it ran with, or leave out --resume to start a new run."
        )


def _earlier_run(stored: list[RunInfo], name: str | None, wanted: RunInfo, resume: bool) -> RunInfo | None:
    """Return the run in `stored` to resume, or None if a new run should be created.

    If `name` is given, return the run of that name, if there is one. Raise `CheckreinError` if that run exists but
    `resume` is false, or if its target, version, dataset or scorers differ from those of `wanted`.

    If `name` is None and `resume` is true, return the latest run with the same target, version, dataset and scorers as
    `wanted`. A run that also had the same code is preferred.
    """
    if name is None:
        alike = [run for run in stored if resume and run.fingerprint == wanted.fingerprint]
        alike = [run for run in alike if (run.code and run.code.revision) == (wanted.code and wanted.code.revision)]
        return next((run for run in alike if run.code and run.code.is_same(wanted.code)), next(iter(alike), None))
    named = next((run for run in stored if run.name == name), None)
    if named and named.fingerprint != wanted.fingerprint:
        raise CheckreinError(
            f"A run named {name!r} exists already, with another target, version, dataset or scorers. "
            f"Choose another name, or remove it with `checkrein runs {name} --delete`."
        )
    if named and not resume:
        raise CheckreinError(
            f"A run named {name!r} exists already. Add --resume to run its missing trials, choose another name, "
            f"or remove it with `checkrein runs {name} --delete`."
        )
    return named


def run_spec(
    runner: TrialRunner,
    version: VersionSpec,
    bound: BoundTarget,
    scorers: ScorerRef | Iterable[ScorerRef],
    setup: object,
    stand_ins: Mapping[str, object],
) -> RunSpec:
    """Record how a run is made, so that `blame` can run its cases again."""
    target = runner.target.target
    agent = target if isinstance(target, Agent) else None
    model = version.model or (agent.model if agent else None)
    names = [scorer.name for scorer in runner.scorers]
    given = (
        list(dict.fromkeys(scorers)) if isinstance(scorers, Sequence) and not isinstance(scorers, str) else [scorers]
    )
    refs = [import_path(ref) for ref in given] if scorers else []
    refs += [scorer.ref for scorer in runner.scorers[len(refs) :]]  # those that the dataset called for
    return RunSpec(
        prompt=bound.prompt or (agent.inline_prompt if agent else None),
        model=VersionSpec(model=model).model_name,
        model_is_object=isinstance(model, Model),
        target=runner.target.spec
        if ":" in runner.target.spec
        else (agent.target() or "")
        if agent
        else import_path(target),
        scorers=dict(zip(names, refs, strict=True)) if len(refs) == len(names) else dict.fromkeys(names, ""),
        setup=import_path(setup) if setup else None,
        stand_ins={tool: import_path(function) for tool, function in stand_ins.items()},
        options={
            "prompt": version.prompt and version.prompt.ref,
            "model": version.model_name,
            "params": version.params,
        },
    )


def import_path(code: object) -> str:
    """Return the `module:name` by which another process can import the code, or "" if there is none.

    Code in the main script has none, because importing the script would run it.
    """
    if isinstance(code, str):
        return code
    module, name = getattr(code, "__module__", ""), getattr(code, "__name__", "")
    return f"{module}:{name}" if module != "__main__" and getattr(sys.modules.get(module), name, None) is code else ""
