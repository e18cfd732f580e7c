"""The Label page, on which a person grades sampled answers without seeing the version or the judge's verdict."""

from functools import partial

import streamlit as st

from ...core.backend import use
from ...core.display import plural, shorten
from ...core.errors import ConflictError
from ...evals.judges.labels import LabelItem, find_slot, label_items, replace_label
from ...evals.judges.sample_log import LabelSample, SampleListing, SampleLog
from ...evals.scorers.llm_judge import JudgedAnswer
from .. import view
from ..actions import ActionResult, Fields, Form
from ..elements import badge, heading, link, meter, pager, table, text_block
from ..markup import Content, Html, show, tag
from ..panels.samples import new_sample_form, sample_header, sample_in_view

QUESTION = "How good are these answers?"
PAGE_SIZE = 10
_PAIR_BUTTONS = {"1": "Answer 1 is better", "2": "Answer 2 is better", "tie": "Neither is better"}


def draw() -> None:
    if not (in_view := sample_in_view(QUESTION, _read)):
        return None
    sample, (item, labelled, authors) = in_view
    review = sample.review
    progress = f"{sample.labelled:,} of {plural(sample.items, 'item')} in {review.name} are labelled. "
    if item is None:
        calibration = link("See how the judge did →", view.to("judge", sample=review.name))
        sample_header(QUESTION, [progress, tag("span.light", "Nothing is left to label. ", calibration)], review.name)
        show(_labels(sample, labelled, authors))
        return new_sample_form()
    hidden = tag("span.light", "The version and the judge's verdict are hidden.")
    sample_header(QUESTION, [progress, hidden], review.name)
    show(meter(sample.labelled, sample.items))
    text, choices = st.columns([7, 3], gap="large")
    with text:
        asked = {
            "Request": item.question.request,
            "Expected": item.question.reference,
            "Context": item.question.context,
        }
        answers = [_answer(each, f"Answer {n}") for n, each in enumerate(item.answers, 1)]
        show(_fields(asked), tag("div.sides", answers) if len(answers) > 1 else _answer(item.answers[0], "Answer"))
    with choices:
        _choices(review, item)
        if item.label:
            show(tag("div.muted", f"{authors[item.id]} labelled this item as {item.label}."))
    show(_labels(sample, labelled, authors))
    with st.expander("Draw another sample"):
        return new_sample_form()


def _read(sample: str) -> tuple[LabelItem | None, list[LabelItem], dict[str, str]]:
    """Load the labelling sample named `sample`, and return `(item, labelled, authors)`.

    `item` is the item to label now: the one that the URL names, or else the first that has no label. It is None if
    nothing is left to label. `labelled` is one page of the items that already have a label. `authors` maps each item's
    id to the name of the person who labelled it.
    """
    review, slots = use(SampleLog).load(sample)
    if view.get("item"):
        waiting = [find_slot(review, {slot.id: slot for slot in slots}, view.get("item"))]
    else:
        waiting = [slot for slot in slots if slot.label is None]
    labelled = [slot for slot in reversed(slots) if slot.label is not None][view.offset() :][:PAGE_SIZE]
    authors = {slot.id: slot.labelled_by or "Somebody" for slot in slots}
    return next(label_items(review, waiting), None), list(label_items(review, labelled)) if labelled else [], authors


def _labels(sample: SampleListing, items: list[LabelItem], authors: dict[str, str]) -> Content:
    """Return the list of the labels given so far, each with a link to change it."""

    def row(item: LabelItem) -> list[Content]:
        answers = (tag("div.muted", shorten(answer.text, 300)) for answer in item.answers)
        label = _PAIR_BUTTONS[item.label or ""] if sample.review.kind == "pairs" else item.label
        change = link("Change", view.here(sample=sample.review.name, item=item.id), "top")
        texts = tag("div.preview", tag("div", shorten(item.question.request, 300)), answers)
        return [texts, badge(label or ""), shorten(authors[item.id], 40), change]

    if not sample.labelled:
        return None
    return [
        heading("Labels so far", "Any of them can be changed."),
        table(["Request and answer", "Label", "By", ""], map(row, items)),
        pager(sample.labelled, PAGE_SIZE, view.offset()),
    ]


def _fields(texts: dict[str, str], folded: bool = False) -> Html:
    rows = ([tag("span.muted", name), text_block(text, folded=folded)] for name, text in texts.items() if text)
    return tag("div.fields.spaced", rows)


def _answer(answer: JudgedAnswer, title: str) -> Html:
    text = text_block(answer.text) if answer.text else tag("span.muted", "The agent gave no answer.")
    before = _fields({"Instructions": answer.instructions, "Steps": answer.steps})
    return tag("div.side", tag("b", title), text, tag("div.muted", before))


def _choices(review: LabelSample, item: LabelItem) -> None:
    def save(choice: str, _: Fields) -> ActionResult:
        onward = partial(view.to, "label", sample=review.name)
        try:
            replace_label(review.name, item, choice)
        except ConflictError as error:
            return ActionResult([f"{error} ", link("Look at it again", address)], onward, failed=True)
        return ActionResult([f"Saved: {choice}. ", link("Change it", address)], onward)

    is_pair, address = review.kind == "pairs", view.here(sample=review.name, item=item.id)
    form = Form(f"label-{review.created_ns}-{item.id}-{item.label}", needs="approve")
    show(heading("Which is better?" if is_pair else "Your grade", review.score))
    with st.container(horizontal=not is_pair):
        for choice in item.choices:
            st.button(
                _PAIR_BUTTONS[choice] if is_pair else choice.capitalize(),
                type="primary" if choice == item.label else "secondary",
                width="stretch",
                **form.button(choice, partial(save, choice)),
            )
    if review.criteria:
        show(
            tag("b", "Compare both by the judge's criteria" if is_pair else "The judge's criteria"),
            tag("div.text.muted", review.criteria),
        )
