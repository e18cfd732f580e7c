"""The primary score by the cases' metadata. A slice leads to its changed cases."""

from ...core.display import count, shorten
from ...evals.comparisons.comparison import Comparison
from ...evals.comparisons.report import change_cells
from ...evals.comparisons.results import Slice, level_text
from .. import view
from ..markup import Content, show, tag
from ..parts import heading, link, table

AT_EACH_END, MOST = 3, 200


def slices(comparison: Comparison) -> None:
    every = sorted(comparison.slices, key=lambda each: each.difference)
    if not any(each.difference for each in every):
        return
    is_cut = len(every) > 2 * AT_EACH_END + 1 and not view.get("slices")
    shown = every[:AT_EACH_END] + every[-AT_EACH_END:] if is_cut else every[:MOST]
    headers = ["Slice", "Cases", "Baseline", "Candidate", "Change", "95% interval"]
    rest = ["These are the worst and the best. ", link(f"Show all {len(every):,}.", view.here(slices="all")), " "]
    too_few = "A slice with few cases, or with the same change in all, has no interval."
    show(
        heading("Where did it change?", "Exploratory: some slices stand out by chance, so confirm one on fresh cases."),
        table(headers, (_slice_row(comparison, each) for each in shown), numbers=headers[1:]),
        tag("p.muted", rest if is_cut else None, too_few * any(each.low is None for each in shown)),
    )


def chosen_slice(comparison: Comparison) -> Slice | None:
    return next((each for each in comparison.slices if _slice_name(each) == view.get("slice")), None)


def _slice_name(part: Slice) -> str:
    return f"{part.key}={part.value}"


def _slice_row(comparison: Comparison, part: Slice) -> list[Content]:
    metric, (change, interval) = comparison.metrics[0], change_cells(comparison.metrics[0], part)
    name = [tag("span.muted", f"{shorten(part.key, 30)} "), shorten(part.value, 50)]
    return [
        link(name, view.here(slice=_slice_name(part), cases=None, offset=None, open=None)),
        count(len(part.cases)),
        level_text(metric, part.baseline),
        level_text(metric, part.candidate),
        tag("span.error" if part.difference < 0 else "span", change),
        interval,
    ]
