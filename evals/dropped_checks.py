"""Refusing a dataset that holds checks which no scorer would apply, so that its cases would pass untested."""

import re
import shlex
from collections.abc import Collection

from ..core.errors import CheckreinError
from .tables import Table

# As promptfoo and pydantic-evals write them, in a case or above all the cases.
_ASSERTIONS = re.compile(r"asserts?|assertions|defaulttest|evaluators|__expected\d*")
# What other tools and public datasets call the right answer.
_REFERENCES = re.compile(
    r"(expected|reference|gold|golden|correct|ideal|target|right)(_?(answer|output|response|result|value|text)s?)?"
    r"|answers?|outputs?|ground_?truths?|solution|label|expect"
)
_CRITERIA = re.compile(
    r"checks?|criteria|rubric|graders?|expectations|expected_(tools|tool_calls|facts)"
    r"|(must|should)_(not_)?(contain|include|match)"
)


def refuse_assertions(table: Table) -> None:
    """Refuse checks that are written for another tool to run."""
    filled = [name for name in table.columns if any(row.cells.get(name) for row in table.rows)]
    for name in (*filled, *table.beside_rows):
        if _ASSERTIONS.fullmatch(_normalize_name(name)):
            keep = f"add --map metadata.{name}={name}" if name in filled else "move them into each case's metadata"
            raise CheckreinError(
                f"{table.source} has checks under {name!r}, which checkrein does not run, so cases that should fail "
                f"would pass. Put each right answer in `expected`, choose a --scorer, and remove {name!r}. "
                f"Or, for a scorer of your own that reads them, {keep}."
            )


def refuse_unread_answers(dataset: str, metadata: Collection[str]) -> None:
    """For a dataset with no `expected`: refuse one that has the right answers under another name."""
    if name := next((name for name in metadata if _REFERENCES.fullmatch(_normalize_name(name))), None):
        raise CheckreinError(
            f"{dataset} has no `expected`, so no answer would be checked against its column {name!r}. "
            f"Add --map {shlex.quote(f'expected={name}')}, or choose a --scorer that needs none, such as completed."
        )


def refuse_unread_criteria(dataset: str, metadata: Collection[str]) -> None:
    """Where no scorer was named: refuse columns of checks, which the default scorer does not read."""
    if name := next((name for name in metadata if _CRITERIA.fullmatch(_normalize_name(name))), None):
        reader = "--scorer tool_calls" if name == "expected_tools" else "--scorer file.py:function"
        raise CheckreinError(
            f"{dataset} has checks in its column {name!r}, which the default scorer does not read. "
            f"Name each scorer that you want, with one that reads them: {reader}."
        )


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())
