"""Arranges the rows of one trace as a tree, even if spans are missing or their parents form a cycle."""

from collections import defaultdict
from typing import NamedTuple

from ..rows import Row


class SpanNode(NamedTuple):
    """A row and its position in the tree."""

    row: Row
    parent: int | None  # the parent's index in the same list, always less than this node's
    depth: int


def build_tree(rows: list[Row]) -> list[SpanNode]:
    """Arrange the rows of one trace as a tree, and return a node for each row, depth first.

    A row whose parent is missing becomes a root. If parent ids form a cycle, one row of the cycle becomes a root.
    """
    ordered = sorted(rows, key=_order)
    by_id = {row["span_id"]: row for row in ordered}
    children: dict[str | None, list[Row]] = defaultdict(list)
    for row in ordered:
        parent_id = row.get("parent_id")
        children[parent_id if parent_id in by_id else None].append(row)

    nodes: list[SpanNode] = []
    placed: set[str] = set()

    def place(root: Row) -> None:
        stack = [SpanNode(root, None, 0)]
        while stack:
            node = stack.pop()
            span_id = node.row["span_id"]
            if span_id not in placed:
                placed.add(span_id)
                if span_id in children:
                    stack += [SpanNode(child, len(nodes), node.depth + 1) for child in reversed(children[span_id])]
                nodes.append(node)

    for root in children[None]:
        place(root)
    for row in ordered:
        if row["span_id"] not in placed:
            place(_row_on_cycle(row, by_id))
    return nodes


def _order(row: Row) -> tuple[int, int, str]:
    return row["start_ns"], -row["end_ns"], row["span_id"]


def _row_on_cycle(row: Row, by_id: dict[str, Row]) -> Row:
    """Follow parents from `row` until one repeats, and return that row."""
    seen = set()
    while row["span_id"] not in seen:
        seen.add(row["span_id"])
        row = by_id[row["parent_id"]]
    return row
