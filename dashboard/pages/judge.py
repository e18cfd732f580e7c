"""The Judge page: how well a judge agrees with people's labels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...core.backend import use
from ...core.display import plural, shorten
from ...evals.judges.calibration import Calibration, LabelledAnswer, calibrate
from ...evals.judges.sample_log import LabelSample, SampleLog
from ...evals.reports.blocks import Grid, Paragraph
from .. import view
from ..elements import badge, heading, link, pager, report, text_block
from ..markup import Content, Html, show, tag
from ..panels.samples import sample_header, sample_in_view

QUESTION = "Can the judge be trusted?"
PAGE_SIZE = 8


def draw() -> None:
    if not (in_view := sample_in_view(QUESTION, calibrate)):
        return
    sample, found = in_view
    first, *evidence = replace(found, labelled=[]).report()  # the page lists labelled answers itself
    assert isinstance(first, Paragraph)
    sample_header(QUESTION, first.text, sample.review.name)
    left = sample.items - sample.labelled
    more = link(f"Label the other {left:,} →", view.to("label", sample=sample.review.name))
    figures = tag(
        "div.prose", report(evidence, partial(_linked, found, sample.review)), tag("p", more) if left else None
    )
    show(tag("div.sides.wide", figures, _items(found, sample.review.name)) if found.labelled else figures)


def _linked(found: Calibration, review: LabelSample, grid: Grid) -> Iterator[list[Content]]:
    """Yield the rows of `grid`, a table in the calibration report, with links added.

    In the confusion matrix, each count links to the labelled answers that it counts. In other tables, a run's name
    links to that run.
    """
    labels = found.agreement.labels if found.agreement else []
    for name, *cells in grid.rows:
        if grid.headers[0] == "people":
            addresses = (view.here(people=name, judged=label, offset=None) for label in labels)
            yield [name, *(link(n, None if n == "0" else to) for n, to in zip(cells, addresses, strict=True))]
        else:
            yield [link(name, view.to("run", name=name) if name in review.runs else None), *cells]


def _items(found: Calibration, sample: str) -> Html:
    slots = use(SampleLog).load(sample)[1]
    changes = {(slot.version, slot.case): view.to("label", sample=sample, item=slot.id) for slot in slots}
    human, judge, start = view.get("people"), view.get("judged"), view.offset()
    listed = [each for each in found.labelled if not human or (each.human, each.judge) == (human, judge)]
    shown = listed[start : start + PAGE_SIZE]
    only = link(f"People: {human}, judge: {judge} ✕", view.here(people=None, judged=None, offset=None), "chip")
    return tag(
        "div",
        heading(plural(len(listed), "labelled item"), only if human else "The widest disagreements come first."),
        (_item(each, len(found.estimates) > 1, changes[each.version, each.case]) for each in shown),
        pager(len(listed), PAGE_SIZE, start),
    )


def _item(item: LabelledAnswer, names_version: bool, change: str) -> Html:
    ids, tone = item.trace_ids, "" if item.human == item.judge else "bad"
    opener = None
    if len(ids) == 1:
        opener = link("Open trace →", view.to("trace", id=ids[0]), "end")
    elif ids:
        opener = link("Diff the traces →", view.to("diff", id=ids[0], other=ids[1]), "end")
    return tag(
        "div.card",
        tag(
            "div.byline",
            tag("b", shorten(item.case, 24), title=item.case),
            tag("span.muted", shorten(item.version, 40)) if names_version else None,
            badge(f"people: {item.human}, judge: {item.judge}", tone),
            link("Change the label", change, "muted"),
            opener,
        ),
        tag("div.muted", text_block(item.reason, folded=True)) if item.reason else None,
    )
