"""Reading the dataset columns that direct a simulated user: `goal`, `persona`, `opening` and `max_turns`.

All but `goal` stay in the case's metadata.
"""

from collections.abc import Mapping
from typing import Any

from ...core.display import shorten
from ...core.jsontext import to_text
from ..tables import Row, Table, fold, label

GOAL, PERSONA, OPENING, MAX_TURNS = "goal", "persona", "opening", "max_turns"


def take_goal(table: Table, row: Row, metadata: dict[str, Any]) -> str | None:
    """Remove the simulated user's goal from `metadata`, the extra columns of `row`, and return the goal.

    Call this only for a row that has no input. Return None if the row has no goal. Raise `CheckreinError` if the row
    has a goal and its `max_turns` is invalid.
    """
    name = next((name for name in metadata if fold(name) == GOAL), None)
    if name is None:
        return None
    try:
        turn_limit(metadata)
    except ValueError as error:
        raise table.error(row, str(error)) from error
    return label(metadata.pop(name))


def goal_option(metadata: Mapping[str, Any], name: str) -> Any:
    """Return the value of the column `name` in a case's `metadata`, or None if it is absent or blank.

    Names are matched loosely, so "Max Turns" matches `max_turns`.
    """
    found = (value for key, value in metadata.items() if "_".join(fold(key).replace("-", " ").split()) == name)
    return next((value for value in found if label(value)), None)


def turn_limit(metadata: Mapping[str, Any]) -> int | None:
    """Return the `max_turns` in a case's `metadata`, which limits a simulated user's messages, or None if it is unset.

    Raise `ValueError` if the value is not a whole number above 0.
    """
    if (given := goal_option(metadata, MAX_TURNS)) is None:
        return None
    text = (label(given) or "").removesuffix(".0")
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise ValueError(f"{MAX_TURNS!r} is {shorten(to_text(given), 40)!r}. Give a whole number above 0.")
    return int(text)
