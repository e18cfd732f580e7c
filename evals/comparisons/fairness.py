"""Checks that two runs are comparable.

Both runs must have been scored the same way. And if their versions differ in the model or a parameter, the runs' model
calls must really have used those settings. Otherwise a verdict would measure something other than the change under
test.
"""

import dataclasses
import shlex
from collections.abc import Sequence
from contextlib import suppress

from ...core.display import shorten
from ...core.errors import CheckreinError
from ...versions.settings_used import ignored_setting
from ..runs.run import Run
from ..runs.trial import RunInfo, Scoring, Trial
from ..scorers import Scorer
from ..scorers.built_in import VERSIONS
from ..scorers.registry import scorers_named
from ..scorers.scoring import scored_by


def untested_change(run: RunInfo, other: RunInfo) -> str | None:
    """Return an error message if `run` did not really use the model or a parameter that it was meant to test.

    The settings under test are those that differ between the version of `run` and the version of the run `other`. Each
    must appear in at least one of `run`'s model calls. Return None if they all do, or if either run does not record its
    prompt.
    """
    if not (run.recipe and run.recipe.prompt and other.recipe and other.recipe.prompt):
        return None
    return ignored_setting(run.recipe.prompt, run.settings_used, other.recipe.prompt, other.settings_used)


def unlike_users(one: str | None, other: str | None) -> str | None:
    """Return an error message if two runs had different simulated users, and otherwise None.

    `one` and `other` are the runs' values of `RunInfo.simulated_user`.
    """
    if not one or not other or one == other:
        return None
    return (
        f"One has the simulated user {one}, and the other has {other}. A difference could come from the user, "
        "so run both with the same --user-model and [simulated_user] settings."
    )


def is_scored_alike(score: str, one: RunInfo, other: RunInfo) -> bool:
    """Return whether two runs produced `score` with the same scorer code, score range and scorer setting.

    A scorer's setting is its argument, such as the `5%` in `numeric=5%`.
    Anything that either run does not record is assumed to be the same.
    """
    codes = {(info.scoring[score].code, info.ranges.get(score)) for info in (one, other) if score in info.scoring}
    settings = {info.scorer_settings[score] for info in (one, other) if score in info.scorer_settings}
    return len(codes) < 2 and len(settings) < 2


def with_scorer_versions(run: Run, other: RunInfo) -> Run:
    """Fill in which version of each built-in scorer scored `run`, so that it can be compared with the run `other`.

    Runs stored in format 1, an older format, do not record this. So for each built-in scorer whose version `other`
    records, the stored answers of `run` are scored again. If every score is unchanged, the returned run is marked as
    scored by the current version. If any score differs, it is marked as scored by a different version.
    """
    found, names = {}, {version: name for name, version in VERSIONS.items()}
    for score, scoring in () if run.info.source else other.scoring.items():
        if scoring.code in names and score in run.info.scores and score not in run.info.scoring:
            setting = other.scorer_settings.get(score)
            [scorer] = scorers_named(names[scoring.code] + (f"={setting}" if setting else ""))
            scored = [trial for trial in run.trials if trial.outcome == "completed" and trial.score(score) is not None]
            values = [(trial.score(score), _rescore(scorer, trial)) for trial in scored]
            if any(again not in (None, stored) for stored, again in values):
                found[score] = Scoring("", scoring.ref, False, run.info.created_ns)
            elif all(again is not None for _, again in values):
                found[score] = dataclasses.replace(scoring, made_ns=run.info.created_ns)
    info = dataclasses.replace(run.info, scoring=run.info.scoring | found)
    return dataclasses.replace(run, info=info) if found else run


def _rescore(scorer: Scorer, trial: Trial) -> float | None:
    """Score a trial's stored answer again. Return None if the texts needed are missing, as after `checkrein prune`."""
    answers = [(turn["output"], turn["expected"]) for turn in trial.turns if turn["expected"] is not None]
    if answers or trial.expected is not None or not (trial.output is None or scorer.needs_expected):
        with suppress(ValueError):
            values = (scorer.parse(scorer.function(*each)) for each in answers or [(trial.output, trial.expected)])
            return min(value[scorer.name].value or 0.0 for value in values)
    return None


def explain_scoring_mismatch(score: str, one: Run, other: Run) -> str:
    """Return a message that says how the scorer of `score` differed between the two runs.

    The message also gives the command that scores the older run again in the same way as the newer one.
    """
    old, new = sorted((one, other), key=lambda run: _scored_ns(run.info, score))
    settings = [run.info.scorer_settings.get(score, "") for run in (old, new)]
    before, after = (repr(shorten(setting, 120)) if setting else "no setting" for setting in settings)
    if settings[0] != settings[1]:
        cause = f"{score} was scored with {before} in {old.name}, and with {after} in {new.name}."
    else:
        cause = f"The code, range, rubric or schema of the scorer {score} differs between {old.name} and {new.name}."
    scoring = new.info.scoring.get(score)
    if scoring and scoring.needs_deps:
        return f"{cause} Its scorer reads `deps`, so run {old.name} again with `checkrein eval`."
    return f"{cause} To score both the same way, run `{score_command(old, scorer_ref(new.info, score))}`."


def check_scored_alike(run: Run, scorers: Sequence[Scorer], otherwise: str) -> None:
    """Raise `CheckreinError` if `scorers` differ from the scorers that scored `run`.

    Call this before running new trials to compare with `run`, so that no money is spent on results that cannot be
    compared. `otherwise` is the first sentence of the error's message.
    """
    planned = Run(scored_by(RunInfo("this evaluation", [], 0), scorers), [])
    run = with_scorer_versions(run, planned.info)
    for score in planned.info.scores:
        if not is_scored_alike(score, run.info, planned.info):
            raise CheckreinError(f"{otherwise}. {explain_scoring_mismatch(score, run, planned)}")


def score_command(run: Run, ref: str) -> str:
    """Return the `checkrein score` command that applies a scorer to the run."""
    return shlex.join(["checkrein", "score", str(run.file or run.name), "--scorer", ref or "SCORER"])


def scorer_ref(info: RunInfo, score: str) -> str:
    """Return the `--scorer` value that produces this score, or "" if it is not known."""
    named = info.scoring[score].ref if score in info.scoring else ""
    return named or (info.recipe.scorers.get(score, "") if info.recipe else "")


def _scored_ns(info: RunInfo, score: str) -> int:
    return info.scoring[score].made_ns if score in info.scoring else info.created_ns
