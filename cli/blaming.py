"""`checkrein blame`."""

from pathlib import Path
from typing import Annotated

import typer

from .columns import MapOption, parse_mapping
from .output import JsonFlag, print_result, running_users_code
from .results import BaselineArgument, ScoreOption
from .trials import (
    AllowOption,
    ConcurrencyOption,
    MaxCostOption,
    RpmOption,
    SetupOption,
    StandInsOption,
    TimeoutOption,
    parse_stand_ins,
)


def blame(
    baseline: BaselineArgument,
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The run in which cases got worse.")],
    allow: AllowOption = None,
    max_trials: Annotated[int, typer.Option(metavar="N", help="The most trials to run.")] = 400,
    max_cost: MaxCostOption = None,
    score: ScoreOption = None,
    target: Annotated[str | None, typer.Option("--target", metavar="TARGET", help="The Agent or function.")] = None,
    scorer: Annotated[str | None, typer.Option(metavar="S", help="The scorer that gives the score.")] = None,
    setup: SetupOption = None,
    stand_ins: StandInsOption = None,
    dataset: Annotated[Path | None, typer.Option(metavar="FILE", help="The cases, if the run's are redacted.")] = None,
    mapping: MapOption = None,
    concurrency: ConcurrencyOption = 8,
    rpm: RpmOption = None,
    timeout: TimeoutOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find which part of a change made cases worse. Runs them again with parts reverted.

    The target, scorer, setup and stand-ins are by default those that CANDIDATE was made with.
    """
    from ..evals.blame_analysis.analysis import blame
    from ..tracing.observing import process_purpose

    with running_users_code(), process_purpose("eval"):
        found = blame(
            baseline,
            candidate,
            target=target,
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
