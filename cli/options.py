"""The option that names a table's columns, for every command that reads one."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import CheckreinError

if TYPE_CHECKING:
    from ..evals.runner.session import RunEstimate


MapOption = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="NAME=COLUMN", help="Read NAME from another column, or from a path such as a.b.0."),
]


def parse_mapping(pairs: list[str] | None) -> dict[str, str]:
    mapping = {}
    for pair in pairs or ():
        name, _, column = (part.strip() for part in pair.partition("="))
        if not name or not column or name in mapping:
            raise CheckreinError(f"--map {pair}: give each name one column, as in --map input=question.")
        mapping[name] = column
    return mapping


# JOINED: The options of every command that runs trials.


ASK_ABOVE_USD = 5


def repeatable_option(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{help} May be repeated.")


Texts = list[str] | None
ScorersOption = Annotated[
    Texts,
    repeatable_option(
        "--scorer",
        "S",
        "exact, contains, regex, numeric, json_schema, json_match, tool_calls, max_steps=N, max_cost=USD, "
        "max_latency=SECONDS, completed, judge:RUBRIC, or file.py:function. The first decides the verdict.",
    ),
]
SetupOption = Annotated[str | None, typer.Option(metavar="F", help="file.py:function that yields a trial's deps.")]
AllowOption = Annotated[Texts, repeatable_option("--allow", "TOOL", "Let a tool that writes really run.")]
StandInsOption = Annotated[Texts, repeatable_option("--stand-in", "TOOL=F", "Run file.py:function in place of a tool.")]
RpmOption = Annotated[float | None, typer.Option(metavar="N", help="Model calls a minute, on average.")]
TimeoutOption = Annotated[float | None, typer.Option(metavar="SECONDS", help="A slower trial fails.")]
MaxCostOption = Annotated[float | None, typer.Option(metavar="USD", help="Stop before spending more.")]
ConcurrencyOption = Annotated[int, typer.Option(min=1, metavar="N", help="How many trials at once.")]


def confirm_cost(estimate: RunEstimate) -> bool:
    """Only a person at a terminal is asked."""
    return (estimate.cost_usd or 0) <= ASK_ABOVE_USD or not sys.stdin.isatty() or typer.confirm("Go on?", err=True)


def parse_stand_ins(given: Texts) -> dict[str, str]:
    return dict(parse_pairs("--stand-in", given, "refund=fakes.py:refund"))


def parse_pairs(flag: str, given: Texts, example: str) -> list[tuple[str, str]]:
    parts = [text.partition("=") for text in given or ()]
    if bad := [key + sign + value for key, sign, value in parts if not key or not value]:
        raise CheckreinError(f"{flag} {bad[0]} is not a name and a value. Write it as {flag} {example}.")
    return [(key, value) for key, _, value in parts]
