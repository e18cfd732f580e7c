"""Finds the spans in which other instrumentations report a model call that checkrein also recorded.

checkrein records calls at the HTTP layer, and its span is called the recorded call. That span has the provider's own
token counts, so it is always the one that counts.
"""

import bisect
from collections.abc import Callable

from ..cost.rates import PriceKey
from ..names import RECORDER, SCOPE
from ..rows import COUNT_COLUMNS, Row
from ..span import STATUS_ERROR
from .tree import SpanNode

MODEL_KINDS = ("llm", "embedding")
CLOCK_SLACK_NS = 5_000_000
_TOTALS = ("input_tokens", "output_tokens")
_PRICED_COUNTS = (*_TOTALS, "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")


def recorded_calls(nodes: list[SpanNode]) -> set[int]:
    """Return the indexes in `nodes` of the model calls that checkrein recorded at the HTTP layer."""
    return {index for index, node in enumerate(nodes) if node.row["sender"] == RECORDER}


def absorb_reports(nodes: list[SpanNode], recorded: set[int], others: set[int]) -> set[int]:
    """Match each model call that checkrein recorded at the HTTP layer with other instrumentations' spans of that call.

    `recorded` and `others` are indexes in `nodes`. A matching span either encloses the recorded call, or was open
    beside it when the call began. The ids of the matching spans are stored in the call's `duplicate_reports`. Return
    the indexes in `others` that were matched.
    """
    calls = sorted(recorded, key=lambda index: (nodes[index].row["start_ns"], index))
    reports = {index: _wrappers(nodes, index) for index in calls}
    starts = [nodes[index].row["start_ns"] for index in calls]
    unmatched = [i for i in sorted(others) if nodes[i].row["kind"] in MODEL_KINDS and nodes[i].row["sender"] != SCOPE]
    absorbed: set[int] = set()
    for is_same in _MATCHES:
        for index in (index for index in unmatched if index not in absorbed):
            other, parent, _ = nodes[index]
            first = bisect.bisect_left(starts, other["start_ns"] - CLOCK_SLACK_NS)
            candidates = [
                call
                for call in calls[first : bisect.bisect_right(starts, other["end_ns"])]
                if is_same(nodes[call].row, other)
                and all(each == parent or nodes[each].row["sender"] != other["sender"] for each in reports[call])
            ]
            if candidates:
                call = min(candidates, key=lambda call: abs(nodes[call].row["end_ns"] - other["end_ns"]))
                reports[call] += [each for each in (index, *_wrappers(nodes, index)) if each not in reports[call]]
                absorbed.add(index)
    used: set[int] = set()
    for call in reversed(calls):
        row = nodes[call].row
        for index in reports[call]:
            if _take_from(row, nodes[index].row, may_estimate=used.isdisjoint(reports[call])):
                used.update(reports[call])
        if reports[call]:
            row["duplicate_reports"] = [nodes[index].row["span_id"] for index in reports[call]]
    return absorbed


def _wrappers(nodes: list[SpanNode], index: int) -> list[int]:
    """Return the indexes of the model spans that directly enclose the span at `index`, innermost first.

    Spans of no known kind, such as an SDK's HTTP request, are skipped over.
    """
    found, parent = [], nodes[index].parent
    while parent is not None and nodes[parent].row["kind"] in (*MODEL_KINDS, "other"):
        if nodes[parent].row["kind"] in MODEL_KINDS:
            found.append(parent)
        parent = nodes[parent].parent
    return found


def _take_from(call: Row, report: Row, may_estimate: bool) -> bool:
    """Fill in the missing columns of `call` from `report`, another instrumentation's span of the same model call.

    Return whether the token counts were copied, which happens only if `may_estimate` is true.
    """
    for column in ("provider", "model", "step"):
        if call.get(column) is None and report.get(column) is not None:
            call[column] = report[column]
    if call["status_code"] == STATUS_ERROR or call.get("status") == "stopped":
        return False
    if call.get("input_tokens") is None and report.get("input_tokens") and may_estimate:
        # The reply had no usage that can be read, so the other sender may have counted the tokens itself.
        call.update({column: report.get(column) for column in COUNT_COLUMNS}, usage_estimated=True, inexact=None)
        return True
    if call.get("input_tokens") and call.get("recorded_usd") is None and _price_basis(call) == _price_basis(report):
        call["recorded_usd"] = report.get("recorded_usd")  # The sender may know a price that checkrein does not.
    return False


def _price_basis(row: Row) -> list[object]:
    return [*(row.get(column) or 0 for column in _PRICED_COUNTS), PriceKey(service_tier=row.get("service_tier")).tiers]


def _same_id(call: Row, other: Row) -> bool:
    return bool(call.get("response_id") and call["response_id"] == other.get("response_id"))


def _same_totals(call: Row, other: Row) -> bool:
    return bool(call.get("input_tokens")) and all(call.get(column) == other.get(column) for column in _TOTALS)


def _shares_a_total(call: Row, other: Row) -> bool:
    return any(call.get(column) and call[column] == other.get(column) for column in _TOTALS)


def _could_be_same(call: Row, other: Row) -> bool:
    """Return whether two spans could be the same model call, judging by their kind, model and status.

    This applies only if one of them lacks token counts to compare, as in a replay. If both have counts, return False.
    """
    ours, theirs = (str(row.get("request_model") or "").rpartition("/")[2] for row in (call, other))
    has_failed = [row["status_code"] == STATUS_ERROR for row in (call, other)]
    return (
        not all(row.get("input_tokens") and (row.get("output_tokens") or row["kind"] != "llm") for row in (call, other))
        and call["kind"] == other["kind"]
        and (ours in theirs or theirs in ours or call.get("billed_usd") == 0)
        and (has_failed[0] == has_failed[1] or call.get("status") == "stopped")
    )


# The most certain first. Some servers give every reply the same id, and some senders make up ids of their own.
_MATCHES: tuple[Callable[[Row, Row], bool], ...] = (
    lambda call, other: _same_id(call, other) and _same_totals(call, other),
    _same_id,
    _same_totals,
    _shares_a_total,
    _could_be_same,
)
