"""`checkrein eval`, `score` and `blame`: the commands that run or rescore trials."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import CheckreinError
from . import compare
from .compare import BaselineArgument, ScoreOption
from .options import (
    ASK_ABOVE_USD,
    AllowOption,
    ConcurrencyOption,
    MapOption,
    MaxCostOption,
    RpmOption,
    ScorersOption,
    SetupOption,
    StandInsOption,
    Texts,
    TimeoutOption,
    confirm_cost,
    parse_mapping,
    parse_pairs,
    parse_stand_ins,
    repeatable_option,
)
from .output import JsonFlag, note, print_result, running_users_code

if TYPE_CHECKING:
    from ..evals.runs.run import Run


def evaluate(
    target: Annotated[
        str,
        typer.Argument(metavar="TARGET", help="The agent to run: file.py:name, module:name, cmd:COMMAND or a URL."),
    ],
    dataset: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="The file of test cases. Each has an `input`, and usually an `expected` answer."
        ),
    ],
    prompts: Annotated[
        Texts, repeatable_option("--prompt", "V", "The prompt to run: NAME@VERSION, NAME@LABEL or a prompt file.")
    ] = None,
    models: Annotated[
        Texts,
        repeatable_option(
            "--model",
            "M",
            "Use this model instead of the agent's. If the agent calls several models, write OLD=NEW to say "
            "which to replace.",
        ),
    ] = None,
    params: Annotated[
        Texts,
        repeatable_option(
            "--param", "KEY=VALUE", "Set a model parameter. Give one key several values to compare them."
        ),
    ] = None,
    revisions: Annotated[
        Texts, repeatable_option("--rev", "REV", "A git revision of the agent's code. A dot is the working tree.")
    ] = None,
    pythons: Annotated[
        Texts,
        repeatable_option(
            "--python",
            "PATH",
            "Run the agent with this Python interpreter. Give one for all revisions, or one for each --rev.",
        ),
    ] = None,
    scorers: ScorersOption = None,
    user_model: Annotated[
        str | None, typer.Option(metavar="M", help="The model that plays the user in the cases that have a `goal`.")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="How many times to run each case.")] = 1,
    setup: SetupOption = None,
    allow: AllowOption = None,
    stand_ins: StandInsOption = None,
    mapping: MapOption = None,
    names: Annotated[
        Texts, repeatable_option("--run", "NAME", "A name for the run. With several versions, give one for each.")
    ] = None,
    out: Annotated[
        Texts, repeatable_option("--out", "FILE", "Also save the run to a file, for --baseline or `compare`.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="Compare with this earlier run: its name, or a file from --out.")
    ] = None,
    concurrency: ConcurrencyOption = 8,
    rpm: RpmOption = None,
    timeout: TimeoutOption = None,
    max_cost: MaxCostOption = None,
    stop_on_harm: Annotated[
        bool, typer.Option("--stop-on-harm", help="Stop testing a version early once it is clearly worse.")
    ] = False,
    until_decided: Annotated[
        bool,
        typer.Option(
            "--until-decided", help="Take the cases in random order, and stop once the verdict or the gate is settled."
        ),
    ] = False,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Continue an interrupted run of the same command: run only its missing trials."),
    ] = False,
    reuse: Annotated[
        bool,
        typer.Option(
            "--reuse",
            help="For the first version, copy a trial from an earlier run instead of running it again, if the case, "
            "code and settings are the same.",
        ),
    ] = False,
    yes: Annotated[
        bool,
        typer.Option("--yes", help=f"Do not ask for confirmation when the estimated cost is over ${ASK_ABOVE_USD}."),
    ] = False,
    gate: compare.GateFlag = False,
    margin: compare.MarginOption = None,
    max_missing: compare.MaxMissingOption = 0.05,
    floors: compare.FloorsOption = None,
    max_cost_ratio: compare.CostRatioOption = None,
    max_latency_ratio: compare.LatencyRatioOption = None,
    slices: compare.SlicesOption = None,
    markdown: compare.MarkdownOption = None,
    junit: compare.JunitOption = None,
    html: compare.HtmlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run one or more versions of an agent over a dataset, and score the answers. With several versions, each is
    compared with the first.
    """
    from ..evals.comparisons.breakdowns import slice_keys
    from ..evals.comparisons.comparison import check_margin, compare_each
    from ..evals.datasets.dataset import load_dataset
    from ..evals.runner.evaluation import evaluate, scorers_for
    from ..evals.runs.run import load_run
    from ..tracing.sdk.observation import process_purpose

    param_sets = _parameter_grid(params or [])
    versions = len(revisions or [0]) * len(prompts or [0]) * len(models or [0]) * len(param_sets)
    writer = compare.ResultWriter(
        gate, max_missing, floors, max_cost_ratio, max_latency_ratio, markdown, junit, html, as_json
    )
    if (writer.needs_comparison or slices or margin is not None) and versions == 1 and baseline is None:
        raise CheckreinError(
            "--gate, --margin, --slice, --junit and the ratio limits need a comparison. Give two versions, or "
            "--baseline RUN. To check a single run, use --floor SCORE=MEAN."
        )
    if reuse and max_latency_ratio is not None:
        raise CheckreinError("Latency is never reused, and --max-latency-ratio needs it. Leave out --reuse.")
    _check_out(out or [], versions)
    baseline_run = None if baseline is None else load_run(baseline)  # load it first: --out may overwrite its file
    data = load_dataset(dataset, parse_mapping(mapping))
    all_metadata = [case.metadata for case in data] + [
        trial.metadata for trial in (baseline_run.trials if baseline_run else ())
    ]
    slice_keys(slices or (), dict.fromkeys(key for metadata in all_metadata for key in metadata))
    with running_users_code(), process_purpose("eval"):
        chosen = scorers_for(data, scorers or ())
        check_margin(margin, chosen[0].name, chosen[0].range)
        writer.rules.check_floors(chosen)
        runs = evaluate(
            target,
            data,
            prompt=list(prompts or []),
            model=list(models or []),
            params=param_sets,
            rev=revisions,
            python=list(pythons or []),
            scorers=scorers or (),  # by name, so that `blame` can load them again
            user_model=user_model,
            repeats=repeats,
            setup=setup,
            allow=allow or (),
            stand_ins=parse_stand_ins(stand_ins),
            name=names or (),
            concurrency=concurrency,
            rpm=rpm,
            timeout=timeout,
            max_cost=max_cost,
            stop_on_harm=stop_on_harm,
            until_decided=until_decided and writer.stopping_rule(margin),
            baseline=baseline_run,
            resume=resume,
            reuse=reuse,
            confirm=None if yes or max_cost else confirm_cost,
        )
    _save(runs, out or [])
    first, *candidates = [baseline_run, *runs] if baseline_run else runs
    try:
        primary = runs[0].info.scores[0]
        writer.deliver(compare_each(first, candidates, margin, primary, slices or ()) if candidates else runs)
    except CheckreinError as error:
        kept = ", ".join(run.name for run in runs)
        raise CheckreinError(
            f"{error} The results are kept, and `checkrein runs` and `compare` can read them: {kept}."
        ) from error


def score(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's name, or a file from `eval --out`.")],
    scorers: ScorersOption = None,
    concurrency: ConcurrencyOption = 8,
    max_cost: MaxCostOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Score an existing run again, without running its agent."""
    from ..evals.runner.rescoring import score_run
    from ..tracing.sdk.observation import process_purpose

    with running_users_code(), process_purpose("judge"):
        scored = score_run(run, scorers or (), concurrency=concurrency, max_cost=max_cost)
    print_result(scored, as_json)


def _parameter_grid(given: list[str]) -> list[dict[str, Any]]:
    """Return every combination of the `--param KEY=VALUE` options, as dicts that have one value for each key."""
    from ..core.jsontext import parse_or_keep

    values: dict[str, list[Any]] = {}
    for key, value in parse_pairs("--param", given, "temperature=0.7"):
        values.setdefault(key, []).append(parse_or_keep(value))
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]


def _check_out(files: list[str], versions: int) -> None:
    """Validate the `--out` files before any trial runs."""
    if len(files) > 1 and len(set(files)) != versions:
        raise CheckreinError(f"There are {versions} versions to run. Give one --out file, or one for each.")
    for file in files:
        compare.check_writable("--out", Path(file))


def _save(runs: list[Run], files: list[str]) -> None:
    """Save each run. If several runs share one `--out` file, each run's name is added to the file name."""
    paths = [Path(file) for file in files]
    if len(paths) == 1 and len(runs) > 1:
        paths = [paths[0].with_stem(f"{paths[0].stem}-{re.sub(r'[^A-Za-z0-9@.+=-]', '_', run.name)}") for run in runs]
    for run, path in zip(runs, paths, strict=False):
        run.save(path)
        note(f"Saved {run.name} as {path}.")


def blame(
    baseline: BaselineArgument,
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The run in which some cases got worse.")],
    allow: AllowOption = None,
    max_trials: Annotated[int, typer.Option(metavar="N", help="Run at most this many trials.")] = 400,
    max_cost: MaxCostOption = None,
    score: ScoreOption = None,
    target: Annotated[
        str | None, typer.Option("--target", metavar="TARGET", help="The Agent or function to run.")
    ] = None,
    python: Annotated[str | None, typer.Option(metavar="PATH", help="Run the agent with this Python.")] = None,
    scorer: Annotated[str | None, typer.Option(metavar="S", help="The scorer that produces the score.")] = None,
    setup: SetupOption = None,
    stand_ins: StandInsOption = None,
    dataset: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The dataset file. Needed only if the run's stored cases are redacted."),
    ] = None,
    mapping: MapOption = None,
    concurrency: ConcurrencyOption = 8,
    rpm: RpmOption = None,
    timeout: TimeoutOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find which commit, or which part of a change, made cases worse. The command runs those cases again, with parts of
    the change reverted.

    The target, Python, scorer, setup and stand-ins default to those that CANDIDATE was run with.
    """
    from ..evals.blame_analysis.analysis import blame
    from ..tracing.sdk.observation import process_purpose

    with running_users_code(), process_purpose("eval"):
        found = blame(
            baseline,
            candidate,
            target=target,
            python=python,
            scorer=scorer,
            setup=setup,
            allow=allow or (),
            stand_ins=parse_stand_ins(stand_ins),
            dataset=dataset,
            mapping=parse_mapping(mapping),
            score=score,
            max_trials=max_trials,
            max_cost=max_cost,
            concurrency=concurrency,
            rpm=rpm,
            timeout=timeout,
        )
    print_result(found, as_json)
    if found.stopped:
        raise typer.Exit(3)
