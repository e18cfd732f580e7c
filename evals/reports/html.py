"""Reports as HTML: a fragment for a notebook, or a self-contained page."""

from collections.abc import Sequence
from html import escape

from ...core.terminal import literal_text
from .blocks import Fields, Grid, Paragraph, Report

# A notebook may drop a style sheet, so the styles that carry meaning are inline.
_TONES = {
    "plain": "",
    "heading": "font-weight:600",
    "good": "font-weight:600;color:#1a9850",
    "bad": "font-weight:600;color:#d73027",
    "open": "font-weight:600;color:#b7791f",
    "note": "opacity:.7",
}
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere"
OPEN_AT_FIRST = 3  # how many cases start expanded
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="generator" content="checkrein">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 62rem; margin: 2.5rem auto; padding: 0 1.25rem }
h1 { font-size: 1.5rem }
p { margin: 1.1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #8884 }
th { font-weight: 600 }
details { border: 1px solid #8884; border-radius: 6px; padding: .4rem .8rem }
summary { cursor: pointer }
details td { border: 0 }
hr { border: 0; border-top: 1px solid #8888; margin: 2.5rem 0 }
</style>
"""


def page(title: str, reports: Sequence[Report]) -> str:
    return f"{_HEAD}<title>{_text(title)}</title>\n<h1>{_text(title)}</h1>\n{'<hr>'.join(map(fragment, reports))}\n"


def fragment(report: Report) -> str:
    opened = [part for part in report if isinstance(part, Fields)][:OPEN_AT_FIRST]
    parts = "\n".join(_fields(p, p in opened) if isinstance(p, Fields) else _part(p) for p in report)
    # These classes stop MathJax in a notebook from rendering the text between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'


def _part(part: Paragraph | Grid) -> str:
    if isinstance(part, Paragraph):
        return f'<p style="{_TEXT};{_TONES[part.tone]}">{_text(part.text)}</p>'
    styles = [
        "text-align:right;white-space:pre" if name in part.numbers else "text-align:left" for name in part.headers
    ]
    head, body = _row("th", part.headers, styles), "".join(_row("td", texts, styles) for texts in part.rows)
    return f'<div style="overflow-x:auto"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _fields(part: Fields, is_open: bool) -> str:
    styles = ["text-align:left;vertical-align:top;opacity:.7", f"text-align:left;{_TEXT}"]
    rows = "".join(_row("td", field, styles) for field in part.fields.items())
    return (
        f'<details style="margin:.4em 0"{" open" * is_open}>'
        f"<summary>{_text(part.text)}</summary><table>{rows}</table></details>"
    )


def _row(tag: str, texts: Sequence[str], styles: Sequence[str]) -> str:
    cells = (
        f'<{tag} style="padding:.25em .7em;{style}">{_text(text)}</{tag}>'
        for text, style in zip(texts, styles, strict=True)
    )
    return f"<tr>{''.join(cells)}</tr>"


def _text(text: str) -> str:
    return escape(literal_text(text).plain)
