"""Options shared by the commands that read tables or run trials, and their parsers."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import CheckreinError

if TYPE_CHECKING:
    from ..evals.runner.session import RunEstimate


MapOption = Annotated[
    list[str] | None,
    typer.Option(
        "--map",
        metavar="NAME=COLUMN",
        help="Fill the field NAME of each row from the file's column COLUMN, as in input=question. COLUMN may be a "
        "nested path, such as a.b.0. May be repeated.",
    ),
]


def parse_mapping(pairs: list[str] | None) -> dict[str, str]:
    """Parse the values of `--map NAME=COLUMN` into a dict."""
    mapping = {}
    for pair in pairs or ():
        name, _, column = (part.strip() for part in pair.partition("="))
        if not name or not column or name in mapping:
            raise CheckreinError(f"--map {pair} is not valid. Map each name to one column, as in --map input=question.")
        mapping[name] = column
    return mapping


ASK_ABOVE_USD = 5


def repeatable_option(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{help} May be repeated.")


Texts = list[str] | None
ScorersOption = Annotated[
    Texts,
    repeatable_option(
        "--scorer",
        "S",
        "How to score each answer: exact, contains, regex, numeric, json_schema, json_match, tool_calls, "
        "recall=K, mrr, ndcg=K, max_steps=N, max_cost=USD, max_latency=SECONDS, completed, judge:RUBRIC, or "
        "file.py:function. The first scorer decides the verdict.",
    ),
]
SetupOption = Annotated[
    str | None, typer.Option(metavar="F", help="A function (file.py:function) that yields fresh `deps` for each trial.")
]
AllowOption = Annotated[
    Texts,
    repeatable_option(
        "--allow", "TOOL", "Let this tool run although it has side effects. Such tools are blocked by default."
    ),
]
StandInsOption = Annotated[
    Texts,
    repeatable_option("--stand-in", "TOOL=F", "Replace TOOL with the function F (file.py:function), such as a fake."),
]
RpmOption = Annotated[
    float | None, typer.Option(metavar="N", help="Limit the model calls to this many per minute, on average.")
]
TimeoutOption = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Fail a trial that takes longer than this many seconds.")
]
MaxCostOption = Annotated[
    float | None,
    typer.Option(
        metavar="USD",
        help="Stop at about this many dollars. The next cost is estimated from those so far, so an unusually "
        "expensive call can exceed the limit.",
    ),
]
ConcurrencyOption = Annotated[int, typer.Option(min=1, metavar="N", help="How many trials to run at the same time.")]


def confirm_cost(estimate: RunEstimate) -> bool:
    """Ask the user whether to continue a run at its estimated cost, and return the answer.

    Return True without asking if the estimate is unknown or at most `ASK_ABOVE_USD`, or if stdin is not a terminal.
    """
    return (estimate.cost_usd or 0) <= ASK_ABOVE_USD or not sys.stdin.isatty() or typer.confirm("Continue?", err=True)


def parse_stand_ins(given: Texts) -> dict[str, str]:
    return dict(parse_pairs("--stand-in", given, "refund=fakes.py:refund"))


def parse_pairs(flag: str, given: Texts, example: str) -> list[tuple[str, str]]:
    """Split the `KEY=VALUE` strings in `given` into `(key, value)` tuples.

    A malformed string raises `CheckreinError`, whose message names the option `flag` and shows `example` as a valid
    value.
    """
    parts = [text.partition("=") for text in given or ()]
    if bad := [key + sign + value for key, sign, value in parts if not key or not value]:
        raise CheckreinError(f"{flag} {bad[0]} needs a name and a value. Write it as {flag} {example}.")
    return [(key, value) for key, _, value in parts]
