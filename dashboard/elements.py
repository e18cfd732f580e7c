"""Small HTML elements that pages are built from: headings, links, tiles, tables, badges and text blocks."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..core.display import dollars
from ..core.jsontext import parse_or_keep, to_indented_json, to_text
from ..evals.reports.blocks import Grid, Report
from ..evals.reports.figures import score_text
from ..evals.runs.run import Run
from ..tracing.queries.records import Spend, TaskStats
from ..tracing.tracebacks import split_traceback
from ..versions.prompt import Prompt
from ..versions.registry import diff_prompts
from . import view
from .charts import colour_of
from .markup import Content, Html, tag

FOLD_CHARACTERS, FOLD_LINES = 700, 10
MAX_CHARACTERS = 50_000
_STATUS_TONES = {"failed": "bad", "stopped": "warn", "suspended": "warn", "interrupted": "warn"}
_COST_HINTS = {
    "cached": "Answered from the cache, at no cost.",
    "unpriced": "No price is known for these calls, so they are not in the sum.",
    "inexact": "Some usage is uncertain or has no rate, so this cost is approximate.",
    "estimated": "The provider reported no usage, so checkrein counted the tokens.",
    "replaced": "A person typed this result for the fork. The tool did not run.",
    "replayed": "Answered from the recording, at no cost.",
    "simulated": "A simulated model with a made-up price. Nothing was spent.",
}


def page_header(question: str, sentence: Content, tone: str = "") -> Html:
    """Return the top of a page: the question that the page answers, and the answer in a sentence."""
    return tag(f"div.answer.{tone}", tag("div.question", question), tag("h1", sentence))


def heading(title: Content, remark: Content = None) -> Html:
    return tag("div.heading", tag("h2", title), tag("span.muted", remark))


def link(content: Content, address: str | None, style: str = "") -> Html:
    """Return an HTML link to the URL `address`.

    If `address` is None, return `content` in the same style, but without a link.
    """
    return tag(f"a.{style}", content, href=address) if address else tag(f"span.{style}", content)


def subpages(titles: Mapping[str, str], **parts: view.Value) -> Html:
    """Return a row of tabs that link to related pages.

    `titles` maps each page's name to the text of its tab. The keyword arguments are added to every tab's URL as query
    parameters.
    """
    here = view.get("page")
    return tag("div.subpages", (link(titles[p], view.to(p, **parts), "current" if p == here else "") for p in titles))


def meter(used: float, whole: float, tone: str = "") -> Html:
    return tag(f"div.meter.{tone}", tag("div", style=f"width:{min(used / whole, 1) if whole else 1:.1%}"))


def tile(label: Content, value: Content, remark: Content = None, address: str | None = None) -> Html:
    return link([tag("div.muted", label), tag("div.value", value), tag("div.muted", remark)], address, "tile")


def table(headers: Sequence[str], rows: Iterable[Sequence[Content]], numbers: Sequence[str] = ()) -> Html:
    """Return a table. The columns named in `numbers` are right-aligned."""
    styles = ["number" if header in numbers else "" for header in headers]

    def row(cell: str, contents: Sequence[Content]) -> Html:
        return tag("tr", (tag(f"{cell}.{style}", content) for style, content in zip(styles, contents, strict=True)))

    return tag("div.table", tag("table", tag("thead", row("th", headers)), tag("tbody", (row("td", r) for r in rows))))


def report(parts: Report, cells: Callable[[Grid], Iterable[Sequence[Content]]] = lambda grid: grid.rows) -> Html:
    """Render a `Report`, the list of paragraphs and tables that a CLI command prints, as HTML.

    `cells` is called with each table, and returns the rows to show. A page can use it to turn cells into links.
    """
    styles = {"plain": "p", "note": "p.muted"}
    drawn = [
        table(part.headers, cells(part), part.numbers)
        if isinstance(part, Grid)
        else tag(styles.get(part.tone, "p.strong"), with_code(part.text))
        for part in parts
    ]
    return tag("div.report", drawn)


def with_code(text: str) -> Content:
    """Format the `backticked` parts of a message as code."""
    return [tag("code", piece) if place % 2 else piece for place, piece in enumerate(text.split("`"))]


def diff_pane(lines: Iterable[str]) -> Html:
    styles = {"+": "added", "-": "removed", "@": "muted"}
    drawn = [tag(f"div.text.{styles.get(line[:1], '')}", line[:MAX_CHARACTERS]) for line in lines]
    return tag("div.pane.diff.data", drawn or "They are the same.")


def pager(total: int, size: int, start: int) -> Html | None:
    """Return Previous and Next links for a list shown `size` rows at a time, or None if one page holds it all."""
    if total <= size and not start:
        return None
    last = max(total - 1, 0) // size * size
    return tag(
        "div.pager",
        link("← Previous", view.here(span=None, offset=min(max(start - size, 0), last)) if start else None, "chip"),
        tag("span.muted", f"{start + 1:,}–{min(start + size, total):,} of {total:,}" if start < total else "No more"),
        link("Next →", view.here(span=None, offset=start + size) if start + size < total else None, "chip"),
    )


def badge(text: str, tone: str = "", hint: str | None = None) -> Html:
    return tag(f"span.badge.{tone}", text, title=hint)


def status(name: str) -> Html:
    return badge(name, _STATUS_TONES.get(name, ""))


def version(name: str, text: str | None = None) -> Html:
    """Return HTML that shows a dot in the colour of the version `name`, followed by `text`.

    `text` defaults to `name`.
    """
    return tag("span.version", tag("span.dot", style=f"background:{colour_of(name)}"), text or name)


def cost_badge(word: str, text: str | None = None) -> Html:
    """Return a badge for `word`, a caveat about a cost such as "estimated". Its tooltip explains the caveat."""
    return badge(text or word, "warn" if word in ("unpriced", "inexact", "replaced") else "", _COST_HINTS[word])


def cost_qualifiers(spend: Spend) -> list[str]:
    """Return the caveats that apply to the cost in `spend`, from among "inexact", "estimated" and "simulated".

    The list is empty if the cost is unknown.
    """
    applies = {
        "inexact": spend.inexact_calls,
        "estimated": spend.estimated_calls,
        "simulated": "simulated" in spend.sources,
    }
    return [word for word in applies if applies[word] and spend.cost_usd is not None]


def cost(spend: Spend) -> Content:
    return cost_with_badges(spend.cost_usd, spend.unpriced_calls, cost_qualifiers(spend))


def figures_cost(figures: TaskStats, amount: float | None) -> Content:
    """Format `amount`, a cost in dollars that was taken from the task statistics `figures`.

    A badge is added for each caveat that applies to the costs in `figures`, such as "estimated".
    """
    qualifiers = [word for word in ("inexact", "estimated", "simulated") if getattr(figures, word)]
    return cost_with_badges(amount, figures.unpriced_calls, qualifiers)


def cost_with_badges(amount: float | None, unpriced_calls: int, qualifiers: list[str]) -> Content:
    if amount is None:
        return cost_badge("unpriced") if unpriced_calls else "-"
    unpriced = cost_badge("unpriced", f"+ {unpriced_calls:,} unpriced") if unpriced_calls else None
    return [dollars(amount), unpriced, map(cost_badge, qualifiers)]


def primary_score(run: Run) -> Content:
    """Format the mean of the run's primary (first) score, with its 95% confidence interval."""
    for name, summary in run.scores.items():
        mean, low, high = (score_text(v, bool(summary.pass_hat_k)) for v in (summary.mean, summary.low, summary.high))
        return [f"{name} ", tag("b", mean), None if summary.low is None else f" ({low} to {high})"]
    return "no score"


def pretty(value: Any) -> str:
    return to_indented_json(parse_or_keep(value), 2)


def text_block(value: Any, *, folded: bool = False) -> Html:
    """Render any value as HTML. A dict or a list is shown as JSON, and any other value as text.

    A traceback in the text is collapsed. A long value shows only its start until the visitor expands it. With `folded`,
    a shorter value already counts as long.
    """
    data = parse_or_keep(value)
    if isinstance(data, dict | list):
        text = to_text(value)
        return _folding("div.text.data", pretty(data) if len(data) > 1 or len(text) > 40 else text, folded)
    before, traceback, after = split_traceback(text := to_text(value))
    if not traceback:
        return _folding("div.text", text, folded)
    summary = tag("summary", tag("span.more", "Show the traceback"), tag("span.less", "Hide the traceback"))
    parts = [_folding("div.text", part, folded) if part else None for part in (before, after)]
    return tag("div", parts[0], _fold(summary, "div.text.data", traceback), parts[1])


def error_block(error: str) -> Html:
    return tag("div.error", text_block(error))


def _folding(style: str, text: str, folded: bool) -> Html:
    if len(text) <= (160 if folded else FOLD_CHARACTERS) and text.count("\n") < FOLD_LINES:
        return tag(style, text)
    start = text[: 160 if folded else FOLD_CHARACTERS // 2]
    summary = tag(
        "summary",
        tag(f"{style}.start", "\n".join([*filter(None, start.splitlines())][:5]), "…"),
        tag("span.more", f"Show all {len(text):,} characters"),
        tag("span.less", "Show less"),
    )
    return _fold(summary, style, text)


def _fold(summary: Html, style: str, text: str) -> Html:
    """Return HTML in which `text` is collapsed under `summary`.

    Many huge texts would make a page slow. So a text of more than `MAX_CHARACTERS` is cut short, and is followed by a
    link that reloads the page with the whole text.
    """
    if len(text) <= MAX_CHARACTERS:
        return tag("details.fold", summary, tag(style, text))
    name = f"{zlib.crc32(text.encode(errors='replace')):08x}"
    if view.get("whole") == name:
        return tag("details.fold", summary, tag(style, text), open=True)
    rest = link(f"Load the other {len(text) - MAX_CHARACTERS:,} characters", view.here(whole=name))
    return tag("details.fold", summary, tag(style, text[:MAX_CHARACTERS], "…"), rest)


def error_box(cause: str) -> Html:
    return tag("div.problem", tag("b", "This cannot be shown."), tag("div.text", cause))


def prompt_diff(old: Prompt, new: Prompt) -> Html:
    return diff_pane(diff_prompts(old, new).splitlines()[2:])
