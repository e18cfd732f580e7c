"""The option that names a table's columns, for every command that reads one."""

from typing import Annotated

import typer

from ..core.errors import CheckreinError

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
