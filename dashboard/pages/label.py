"""The Label page, on which a person grades sampled answers without seeing the version or the judge's verdict."""

from functools import partial

import streamlit as st

from ...core.backend import use
from ...core.display import plural
from ...core.errors import ConflictError
from ...evals.judges.labels import LabelItem, find_slot, label_items, next_item, replace_label
from ...evals.judges.sample_log import LabelSample, SampleLog
from ...evals.scorers.llm_judge import JudgedAnswer
from .. import view
from ..actions import ActionResult, Fields, Form
from ..elements import heading, link, meter, text_block
from ..markup import Html, show, tag
from ..panels.samples import new_sample_form, sample_header, sample_in_view

QUESTION = "How good are these answers?"
_PAIR_BUTTONS = {"1": "Answer 1 is better", "2": "Answer 2 is better", "tie": "Neither is better"}


def draw() -> None:
    if not (sample := sample_in_view(QUESTION)):
        return None
    review, item = sample.review, _item(sample.review.name)
    progress = f"{sample.labelled:,} of {plural(sample.items, 'item')} in {review.name} are labelled. "
    if item is None:
        calibration = link("See how the judge did →", view.to("judge", sample=review.name))
        sample_header(QUESTION, [progress, tag("span.light", "Nothing is left to label. ", calibration)], sample)
        return new_sample_form()
    sample_header(QUESTION, [progress, tag("span.light", "The version and the judge's verdict are hidden.")], sample)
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
    with st.expander("Draw another sample"):
        return new_sample_form()


def _item(sample: str) -> LabelItem | None:
    if not view.get("item"):
        return next_item(sample)
    review, slots = use(SampleLog).load(sample)
    return next(label_items(review, [find_slot(review, {slot.id: slot for slot in slots}, view.get("item"))]), None)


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
    form = Form(f"label-{review.created_ns}-{item.id}-{item.label}")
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
