"""A table's numbers. What one cell leaves open is settled by the others, and is never guessed at."""

from ...core.display import shorten
from ..tables import Row, Table
from .score_cells import is_missing, score_readings


def column_numbers(table: Table, columns: list[str]) -> list[dict[str, float | None]]:
    """For each row. A cell such as 1,234 is read by the decimal mark that other cells show."""
    readings = [{name: score_readings(row.cells.get(name)) for name in columns} for row in table.rows]
    marks = {mark for cells in readings for ways in cells.values() if len(ways) == 1 for mark in ways}
    may_use_commas = "," in marks or (not marks and table.delimiter == ";")
    in_percent = {name for name in columns if any("%" in str(row.cells.get(name)) for row in table.rows)}

    def number(row: Row, name: str, ways: dict[str, float]) -> float | None:
        if is_missing(row.cells.get(name)):
            return None
        cell = str(row.cells[name])
        if not ways:
            problem = "not a number, true or false. Mend it, or empty it if it is missing."
        elif name in in_percent and "%" not in cell and min(ways.values()) > 1:
            problem = "among percentages. Give it a % too, or write the whole column without."
        elif len(set(ways.values())) == 1:
            return next(iter(ways.values()))
        elif "," in cell and len(marks) == 1:
            return ways[min(marks)]
        elif "," not in cell and not may_use_commas:
            return ways["."]
        else:
            problem = (
                f"which may mean {min(ways.values()):g} or {max(ways.values()):g}. "
                "Save the table with commas between cells, decimal points and no thousands mark."
            )
        raise table.error(row, f"{name!r} is {shorten(cell, 40)!r}, {problem}")

    return [
        {name: number(row, name, ways) for name, ways in cells.items()}
        for row, cells in zip(table.rows, readings, strict=True)
    ]
