"""The page that lists people's decisions on tool calls, including those of tasks that have ended."""

from ...harness.durable.decided_calls import DecidedCall, logged_decisions
from .. import view
from ..elements import link, page_header, subpages, text_block
from ..markup import Html, show, tag
from ..panels.samples import REVIEW_PAGES

QUESTION = "Who decided on which tool calls?"
PAGE_SIZE = 10
SHORT_ARGUMENTS = 120


def draw() -> None:
    start = view.offset()
    calls = logged_decisions(limit=PAGE_SIZE + 1, offset=start)
    if start:
        sentence = "These are earlier decisions." if calls else "There are no earlier decisions."
    else:
        sentence = (
            f"The latest decision was made on {view.format_time(calls[0].time_ns)}."
            if calls
            else "No call has been decided yet."
        )
    later = link("← Later", view.here(offset=max(start - PAGE_SIZE, 0)) if start else None, "chip.top")
    earlier = link("Earlier →", view.here(offset=start + PAGE_SIZE) if len(calls) > PAGE_SIZE else None, "chip.top")
    show(
        page_header(QUESTION, sentence),
        subpages(REVIEW_PAGES, sample=view.get("sample")),
        map(_card, calls[:PAGE_SIZE]),
        tag("div.pager", later, earlier) if start or len(calls) > PAGE_SIZE else None,
    )


def _card(call: DecidedCall) -> Html:
    details = {
        "Arguments": call.arguments if len(call.arguments or "") > SHORT_ARGUMENTS else None,
        "The model asked for": call.asked if call.ruling == "edited" else None,
        "Reason": call.reason,
        "Result": call.result,
    }
    return tag(
        "div.card",
        tag(
            "div.byline",
            tag("b.text", f"{call.describe(SHORT_ARGUMENTS)}."),
            tag("span.muted", view.format_time(call.time_ns)),
            link("Open trace →", view.to("trace", id=call.trace_id), "end"),
        ),
        tag("div.fields", ([tag("span.muted", name), text_block(text)] for name, text in details.items() if text)),
    )
