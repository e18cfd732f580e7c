"""Functions that rewrite the text of a user's SQL query.

They use DuckDB's tokenizer, so they never mistake the content of a string or a comment for SQL.
"""

from dataclasses import dataclass, field

import duckdb

_AFTER_PIVOT_COLUMNS = {
    *("using", "group", "order", "limit", "offset", "fetch", "union", "except", "intersect"),
    *("where", "having", "qualify"),
}
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")


@dataclass(frozen=True)
class _SqlToken:
    start: int  # in bytes
    end: int
    word: str  # a keyword in lower case, or an operator; empty for a name or a constant


@dataclass
class _BracketLevel:
    """The parser's state within one pair of brackets: whether it is in a PIVOT, and that PIVOT's columns so far."""

    is_pivot: bool = False
    columns: list[list[_SqlToken]] = field(default_factory=list)  # the items after ON, without their nested tokens


def without_ending(query: str) -> str:
    """Remove the semicolons and comments that end `query`, so that it can be used as a subquery."""
    text = query.encode()
    kept = [token for token in _tokens(text) if token.word != ";"]
    return text[: kept[-1].end].decode().rstrip() if kept else ""


def with_listed_pivot_values(query: str) -> str:
    """Return a variant of `query` that can be checked for writes, although `query` has a PIVOT. Do not run the variant.

    If a PIVOT does not list the values of a column, DuckDB expands the query into several statements, and does not show
    their parse trees. The variant has a made-up IN list for each such column, so it stays one statement with one parse
    tree. No text is removed, so that tree has every part of `query`.
    """
    text = query.encode()
    levels, additions = [_BracketLevel()], []
    for token in [*_tokens(text), _SqlToken(len(text), len(text), ")")]:
        level = levels[-1]
        if level.columns and (token.word in _AFTER_PIVOT_COLUMNS or token.word in _CLOSING):
            additions += [addition for column in level.columns for addition in _list_values(column, text)]
            level.is_pivot, level.columns = False, []
        if token.word in _CLOSING and len(levels) > 1:
            levels.pop()
            level = levels[-1]
        if token.word in ("pivot", "pivot_wider"):
            level.is_pivot = True
        elif level.is_pivot and token.word in ("on", "join"):  # only the last ON is the PIVOT's own
            level.columns = [[]] if token.word == "on" else []
        elif level.columns and token.word == ",":
            level.columns.append([])
        elif level.columns:
            level.columns[-1].append(token)
        if token.word in _OPENING:
            levels.append(_BracketLevel())
    for place, added in sorted(additions, reverse=True):
        text = text[:place] + added + text[place:]
    return text.decode()


def _list_values(column: list[_SqlToken], text: bytes) -> list[tuple[int, bytes]]:
    """Return the insertions into `text` that give one PIVOT column a made-up IN list, each as `(position, new text)`.

    `column` has the tokens of one item after the PIVOT's ON. Return an empty list if the item already lists its values.
    """
    words = [token.word for token in column]
    if words[-3:] == ["in", "(", ")"]:  # the brackets hold a list, or else a subquery
        inside = _tokens(text[column[-2].end : column[-1].start])
        is_subquery = any(token.word in ("select", "from") for token in inside)
        return [(column[-2].start, b"(0, "), (column[-1].end, b")")] if is_subquery else []
    return [(column[0].start, b"("), (column[-1].end, b") IN (0) ")] if column else []


def _tokens(text: bytes) -> list[_SqlToken]:
    """Return the tokens of `text`, without its comments. Each token includes the spaces that follow it."""
    found = duckdb.tokenize(text.decode())
    ends = [start for start, _ in found[1:]] + [len(text)]
    words = (duckdb.token_type.keyword, duckdb.token_type.operator)
    return [
        _SqlToken(start, end, text[start:end].decode().strip().lower() if kind in words else "")
        for (start, kind), end in zip(found, ends, strict=False)
        if kind != duckdb.token_type.comment
    ]
