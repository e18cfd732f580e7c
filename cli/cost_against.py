"""`checkrein cost --against`: the traced cost next to a provider's bill.

This module imports `evals`, so `cost.py` loads it only when the option is given.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.display import count, dollars, plural
from ..core.spreadsheet import to_csv
from ..evals.bills import BillComparison, BillGap, compare_with_bill
from ..tracing.cost.prices import format_cost
from ..tracing.queries.cost_text import outdated_sentence
from ..tracing.queries.records import Filter
from .output import note, print_json, show, show_table

MAX_TABLE_ROWS = 100
_CAUSES = {
    "untraced_calls_usd": "untraced calls",
    "token_counts_usd": "token counts",
    "rates_usd": "rates",
    "unexplained_usd": "unexplained",
}


def show_against(path: Path, mapping: dict[str, str], trace_filter: Filter, as_csv: bool, as_json: bool) -> None:
    """Compare the provider's bill in the file `path` with the traced cost, and print the differences.

    Only the traces that match `trace_filter` are counted.
    """
    found = compare_with_bill(path, mapping, trace_filter)
    if found.outdated_spans:
        note(outdated_sentence(found.outdated_spans))
    if as_json:
        print_json(found)
    elif as_csv:
        rows = [_csv_row(gap) for gap in found.gaps]
        sys.stdout.buffer.write(to_csv(list(rows[0]), [list(row.values()) for row in rows]).encode())
    else:
        _show_gaps(found)


def _csv_row(gap: BillGap) -> dict[str, Any]:
    """Return one CSV row, as a dict by column, for `gap`: the billed and the traced cost of one day and model.

    Nested fields are flattened, so `gap.traced.calls` becomes the column `traced_calls`.
    """
    cells = dict(vars(gap))
    for side in ("provider", "traced"):
        cells |= {f"{side}_{name}": value for name, value in vars(cells.pop(side)).items()}
    causes: dict[str, float] = vars(cells.pop("causes"))
    return cells | causes


def _show_gaps(found: BillComparison) -> None:
    total = found.total
    show(
        f"From {found.first_day} to {found.last_day} ({found.time_zone}) the provider billed "
        f"{dollars(total.provider.cost_usd)}, and the traces add up to {_traced(total)}. The gap is "
        f"{_signed(total.gap_usd)}."
    )
    causes = {name: title for name, title in _CAUSES.items() if any(getattr(gap.causes, name) for gap in found.gaps)}
    if causes:
        parts = (f"{title} {_signed(getattr(total.causes, name))}" for name, title in causes.items())
        show(f"Causes of the gap: {', '.join(parts)}.")
    largest = sorted(found.gaps, key=lambda gap: -abs(gap.gap_usd))[:MAX_TABLE_ROWS]
    rows = [
        [
            *(gap.day or "", gap.model or "(none)", dollars(gap.provider.cost_usd), _traced(gap), _signed(gap.gap_usd)),
            *(_signed(getattr(gap.causes, name)) for name in causes),
        ]
        for gap in sorted(largest, key=lambda gap: (gap.day, gap.model or ""))
    ]
    numbers = ["provider", "traced", "gap", *causes.values()]
    show("")
    show_table(["day", "model", *numbers], rows, numbers)
    if notes := list(_notes(found)):
        show("", *notes)


def _notes(found: BillComparison) -> Iterator[str]:
    """Yield the notes to print below the table of cost differences, such as a warning about calls with no price."""
    total = found.total
    if len(found.gaps) > MAX_TABLE_ROWS:
        yield f"Showing the {MAX_TABLE_ROWS} largest of {count(len(found.gaps))} gaps. Use --csv or --json for all."
    if total.unpriced_calls:
        yield f"The gap is unexplained where calls have no price: {plural(total.unpriced_calls, 'call')} in all."
    if total.inexact_calls:
        yield f"The traced cost is inexact for {plural(total.inexact_calls, 'call')}. `checkrein cost` says why."
    if any(gap.causes.unexplained_usd and gap.provider.cost_usd is None for gap in found.gaps):
        yield "Some traced calls have no row in the table. Check --tz, and that the table covers every key and project."
    if total.causes.unexplained_usd and None in (total.provider.input_tokens, total.provider.output_tokens):
        yield (
            "Add the columns input_tokens and output_tokens to the table, to see whether token counts or rates differ."
        )
    for model, calls in found.other_models.items():
        yield (
            f"Left out because the model is not in the table: {plural(calls, 'call')} of "
            f"{model or 'a model with no name'}."
        )


def _traced(gap: BillGap) -> str:
    return format_cost(gap.traced.cost_usd, gap.unpriced_calls, False, False, inexact=gap.inexact_calls > 0)


def _signed(amount: float) -> str:
    return ("+" if amount > 0 else "-" if amount < 0 else "") + dollars(abs(amount))
