"""Which spans of a trace are real calls, so that every token and every tool call counts once.

Frameworks repeat their children's totals on parents, and two instrumentations can report one call.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable

from ..dialects.tables import MERGED_TOOLS
from ..dialects.usage_tables import FAST, SENDER_GAPS
from ..names import SCOPE
from ..rows import COUNT_COLUMNS, USAGE_COLUMNS, Row
from ..span import STATUS_ERROR
from .tree import SpanNode

MODEL_KINDS = ("llm", "embedding")
_IDENTITY_COLUMNS = ("provider", "model", "request_model", "server", "service_tier", "step", "first_token_ms")
_CLOCK_SLACK_NS = 5_000_000
_TOTALS = ("input_tokens", "output_tokens")
_LITELLM = "litellm"
# It adds a stream's first output count to the last, and does not mark every streamed call as one.
_OPENLLMETRY_ANTHROPIC = "opentelemetry.instrumentation.anthropic"


def mark_calls(nodes: list[SpanNode]) -> None:
    """Set `call` to "model" or "tool" on the rows that count, and clear the usage of all others.

    A model call's `twins` are the ids of the other spans that report it, which may hold messages that it lacks.
    """
    with_usage = {index for index, node in enumerate(nodes) if _has_usage(node.row)}
    counted = _innermost(nodes, with_usage)
    counted -= _totals_of_detached_calls(nodes, counted)
    counted |= _calls_without_usage(nodes, counted)
    for index in counted:
        _borrow_from_wrappers(nodes, index)
    counted -= _second_reports(nodes, counted)
    counted |= _overwritten_calls(nodes, counted)

    around_ours = _around_our_tools(nodes)
    for index, node in enumerate(nodes):
        if index in counted:
            node.row["call"] = "model"
            continue
        is_tool_call = index not in around_ours and _is_tool_call(nodes, node)
        if is_tool_call:
            node.row["call"] = "tool"
        if index in with_usage or not is_tool_call:
            node.row.update(dict.fromkeys(node.row.keys() & USAGE_COLUMNS))


def _has_usage(row: Row) -> bool:
    return row.get("input_tokens") is not None or row.get("output_tokens") is not None


def _above(nodes: list[SpanNode], starts: set[int]) -> tuple[set[int], set[int]]:
    """The ancestors of `starts`: all of them, and those reached without passing through a tool."""
    every: set[int] = set()
    direct: set[int] = set()
    for index in reversed(range(len(nodes))):
        row, parent, _ = nodes[index]
        if parent is not None and (index in starts or index in every):
            every.add(parent)
            if row["kind"] != "tool" and (index in starts or index in direct):
                direct.add(parent)
    return every, direct


def _innermost(nodes: list[SpanNode], candidates: set[int]) -> set[int]:
    """The candidates with none below them. One below a tool never cancels a model call above that tool."""
    every, direct = _above(nodes, candidates)
    return {i for i in candidates if i not in (direct if nodes[i].row["kind"] in MODEL_KINDS else every)}


def _totals_of_detached_calls(nodes: list[SpanNode], counted: set[int]) -> set[int]:
    """Parents that repeat the total of calls whose link to them, a span in between, never arrived."""
    totals = [i for i in counted if nodes[i].row["kind"] not in MODEL_KINDS]
    if not totals:
        return set()
    detached: list[bool] = []
    for row, parent, _ in nodes:
        detached.append(row.get("parent_id") is not None if parent is None else detached[parent])
    calls = [nodes[i].row for i in counted if detached[i] and nodes[i].row["kind"] in MODEL_KINDS]
    return {i for i in totals if any(_contains(nodes[i].row, call) for call in calls)}


def _calls_without_usage(nodes: list[SpanNode], counted: set[int]) -> set[int]:
    """Model spans that report no usage, and are neither around nor inside a call that does."""
    silent = {i for i, node in enumerate(nodes) if node.row["kind"] in MODEL_KINDS and not _has_usage(node.row)}
    if not silent:
        return set()
    inside: list[bool] = []
    for index, (row, parent, _) in enumerate(nodes):
        inherited = parent is not None and inside[parent] and row["kind"] != "tool"
        inside.append(inherited or (index in counted and row["kind"] in MODEL_KINDS))
    return {i for i in _innermost(nodes, silent | counted) if i in silent and not inside[i]}


def _overwritten_calls(nodes: list[SpanNode], counted: set[int]) -> set[int]:
    """LiteLLM writes a call's usage on the application's current span, over that of the call before.

    What is left of each call is a span of its raw request. All but the last are calls without usage.
    """
    requests = defaultdict(list)
    for index, (row, parent, _) in enumerate(nodes):
        is_request = row["sender"] == _LITELLM and row["kind"] == "llm" and row["status_code"] != STATUS_ERROR
        if is_request and parent in counted and not _has_usage(row):
            requests[parent].append(index)
    return {i for group in requests.values() for i in sorted(group, key=lambda i: nodes[i].row["end_ns"])[:-1]}


def _borrow_from_wrappers(nodes: list[SpanNode], index: int) -> None:
    """Model spans around a call may know what it does not: the model, the cache counts, the bill."""
    row, parent, _ = nodes[index]
    while parent is not None and nodes[parent].row["kind"] in MODEL_KINDS:
        wrapper, parent, _ = nodes[parent]
        _merge_identity(row, wrapper)
        if same_call := _has_usage(row) and _totals_agree(row, wrapper):
            _merge_usage(row, wrapper)
        if same_call or not _has_usage(wrapper) or not _has_usage(row):
            row.setdefault("twins", []).append(wrapper["span_id"])


def _totals_agree(one: Row, other: Row) -> bool:
    """The same input, or the same output where an input is missing or in doubt."""
    if one.get("input_tokens") == other.get("input_tokens"):
        return True
    is_unsure = any(row.get("inexact") or row.get("input_tokens") is None for row in (one, other))
    return bool(is_unsure and one.get("output_tokens") and one["output_tokens"] == other.get("output_tokens"))


def _second_reports(nodes: list[SpanNode], counted: set[int]) -> set[int]:
    """Calls that another instrumentation reported beside them. The surest matches are made first.

    Some leave out a count of 0, which is what a replayed answer has. So no usage is also a second report of that.
    """
    if len({nodes[index].row["sender"] for index in counted}) < 2:
        return set()
    shortest_first = sorted(counted, key=lambda i: (nodes[i].row["end_ns"] - nodes[i].row["start_ns"], i))
    rows = {index: nodes[index].row for index in shortest_first}
    senders = {index: {row["sender"]} for index, row in rows.items()}  # those that reported each call

    def merge(key: Callable[[Row], Hashable], is_same: Callable[[Row, Row], bool]) -> None:
        kept: dict[Hashable, list[int]] = defaultdict(list)
        for index, outer in list(rows.items()):
            if (value := key(outer)) is None:
                continue
            for other in kept[value]:
                if senders[index].isdisjoint(senders[other]) and is_same(outer, inner := rows[other]):
                    senders[other] |= senders[index]
                    _merge_identity(inner, outer)
                    _merge_usage(inner, outer)
                    inner.setdefault("twins", []).extend([outer["span_id"], *outer.get("twins", ())])
                    del rows[index]
                    break
            else:
                kept[value].append(index)

    merge(
        lambda row: tuple(map(row.get, _TOTALS)) if _has_usage(row) else (0, 0),
        lambda outer, inner: _has_usage(inner) and _same_call(outer, inner),
    )
    merge(lambda row: row.get("response_id"), _overlap)  # some servers give every reply the same id
    if any(map(_is_doubtful, rows.values())):
        merge(lambda row: row.get("input_tokens") or None, _same_doubtful_call)
        merge(lambda row: row.get("output_tokens") or None, _same_doubtful_call)
    if not all(map(_has_usage, rows.values())):
        merge(lambda row: row.get("request_model") and (row["request_model"], row.get("parent_id")), _same_silent_call)
    return counted - rows.keys()


def _same_call(outer: Row, inner: Row) -> bool:
    if outer.get("response_id") and inner.get("response_id"):
        return bool(outer["response_id"] == inner["response_id"])
    return _overlap(outer, inner) and _contains(outer, inner)


def _same_doubtful_call(outer: Row, inner: Row) -> bool:
    return (_is_doubtful(outer) or _is_doubtful(inner)) and _overlap(outer, inner) and _same_call(outer, inner)


def _same_silent_call(one: Row, other: Row) -> bool:
    """Two instrumentations may wrap a stream so that one sees none of it, and ends its span at any time."""
    return (
        not (_has_usage(one) and _has_usage(other))
        and not (one.get("response_id") and other.get("response_id"))
        and (one["status_code"] == STATUS_ERROR) == (other["status_code"] == STATUS_ERROR)
        and _overlap(one, other)
    )


def _merge_identity(row: Row, other: Row) -> None:
    _fill(row, other, _IDENTITY_COLUMNS)
    if other.get("service_tier") == FAST:  # a sender that records no speed gives a fast call's tier as standard
        row["service_tier"] = FAST


def _merge_usage(row: Row, other: Row) -> None:
    """Give `row` the usage of the better of two reports of its call, and what only the other one has.

    A doubt about what the other sender leaves out ends here. Any other stays: it may be a count that both lack.
    """
    best, rest = sorted((row, other), key=_unreliability)
    doubts = _doubts(best) | (_doubts(rest) - SENDER_GAPS)
    difference = max((abs(best[c] - rest[c]) for c in _TOTALS if None not in (best.get(c), rest.get(c))), default=0)
    if difference > 1 and not (doubts or _is_doubtful(rest) or rest.get("usage_estimated")):
        doubts.add("two reports differ")
    usage = {column: best.get(column) for column in USAGE_COLUMNS}
    _fill(usage, rest, (*COUNT_COLUMNS, "billed_usd"))
    if not difference:  # or the other sender worked out its cost from other counts
        _fill(usage, rest, ("recorded_usd",))
    usage["inexact"] = ", ".join(sorted(doubts)) or None
    row.update({column: value for column, value in usage.items() if value is not None or column in row})


def _unreliability(row: Row) -> tuple[bool, bool, bool, bool, int]:
    return (
        not _has_usage(row),
        bool(row.get("usage_estimated")),
        not SENDER_GAPS.isdisjoint(_doubts(row)),
        _is_doubtful(row),
        sum(row.get(column) is None for column in COUNT_COLUMNS),
    )


def _is_doubtful(row: Row) -> bool:
    return bool(row.get("inexact")) or row["sender"] == _OPENLLMETRY_ANTHROPIC


def _doubts(row: Row) -> set[str]:
    return set(row["inexact"].split(", ")) if row.get("inexact") else set()


def _overlap(one: Row, other: Row) -> bool:
    return bool(one["start_ns"] < other["end_ns"] and other["start_ns"] < one["end_ns"])


def _contains(outer: Row, inner: Row, slack_ns: int = _CLOCK_SLACK_NS) -> bool:
    return bool(outer["start_ns"] - slack_ns <= inner["start_ns"] and inner["end_ns"] <= outer["end_ns"] + slack_ns)


def _around_our_tools(nodes: list[SpanNode]) -> set[int]:
    """A framework's own spans of the calls that `@tool` recorded too. Ours count, since they know the tool's price."""
    tools = [index for index, node in enumerate(nodes) if node.row["kind"] == "tool"]
    theirs = defaultdict(list)
    for index in sorted(tools, key=lambda i: nodes[i].row["end_ns"]):
        if nodes[index].row["sender"] != SCOPE:
            theirs[nodes[index].row.get("tool")].append(index)
    found = set()
    for row in (nodes[index].row for index in tools if nodes[index].row["sender"] == SCOPE):
        others = theirs[row.get("tool")]
        if (outer := next((i for i in others if _contains(nodes[i].row, row, slack_ns=0)), None)) is not None:
            others.remove(outer)
            found.add(outer)
    return found


def _is_tool_call(nodes: list[SpanNode], node: SpanNode) -> bool:
    """A tool span, unless it repeats the tool span around it, as an MCP server's does."""
    if node.row["kind"] != "tool" or node.row.get("tool") == MERGED_TOOLS:
        return False
    parent = None if node.row["sender"] == SCOPE else node.parent
    while parent is not None and nodes[parent].row["kind"] == "other":
        parent = nodes[parent].parent
    if parent is None:
        return True
    around = nodes[parent].row
    return not (
        around["kind"] == "tool"
        and around.get("tool") == node.row.get("tool")
        and around["sender"] != node.row["sender"]
    )


def _fill(row: Row, other: Row, columns: tuple[str, ...]) -> None:
    for column in columns:
        if row.get(column) is None and other.get(column) is not None:
            row[column] = other[column]
