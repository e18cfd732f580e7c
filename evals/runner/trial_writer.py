"""One version's run while it is being made.

Every trial is stored as missing before any begins. So a run that is cut off in any way says what it lacks, can pass no
gate, and is resumed by running what is missing.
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
from ...tracing.store import Store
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

TRIALS_A_WRITE = 1000


@dataclass(eq=False)
class OpenRun:
    info: RunInfo
    subject: BoundTarget
    trials: dict[tuple[str, int], Trial] = field(default_factory=dict)  # by case and number
    is_new: bool = True

    def lacks(self, case: str, number: int) -> bool:
        return (case, number) not in self.trials or self.trials[case, number].outcome == "missing"

    def update(self, info: RunInfo) -> None:
        self.info = info
        use(RunLog).update(info)


def open_runs(
    bench: TrialRunner, versions: Sequence[VersionSpec], data: Dataset, repeats: int, names: Sequence[str], resume: bool
) -> list[OpenRun]:
    """Check every version, and only then store their runs."""
    if len(names) == 1 and len(versions) > 1:
        names = [f"{names[0]}-{label}" for label in distinct_labels(versions)]
    if names and not len(set(names)) == len(names) == len(versions):
        raise CheckreinError(f"There are {len(versions)} versions to run. Give one --run name, or one for each.")
    log = use(RunLog)
    arms: list[OpenRun] = []
    stored = [listing.info for listing in log.runs()]
    for version, name in zip_longest(versions, names):
        subject = bench.target.under(version, data.cases)
        info = _info(bench, version, subject, data)
        free = [run for run in stored if all(run.name != arm.info.name for arm in arms)]
        if earlier := _earlier_run(free, name, info, resume):
            trials = {(trial.case, trial.trial): trial for trial in log.load(earlier.name)[1]}
            check_scored_alike(Run(earlier, [*trials.values()]), bench.scorers, f"{earlier.name} cannot be resumed")
            arms.append(OpenRun(dataclasses.replace(earlier, stopped_against=None), subject, trials, is_new=False))
        else:
            arms.append(OpenRun(dataclasses.replace(info, name=info.name if name is None else name), subject))
    if resume and not names and all(arm.is_new for arm in arms):
        raise CheckreinError(
            "There is no run to resume with this target, version, dataset and scorers. "
            "Give the same ones as before, or leave out --resume."
        )
    for arm in arms:
        if arm.is_new:
            arm.info = dataclasses.replace(arm.info, name=log.free_name(arm.info.name))
        (log.create if arm.is_new else log.update)(arm.info)
        planned = [TrialJob(arm.subject, case, number).blank() for case in data for number in range(repeats)]
        blanks = {(t.case, t.trial): t for t in planned if (t.case, t.trial) not in arm.trials}
        _store(arm.info.name, list(blanks.values()), [])
        arm.trials |= blanks
    return arms


def close_runs(arms: Sequence[OpenRun], scorers: Sequence[Scorer]) -> None:
    """Store what only all the trials together can tell: the scores' names, and the worst of each."""
    everything = [trial for arm in arms for trial in arm.trials.values()]
    for arm in arms:
        info, trials = finalize_scores(arm.info, scorers, list(arm.trials.values()), everything)
        arm.update(info)
        failed = [trial for trial in trials if trial.outcome == "failed"]
        _store(info.name, failed, [score for trial in failed for score in trace_scores(trial, scorers)])


def _store(run: str, trials: list[Trial], scores: list[Score]) -> None:
    if scores:
        use(Store).add_scores(scores)
    for start in range(0, len(trials), TRIALS_A_WRITE):
        use(RunLog).add(run, trials[start : start + TRIALS_A_WRITE])


class TrialWriter:
    """Stores each trial, with its trace, as soon as it ends. Those that end together share one write."""

    def __init__(self, scorers: Sequence[Scorer]) -> None:
        self._scorers = scorers
        self._waiting: dict[str, list[Trial]] = defaultdict(list)
        self._writing = asyncio.Lock()

    async def keep(self, arm: OpenRun, trial: Trial) -> None:
        batch = self._waiting
        batch[arm.info.name].append(trial)
        async with self._writing:
            if batch is self._waiting:
                self._waiting = defaultdict(list)
                await call_nonblocking(self._write, batch)

    def _write(self, batch: dict[str, list[Trial]]) -> None:
        span_outbox(current_backend()).flush()
        for run, trials in batch.items():
            completed = [trial for trial in trials if trial.outcome == "completed"]  # the rest are settled at the end
            _store(run, trials, [score for trial in completed for score in trace_scores(trial, self._scorers)])


def _info(bench: TrialRunner, version: VersionSpec, subject: BoundTarget, data: Dataset) -> RunInfo:
    prompt = subject.prompt
    label = dataclasses.replace(version, prompt=prompt if prompt and prompt.version != "inline" else None).label
    marking = [scorer.name + scorer.setting for scorer in bench.scorers]
    info = RunInfo(
        name=label or bench.target.name,
        scores=[],
        created_ns=time.time_ns(),
        version=label or None,
        target=bench.target.spec,
        dataset=data.name,
        dataset_hash=data.hash,
        fingerprint=digest([bench.target.spec, subject.settings, label, data.hash, marking]),
    )
    return scored_by(info, bench.scorers)


def _earlier_run(stored: list[RunInfo], name: str | None, wanted: RunInfo, resume: bool) -> RunInfo | None:
    """The run to go on with: the one of that name, or else the latest that is alike."""
    if name is None:
        return next((run for run in stored if resume and run.fingerprint == wanted.fingerprint), None)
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


# JOINED: Noting how a run was made, so that `blame` can try its cases again.


def run_spec(
    bench: TrialRunner,
    version: VersionSpec,
    subject: BoundTarget,
    scorers: ScorerRef | Iterable[ScorerRef],
    setup: object,
    stand_ins: Mapping[str, object],
) -> RunSpec:
    target = bench.target.target
    agent = target if isinstance(target, Agent) else None
    model = version.model or (agent.model if agent else None)
    names = [scorer.name for scorer in bench.scorers]
    given = (
        list(dict.fromkeys(scorers)) if isinstance(scorers, Sequence) and not isinstance(scorers, str) else [scorers]
    )
    refs = [_place(ref) for ref in given] if scorers else names  # the default scorers are built in
    return RunSpec(
        prompt=subject.prompt or (agent.inline_prompt if agent else None),
        model=VersionSpec(model=model).model_name,
        model_is_object=isinstance(model, Model),
        target=bench.target.spec if ":" in bench.target.spec else (agent.target() or "") if agent else _place(target),
        scorers=dict(zip(names, refs, strict=True)) if len(refs) == len(names) else dict.fromkeys(names, ""),
        setup=_place(setup) if setup else None,
        stand_ins={tool: _place(function) for tool, function in stand_ins.items()},
    )


def _place(code: object) -> str:
    """Where another process can import it. A script is no such place: importing it would run it."""
    if isinstance(code, str):
        return code
    module, name = getattr(code, "__module__", ""), getattr(code, "__name__", "")
    return f"{module}:{name}" if module != "__main__" and getattr(sys.modules.get(module), name, None) is code else ""
