from . import html, markdown
from .blocks import Fields, Grid, Paragraph, Report, Tone
from .figures import cost_suffix, cost_text, p_text, score_text
from .reported import Reported

__all__ = [
    "Fields",
    "Grid",
    "Paragraph",
    "Report",
    "Reported",
    "Tone",
    "cost_suffix",
    "cost_text",
    "html",
    "markdown",
    "p_text",
    "score_text",
]
