"""`checkrein improve`: propose a better prompt, and test it on held-out cases."""

from pathlib import Path
from typing import Annotated

import typer

from .compare import check_writable
from .options import (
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
    parse_mapping,
    parse_pairs,
    parse_stand_ins,
    repeatable_option,
)
from .output import JsonFlag, print_result, running_users_code


def improve(
    target: Annotated[
        str,
        typer.Argument(metavar="TARGET", help="The agent to run: file.py:name, module:name, cmd:COMMAND or a URL."),
    ],
    prompt: Annotated[
        str, typer.Option(metavar="V", help="The prompt to improve: NAME@VERSION, NAME@LABEL or a prompt file.")
    ],
    dataset: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            help="The file of test cases. Some are used to search for a better prompt, and the others are held out to "
            "test it.",
        ),
    ],
    scorers: ScorersOption = None,
    proposer: Annotated[
        str | None,
        typer.Option(
            metavar="M",
            help="The model that writes new prompts. Defaults to the judge's model, or else to the model that the "
            "prompt names.",
        ),
    ] = None,
    proposer_params: Annotated[
        Texts, repeatable_option("--proposer-param", "KEY=VALUE", "Set a parameter of the proposer's model.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file for the draft. Defaults to NAME-draft-HASH.md.")
    ] = None,
    held_out: Annotated[
        float,
        typer.Option(
            metavar="SHARE",
            help="The share of the cases to hold out. They are used only for the final verdict, and not in the search "
            "for a better prompt.",
        ),
    ] = 0.5,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="How many times to run each held-out case.")] = 1,
    max_proposals: Annotated[int, typer.Option(min=1, metavar="N", help="Ask for at most this many prompts.")] = 15,
    max_cost: MaxCostOption = None,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume",
            help="Continue an earlier run of the same command where it stopped. If that run finished, show its result "
            "again.",
        ),
    ] = False,
    retest: Annotated[
        bool,
        typer.Option(
            "--retest",
            help="Also hold out the cases that an earlier verdict has already used. The verdict `better` then needs "
            "stronger evidence.",
        ),
    ] = False,
    user_model: Annotated[
        str | None, typer.Option(metavar="M", help="The model that plays the user in the cases that have a `goal`.")
    ] = None,
    setup: SetupOption = None,
    allow: AllowOption = None,
    stand_ins: StandInsOption = None,
    mapping: MapOption = None,
    concurrency: ConcurrencyOption = 8,
    rpm: RpmOption = None,
    timeout: TimeoutOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Propose a better prompt, and test it on cases that were not used to find it. The new prompt is written to a draft
    file, and production is unchanged.
    """
    from ..core.jsontext import parse_or_keep
    from ..problems.improvement import improve
    from ..tracing.sdk.observation import process_purpose

    check_writable("--out", out or Path("draft.md"))
    params = parse_pairs("--proposer-param", proposer_params, "max_tokens=4000")
    with running_users_code(), process_purpose("eval"):
        result = improve(
            target,
            dataset,
            prompt=prompt,
            scorers=scorers or (),
            proposer=proposer,
            proposer_params={key: parse_or_keep(value) for key, value in params},
            out=out,
            held_out=held_out,
            repeats=repeats,
            max_proposals=max_proposals,
            max_cost=max_cost,
            resume=resume,
            retest=retest,
            user_model=user_model,
            setup=setup,
            allow=allow or (),
            stand_ins=parse_stand_ins(stand_ins),
            mapping=parse_mapping(mapping),
            concurrency=concurrency,
            rpm=rpm,
            timeout=timeout,
        )
    print_result(result, as_json)
    if result.verdict == "unfinished":
        raise typer.Exit(3)
