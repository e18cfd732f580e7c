"""`--reuse`: copying the baseline's trials from earlier runs instead of running them again.

Without the option, this module only prints how much it would save.

A reused trial is a copy that refers to the original trial's trace. Its cost therefore stays with the run that paid for
it, and pruning the trace removes the text of the copy too.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...core.backend import use
from ...core.display import plural
from ...core.errors import CheckreinError, NotFoundError
from ...core.targets import load_target
from ...core.terminal import print_note
from ...harness import Agent
from ...harness.programs import CommandTarget
from ...tracing.store import Store
from ...versions.prompt import Prompt
from ...versions.registry import PromptRegistry
from ..comparisons.fairness import is_scored_alike
from ..datasets.assertions import flattened
from ..datasets.dataset import digest
from ..reports.figures import cost_text
from ..revisions import OtherFiles
from ..runs.notes import age_text
from ..runs.run import Run, stored_runs
from ..runs.run_log import RunLog
from ..runs.trial import RunInfo, Trial
from ..scorers import Scorer
from ..scorers.code_digest import code_digest
from ..scorers.scoring import has_failed
from .target import VersionSpec
from .trial_runner import TrialRunner
from .trial_writer import TRIALS_PER_WRITE, OpenRun

RUNS_SEARCHED = 10  # only this many of the newest matching runs are searched, since each is loaded whole


def check_reuse(runner: TrialRunner, has_earlier_baseline: bool) -> None:
    """Raise `CheckreinError` if `--reuse` cannot apply."""
    if has_earlier_baseline:
        raise CheckreinError(
            "--baseline already costs no baseline call, and a candidate is never reused. Leave out --reuse."
        )
    if refusal := _refusal(runner):
        raise CheckreinError(f"{refusal} Leave out --reuse.")


def record_reuse_key(
    run: OpenRun,
    version: VersionSpec,
    runner: TrialRunner,
    setup: object,
    allow: Iterable[str],
    stand_ins: Mapping[str, object],
) -> None:
    """Store the run's `reuse_key`, a digest of the settings that can change its answers.

    A later evaluation may reuse this run's trials only if it has the same key. The code's files are not in the key,
    because `RunInfo.code` and `RunInfo.other_files` cover them. If a run is resumed with different settings or files,
    it mixes old and new trials, so its key is removed and it is never reused.
    """
    tested = run.bound.prompt and run.bound.prompt.name
    labels = [
        (v.prompt.ref, sorted(v.labels)) for v in use(PromptRegistry).versions() if v.labels and v.prompt.name != tested
    ]
    target = None if ":" in runner.target.spec else runner.target.target  # a name stands for its files
    if runner.target.program and isinstance(setup, str):
        setup = load_target(setup)  # it is the working tree's, so a revision's files do not cover it
    try:
        code = [_identity(target), _identity(setup), {tool: _identity(each) for tool, each in stand_ins.items()}]
    except Exception:  # reading a user's object can raise anything, and must not stop an evaluation
        run.update(replace(run.info, reuse_key=None))
        return
    key = digest(
        [
            [runner.target.spec, code, run.info.code and run.info.code.folder],
            [run.bound.settings, version.model_name, version.params, labels],  # the target may fetch any other prompt
            [sorted([allow] if isinstance(allow, str) else allow), runner.timeout, run.info.simulated_user],
        ]
    )
    can_match = run.info.code and run.info.code.digest and not _refusal(runner)
    files = _other_files(run, version, runner).digest() if can_match else None
    is_unmixed = run.is_new or (run.info.reuse_key, run.info.other_files) == (key, files)
    run.update(replace(run.info, reuse_key=key if is_unmixed else None, other_files=files))


def reuse_or_offer(runs: Sequence[OpenRun], baseline: VersionSpec, runner: TrialRunner, reuse: bool) -> None:
    """Copy matching trials from earlier runs into `runs[0]`, the run of `baseline`, so that they need not run again.

    If `reuse` is False, copy nothing, and only print what `--reuse` would save. Trials are never taken from the other
    `runs`, even if they match, because a trial would then be compared with itself.
    """
    if _refusal(runner):
        return
    run, scorers, own = runs[0], runner.scorers, {each.info.name for each in runs}
    stored = (listing.info for listing in use(RunLog).runs() if listing.info.name not in own)
    alike = [info for info in stored if run.info.reuse_key and info.reuse_key == run.info.reuse_key]
    same_code = [info for info in alike if run.info.code and run.info.code.is_same(info.code)]
    same_files = [info for info in same_code if run.info.other_files and info.other_files == run.info.other_files]
    sources = [info for info in same_files if all(_has_score(info, run.info, each.name) for each in scorers)]
    found: dict[tuple[str, int], Trial] = {}
    used: list[RunInfo] = []
    lacking = {key: trial for key, trial in run.trials.items() if run.lacks(*key) and not _asserts_latency(trial)}
    for source in sources[:RUNS_SEARCHED]:
        wanted = {key: trial for key, trial in lacking.items() if key not in found}
        if wanted and (copies := _copies(source.name, wanted, scorers)):
            found |= copies
            used.append(source)
    if found and reuse:
        _store(run, found, used[0])
        print_note(f"Reusing {_saving(run, list(found.values()))}.")
    elif found:
        print_note(
            f"--reuse would save {_saving(run, list(found.values()))}. The version, code and settings are the same, "
            "but checkrein cannot see a changed database or model alias."
        )
    elif reuse and any(run.lacks(*key) for key in run.trials):
        if not lacking:
            obstacle = "its cases have assertions on latency"
        elif same_code and not same_files:
            obstacle = _changed_file(_other_files(run, baseline, runner), same_code[0])
        else:
            obstacle = _obstacle(run.info, alike, same_files, sources)
        print_note(f"Nothing is reused for {run.info.name}, because {obstacle}.")


def _other_files(run: OpenRun, version: VersionSpec, runner: TrialRunner) -> OtherFiles:
    target, prompt = runner.target, run.bound.prompt
    return OtherFiles(target.folder(version), target.named_file(), run.info.dataset, prompt.name if prompt else None)


def _asserts_latency(trial: Trial) -> bool:
    return any(each["type"].removeprefix("not-") == "latency" for each in flattened(trial.assertions))


def _identity(code: object) -> object:
    """Return a fingerprint of `code`, which is a target, a setup or a stand-in, to include in the run's `reuse_key`.

    The run also records a digest of its source files. That digest is not enough, because the same files can build
    several different agents or functions.
    """
    if isinstance(code, Agent):
        agents: list[Any] = [code, *code.agents_within()]
        tools = [tool for agent in agents for tool in agent.tools_for(Prompt(agent.name, "inline", "")).values()]
        return [*map(code_digest, agents), *((tool.name, code_digest(tool.function)) for tool in tools)]
    return code_digest(code) if callable(code) else code if isinstance(code, str) else None


def _refusal(runner: TrialRunner) -> str | None:
    """Return the reason why the runner's target or scorers rule out reusing trials, or None if they allow it."""
    if runner.target.program and runner.target.program.kind == "http":
        return "checkrein cannot tell whether the code behind an HTTP address has changed."
    if isinstance(runner.target.program, CommandTarget) and not runner.target.program.runs_local_code:
        return (
            "checkrein cannot tell whether the code behind this command has changed. It can for a command that runs "
            'your own script or executable on this machine, such as "cmd:node agent.mjs".'
        )
    if any(scorer.is_built_in and scorer.name == "max_latency" for scorer in runner.scorers):
        return "Latency is never reused, and the scorer max_latency needs it."
    return None


def _has_score(source: RunInfo, wanted: RunInfo, score: str) -> bool:
    return score in source.scoring and is_scored_alike(score, source, wanted)


def _copies(
    source: str, wanted: Mapping[tuple[str, int], Trial], scorers: Sequence[Scorer]
) -> dict[tuple[str, int], Trial]:
    """Return a copy of each trial of the run `source` that can take the place of one in `wanted`.

    Trials are matched by case and repeat number, so no trial is used twice. A failed trial is reused too, because
    running only the failures again would flatter the baseline. A trial whose trace was pruned is not reused, because
    its cost is unknown.
    """
    try:
        [run] = stored_runs([source])
    except NotFoundError:  # it was deleted a moment ago
        return {}
    usable = [
        trial
        for trial in run.trials
        if (planned := wanted.get((trial.case, trial.trial))) and planned.case_hash == trial.case_hash
        if trial.outcome == "failed"
        or (trial.outcome == "completed" and not any(has_failed(s, trial) for s in scorers))
    ]
    traces = [trial.trace_id for trial in usable if trial.trace_id]
    kept = {outcome.trace_id for outcome in use(Store).outcomes(traces)} if traces else set()
    own = [run.info.scoring[scorer.name] for scorer in scorers]  # `checkrein score` may have added other scores
    scores = [name for name, scoring in run.info.scoring.items() if scoring in own]
    return {
        (t.case, t.trial): _copy(t, run.info, wanted[t.case, t.trial], scores) for t in usable if t.trace_id in kept
    }


def _copy(trial: Trial, source: RunInfo, planned: Trial, scores: Sequence[str]) -> Trial:
    return replace(
        trial,
        scores={name: value for name, value in trial.scores.items() if name in scores},
        reasons={name: reason for name, reason in trial.reasons.items() if name in scores},
        user=planned.user,  # the stored values have been through the privacy rules once already
        metadata=planned.metadata,
        latency_ms=None,
        stalled_ms=None,
        reused_from=trial.reused_from or source.name,
        reused_ns=trial.reused_ns or source.created_ns,
    )


def _store(run: OpenRun, found: Mapping[tuple[str, int], Trial], source: RunInfo) -> None:
    """Store the reused trials `found` in `run`.

    `source` describes the earlier run that they came from. Some of its records are copied to `run` too: each score's
    range and scorer, and the models and parameters that its calls used.
    """
    trials = [replace(trial, cost_usd=None, cost_notes=[]) for trial in found.values()]  # the trace gives the cost
    for start in range(0, len(trials), TRIALS_PER_WRITE):
        use(RunLog).add(run.info.name, trials[start : start + TRIALS_PER_WRITE])
    run.trials |= found
    info, scores = run.info, {name for trial in trials for name in trial.scores}
    changed_requests = any(each.recipe and each.recipe.changed_requests for each in (source, info))
    run.update(
        replace(
            info,
            ranges={name: each for name, each in source.ranges.items() if name in scores} | info.ranges,
            scoring={name: each for name, each in source.scoring.items() if name in scores} | info.scoring,
            settings_used=source.settings_used | info.settings_used,
            recipe=info.recipe and replace(info.recipe, changed_requests=changed_requests),
        )
    )


def _saving(run: OpenRun, trials: list[Trial]) -> str:
    cost = Run(run.info, trials).cost
    is_known = cost.reused_usd and not cost.unknown_trials
    spent = f" and cost {cost_text(cost.reused_usd, cost.notes)}" if is_known else ""
    age = age_text(run.info.created_ns - min(trial.reused_ns or 0 for trial in trials))
    share = f"{len(trials):,} of the {plural(len(run.trials), 'trial')} of {run.info.name}"
    return f"{share}, which ran up to {age} ago{spent}"


def _changed_file(files: OtherFiles, earlier: RunInfo) -> str:
    """Return the reason why the trials of the run `earlier` are not reused, naming a changed file if one is found.

    Call this only if the digest of `files` is unknown, or differs from the digest that `earlier` recorded.
    """
    if files.paths is None:
        return "there are too many files that git does not track to tell whether one of them has changed"
    name = files.changed_since(earlier.created_ns) or "a file that git does not track, or a package,"
    return (
        f"{name} has changed since {earlier.name}, and the target may read it. "
        "If the target never reads that file, move it to a folder named logs, or out of the project"
    )


def _obstacle(info: RunInfo, alike: list[RunInfo], same_code: list[RunInfo], sources: list[RunInfo]) -> str:
    """Return the reason why no trial can be reused for the run `info`.

    `alike` holds the earlier runs with the same settings. `same_code` holds the runs in `alike` that also have the same
    code and the same untracked files. `sources` holds the runs in `same_code` that also have the same scorers.
    """
    if not (info.code and info.code.digest and info.reuse_key):
        return "checkrein cannot tell whether its code or settings have changed. Name the target as file.py:name"
    if not alike:
        return "no earlier run had the same target, version, prompt labels and settings"
    if not same_code:
        difference = alike[0].code and alike[0].code.difference(info.code)
        return f"{difference or 'the code may have changed'} since {alike[0].name}"
    if not sources:
        return f"{same_code[0].name} had other scorers"
    return f"{sources[0].name} has no result for these cases, or its traces were pruned"
