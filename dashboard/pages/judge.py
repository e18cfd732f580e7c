"""The judge's calibration: can it be trusted?"""

from ...evals.judging.calibration import calibrate
from ...evals.report import Paragraph
from .. import view
from ..markup import show, tag
from ..parts import link, report
from .samples import sample_in_view, top

QUESTION = "Can the judge be trusted?"


def draw() -> None:
    if not (sample := sample_in_view(QUESTION)):
        return
    first, *evidence = calibrate(sample.review.name).report()
    assert isinstance(first, Paragraph)
    top(QUESTION, first.text, sample)
    left = sample.items - sample.labelled
    more = link(f"Label the other {left:,} →", view.to("label", sample=sample.review.name))
    show(tag("div.prose", report(evidence)), tag("p", more) if left else None)
