"""Decides which spans of a trace are real calls, so that every token and every tool call counts once.

Frameworks repeat their children's totals on parent spans, and two instrumentations can report the same call.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable

from ..dialects.tables import MERGED_TOOLS
from ..dialects.usage_tables import FAST, SENDER_GAPS
from ..names import SCOPE
from ..rows import COUNT_COLUMNS, USAGE_COLUMNS, Row
from ..span import STATUS_ERROR
from .recorded_calls import CLOCK_SLACK_NS, MODEL_KINDS, absorb_reports, recorded_calls
from .tree import SpanNode

_IDENTITY_COLUMNS = ("provider", "model", "request_model", "server", "service_tier", "step", "first_token_ms")
_TOTALS = ("input_tokens", "output_tokens")
_LITELLM = "litellm"
# This sender adds a stream's first output count to its last, and does not flag every streamed call as streamed.
_OPENLLMETRY_ANTHROPIC = "opentelemetry.instrumentation.anthropic"


def mark_calls(nodes: list[SpanNode]) -> None:
    """Set `call` to "model" or "tool" on each row that is a real call, and clear the other rows' usage.

    A model call that several spans recorded also gets `duplicate_reports`, the ids of the other spans. Those spans may
    have messages that the counted one lacks.
    """
    with_usage = {index for index, node in enumerate(nodes) if _has_usage(node.row)}
    recorded = recorded_calls(nodes)
    counted = _innermost(nodes, with_usage | recorded)
    counted -= _totals_of_detached_calls(nodes, counted)
    counted |= _calls_without_usage(nodes, counted)
    if recorded:
        counted -= recorded | absorb_reports(nodes, recorded, counted - recorded)
    for index in counted:
        _merge_wrappers(nodes, index)
    counted -= _duplicate_reports(nodes, counted)
    counted |= _overwritten_calls(nodes, counted) | recorded

    tool_wrappers = _tool_wrappers(nodes)
    for index, node in enumerate(nodes):
        if index in counted:
            node.row["call"] = "model"
            continue
        is_tool_call = index not in tool_wrappers and _is_tool_call(nodes, node)
        if is_tool_call:
            node.row["call"] = "tool"
        if index in with_usage or not is_tool_call:
            node.row.update(dict.fromkeys(node.row.keys() & USAGE_COLUMNS))


def _has_usage(row: Row) -> bool:
    return row.get("input_tokens") is not None or row.get("output_tokens") is not None


def _ancestors(nodes: list[SpanNode], starts: set[int]) -> tuple[set[int], set[int]]:
    """Return `(every, direct)`, two sets of indexes into `nodes`.

    `every` has all ancestors of the spans in `starts`. `direct` has those that are reached without going up through a
    tool span.
    """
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
    """Return the spans in `candidates` that have no descendant in `candidates`. Both are sets of indexes into `nodes`.

    For a model span, descendants inside a tool span are ignored, because a call that a tool makes is a separate call.
    """
    every, direct = _ancestors(nodes, candidates)
    return {i for i in candidates if i not in (direct if nodes[i].row["kind"] in MODEL_KINDS else every)}


def _totals_of_detached_calls(nodes: list[SpanNode], counted: set[int]) -> set[int]:
    """Find the spans in `counted` whose usage is only a total of other calls, and return their indexes.

    An agent's span, for example, may report the total usage of its model calls. Normally that is evident, because the
    calls are its descendants. If a span between them is missing, the calls are cut off from the agent in the tree. So a
    span that is not a model span is taken for a total if such a cut-off call ran within its time.
    """
    totals = [i for i in counted if nodes[i].row["kind"] not in MODEL_KINDS]
    if not totals:
        return set()
    detached: list[bool] = []
    for row, parent, _ in nodes:
        detached.append(row.get("parent_id") is not None if parent is None else detached[parent])
    calls = [nodes[i].row for i in counted if detached[i] and nodes[i].row["kind"] in MODEL_KINDS]
    return {i for i in totals if any(_contains(nodes[i].row, call) for call in calls)}


def _calls_without_usage(nodes: list[SpanNode], counted: set[int]) -> set[int]:
    """Return the indexes of the model spans that are calls of their own, although they report no usage.

    A span that wraps a call in `counted`, or is nested in one, is left out because it records that same call.
    """
    without_usage = {i for i, node in enumerate(nodes) if node.row["kind"] in MODEL_KINDS and not _has_usage(node.row)}
    if not without_usage:
        return set()
    inside: list[bool] = []
    for index, (row, parent, _) in enumerate(nodes):
        inherited = parent is not None and inside[parent] and row["kind"] != "tool"
        inside.append(inherited or (index in counted and row["kind"] in MODEL_KINDS))
    return {i for i in _innermost(nodes, without_usage | counted) if i in without_usage and not inside[i]}


def _overwritten_calls(nodes: list[SpanNode], counted: set[int]) -> set[int]:
    """Return the indexes of the LiteLLM calls whose usage a later call overwrote.

    LiteLLM writes each call's usage on the application's current span, so only the last call's usage survives. Each
    call also leaves a child span for its request. All of those child spans except the last are returned, to be counted
    as calls without usage.
    """
    requests = defaultdict(list)
    for index, (row, parent, _) in enumerate(nodes):
        is_request = row["sender"] == _LITELLM and row["kind"] == "llm" and row["status_code"] != STATUS_ERROR
        if is_request and parent in counted and not _has_usage(row):
            requests[parent].append(index)
    return {i for group in requests.values() for i in sorted(group, key=lambda i: nodes[i].row["end_ns"])[:-1]}


def _merge_wrappers(nodes: list[SpanNode], index: int) -> None:
    """Fill in the missing columns of the call `nodes[index]` from the model spans that enclose it.

    Those spans may know the call's model, its cache token counts or its billed cost.
    """
    row, parent, _ = nodes[index]
    while parent is not None and nodes[parent].row["kind"] in MODEL_KINDS:
        wrapper, parent, _ = nodes[parent]
        _merge_identity(row, wrapper)
        if same_call := _has_usage(row) and _totals_agree(row, wrapper):
            _merge_usage(row, wrapper)
        if same_call or not _has_usage(wrapper) or not _has_usage(row):
            row.setdefault("duplicate_reports", []).append(wrapper["span_id"])


def _totals_agree(one: Row, other: Row) -> bool:
    """Return whether two spans' token counts suggest that they record the same call.

    They do if the input counts are equal. If either span is inexact or has no input count, equal output counts are
    enough.
    """
    if one.get("input_tokens") == other.get("input_tokens"):
        return True
    is_unsure = any(row.get("inexact") or row.get("input_tokens") is None for row in (one, other))
    return bool(is_unsure and one.get("output_tokens") and one["output_tokens"] == other.get("output_tokens"))


def _duplicate_reports(nodes: list[SpanNode], counted: set[int]) -> set[int]:
    """Find calls that several instrumentations recorded, and merge each call's spans into one.

    Return the indexes in `counted` of the spans that were merged away. The most certain matches are made first.

    A span without usage can match a span with zero usage. A replayed answer uses 0 tokens, and some instrumentations
    omit a count of 0.
    """
    if len({nodes[index].row["sender"] for index in counted}) < 2:
        return set()
    shortest_first = sorted(counted, key=lambda i: (nodes[i].row["end_ns"] - nodes[i].row["start_ns"], i))
    rows = {index: nodes[index].row for index in shortest_first}
    senders = {index: {row["sender"]} for index, row in rows.items()}  # who has reported each call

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
                    inner.setdefault("duplicate_reports", []).extend(
                        [outer["span_id"], *outer.get("duplicate_reports", ())]
                    )
                    del rows[index]
                    break
            else:
                kept[value].append(index)

    merge(
        lambda row: tuple(map(row.get, _TOTALS)) if _has_usage(row) else (0, 0),
        lambda outer, inner: _has_usage(inner) and _same_call(outer, inner),
    )
    merge(lambda row: row.get("response_id"), _overlap)  # some servers give every reply the same id
    if any(map(_is_unreliable, rows.values())):
        merge(lambda row: row.get("input_tokens") or None, _same_unreliable_call)
        merge(lambda row: row.get("output_tokens") or None, _same_unreliable_call)
    if not all(map(_has_usage, rows.values())):
        merge(
            lambda row: row.get("request_model") and (row["request_model"], row.get("parent_id")),
            _same_call_without_usage,
        )
    return counted - rows.keys()


def _same_call(outer: Row, inner: Row) -> bool:
    if outer.get("response_id") and inner.get("response_id"):
        return bool(outer["response_id"] == inner["response_id"])
    return _overlap(outer, inner) and _contains(outer, inner)


def _same_unreliable_call(outer: Row, inner: Row) -> bool:
    return (_is_unreliable(outer) or _is_unreliable(inner)) and _overlap(outer, inner) and _same_call(outer, inner)


def _same_call_without_usage(one: Row, other: Row) -> bool:
    """Return whether two spans record the same call, in the case where at least one has no token counts.

    They need only overlap in time. If two instrumentations wrap a streamed reply, one of them may see none of the
    stream, and may end its span at any time.
    """
    return (
        not (_has_usage(one) and _has_usage(other))
        and not (one.get("response_id") and other.get("response_id"))
        and (one["status_code"] == STATUS_ERROR) == (other["status_code"] == STATUS_ERROR)
        and _overlap(one, other)
    )


def _merge_identity(row: Row, other: Row) -> None:
    """Fill in the missing model, provider, service tier and similar columns of `row` from `other`.

    `row` and `other` are two spans of the same call.
    """
    _fill(row, other, _IDENTITY_COLUMNS)
    if other.get("service_tier") == FAST:  # a sender that records no speed gives a fast call's tier as standard
        row["service_tier"] = FAST


def _merge_usage(row: Row, other: Row) -> None:
    """Merge the usage of `other`, a second span of the same call, into `row`.

    The more reliable span's counts are used, and the other span supplies any that are missing.

    The reasons for inexactness are combined too. A reason in `SENDER_GAPS` (a known omission of one instrumentation) is
    dropped if only the less reliable span has it. Any other reason is kept, because it may concern a count that both
    spans lack.
    """
    best, rest = sorted((row, other), key=_unreliability)
    reasons = _inexact_reasons(best) | (_inexact_reasons(rest) - SENDER_GAPS)
    difference = max((abs(best[c] - rest[c]) for c in _TOTALS if None not in (best.get(c), rest.get(c))), default=0)
    if difference > 1 and not (reasons or _is_unreliable(rest) or rest.get("usage_estimated")):
        reasons.add("two reports differ")
    usage = {column: best.get(column) for column in USAGE_COLUMNS}
    _fill(usage, rest, (*COUNT_COLUMNS, "billed_usd"))
    if not difference:  # otherwise the other sender calculated its cost from different counts
        _fill(usage, rest, ("recorded_usd",))
    usage["inexact"] = ", ".join(sorted(reasons)) or None
    row.update({column: value for column, value in usage.items() if value is not None or column in row})


def _unreliability(row: Row) -> tuple[bool, bool, bool, bool, int]:
    """Return a sort key for the spans of one call, which puts the one with the most reliable usage first."""
    return (
        not _has_usage(row),
        bool(row.get("usage_estimated")),
        not SENDER_GAPS.isdisjoint(_inexact_reasons(row)),
        _is_unreliable(row),
        sum(row.get(column) is None for column in COUNT_COLUMNS),
    )


def _is_unreliable(row: Row) -> bool:
    return bool(row.get("inexact")) or row["sender"] == _OPENLLMETRY_ANTHROPIC


def _inexact_reasons(row: Row) -> set[str]:
    return set(row["inexact"].split(", ")) if row.get("inexact") else set()


def _overlap(one: Row, other: Row) -> bool:
    return bool(one["start_ns"] < other["end_ns"] and other["start_ns"] < one["end_ns"])


def _contains(outer: Row, inner: Row, slack_ns: int = CLOCK_SLACK_NS) -> bool:
    return bool(outer["start_ns"] - slack_ns <= inner["start_ns"] and inner["end_ns"] <= outer["end_ns"] + slack_ns)


def _tool_wrappers(nodes: list[SpanNode]) -> set[int]:
    """Return the indexes in `nodes` of a framework's tool spans that duplicate a span from checkrein's `@tool`.

    checkrein's span is the one that counts, because it has the tool's price.
    """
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
    """Return whether a span counts as a tool call.

    A tool span does not count if it is nested in another instrumentation's span for the same tool, as an MCP server's
    span is nested in its client's.
    """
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
