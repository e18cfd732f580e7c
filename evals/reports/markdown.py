"""Reports as GitHub-flavoured Markdown, for a pull request."""

import re
from collections.abc import Sequence

from ...core.terminal import literal_text
from .blocks import Fields, Grid, Paragraph, Report

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#]|^[-+=](?![\d$])|(?<=\d)[.)](?= )")
# GitHub detects mentions, references, links and emoji even in escaped text. An invisible word joiner prevents that.
_AUTOLINKS = re.compile(r"(?<!\w)@|@(?=[^\W\d])|#(?=\d)|:(?=[\w/+-])|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)


def document(reports: Sequence[Report]) -> str:
    return "\n\n---\n\n".join("\n\n".join(map(_part, report)) for report in reports) + "\n"


def _part(part: Paragraph | Grid) -> str:
    if isinstance(part, Grid):
        rule = ["---:" if header in part.numbers else "---" for header in part.headers]
        head, *rows = ([_text(cell) for cell in row] for row in (part.headers, *part.rows))
        return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
    if isinstance(part, Fields):
        text = literal_text("\n".join([part.text, *(f"  {line}" for line in part.lines)])).plain
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        return f"{fence}text\n{text}\n{fence}"
    lines = [_text(line) for line in part.text.splitlines() if line.strip()]
    if part.tone in ("plain", "note"):
        return "\n".join(f"- {line}" for line in lines) if len(lines) > 1 else "".join(lines)
    return "\n\n".join(f"**{line}**" for line in lines)


def _text(text: str) -> str:
    line = " ".join(literal_text(text).plain.split())
    return _MARKUP.sub(r"\\\g<0>", _AUTOLINKS.sub("\\g<0>\u2060", line))
