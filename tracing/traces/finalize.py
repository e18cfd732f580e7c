"""Derives the facts that need a whole trace: which spans are real calls, what each inherits, and how the task ended.

The result depends only on the set of spans, never on the order in which they arrived.
"""

import functools
from collections import defaultdict
from itertools import chain

import orjson

from .. import names
from ..cost.rates import price_key
from ..cost.savings import finalize_cascades
from ..rows import Row
from ..span import LOG, STATUS_ERROR
from .calls import mark_calls
from .tree import SpanNode, build_tree

INHERITED = ("agent", "version", "user", "conversation", "env", "purpose", "run", "case", "trial")
TRACE_LABELS = (*INHERITED, "release")
_INHERITED_COLUMNS = frozenset((*INHERITED, "metadata"))
# The names that frameworks give to an unnamed agent, in lower case.
_DEFAULT_AGENT_NAMES = frozenset({"agent", "agent workflow", "agentexecutor", "langgraph", "strands agents"})


def finalize_trace(rows: list[Row]) -> list[SpanNode]:
    """Complete the rows of one trace in place, and return its spans as a tree.

    The rows must come straight from `to_rows`, and not have been finalized before.
    """
    logs = sorted((row for row in rows if row["kind"] == LOG), key=lambda row: row["span_id"])
    if logs and not (rows := [row for row in rows if row["kind"] != LOG]):
        return []
    nodes = build_tree(rows)
    top = _top(nodes)
    status = _status(top)
    mark_calls(nodes)
    finalize_cascades(rows)
    _inherit(nodes, top, logs)
    if len({row.get("agent") for row in rows}) > 1:
        _replace_default_agent_names(nodes)
        _name_single_agents_after_tasks(nodes)
    for row in rows:
        if row.get("call"):
            row["price_key"] = price_key(row)
    top.update(
        is_top=True,
        is_task=status == "incomplete" or any(map(makes_a_task, rows)),
        status=status,
        trace_start_ns=min(row["start_ns"] for row in rows),
        trace_end_ns=max(row["end_ns"] for row in rows),
    )
    return nodes


def makes_a_task(row: Row) -> bool:
    """Return whether a span is an agent, a model call or a tool call. A trace needs one of these to be a task."""
    return bool(row["kind"] == "agent" or row.get("call"))


def _top(nodes: list[SpanNode]) -> Row:
    """Return the row of the top span, which represents the whole trace.

    It is the root span. A resumed task has several roots, and the latest is chosen because it has the outcome. If no
    root has arrived, it is the longest span whose parent is missing.
    """
    roots = [node.row for node in nodes if node.parent is None]
    if true_roots := [row for row in roots if row.get("parent_id") is None]:
        return true_roots[-1]
    return max(roots, key=lambda row: row["end_ns"] - row["start_ns"])


def _status(top: Row) -> str:
    if top.get("parent_id") and top.get("purpose"):
        return "incomplete"  # a step of a checkrein task that is still running or was killed
    return top.get("status") or ("failed" if top["status_code"] == STATUS_ERROR else "completed")


def _inherit(nodes: list[SpanNode], top: Row, logs: list[Row]) -> None:
    """Fill in each span's missing `INHERITED` columns, such as the user and the conversation, from its parent.

    A root span has no parent, so it takes each missing value from the first row of the trace that has one.
    """
    rows = [top, *(node.row for node in nodes), *logs]
    defaults: Row = {"purpose": names.PRODUCTION}
    present = set().union(*rows)
    if "release" in present or "span_release" in present:
        _share_release(rows)
    for column in _INHERITED_COLUMNS.intersection(present):
        if (value := next((row[column] for row in rows if row.get(column) is not None), None)) is not None:
            defaults[column] = value
    if defaults["purpose"] in names.SIDE_PURPOSES and top.get("purpose") is None:
        defaults["purpose"] = names.PRODUCTION  # a judge's call inside a task does not change the task's purpose
    has_metadata = "metadata" in defaults
    columns = [column for column in INHERITED if column in defaults]
    for row, parent, _ in nodes:
        source = defaults if parent is None else nodes[parent].row
        for column in columns:
            if row.get(column) is None:
                row[column] = source[column]
        if has_metadata:
            row["metadata"] = _merge_metadata(source["metadata"], row.get("metadata"))


def _share_release(rows: list[Row]) -> None:
    """Give all of a trace's rows one release. `rows` start with the top span, and have parents before children.

    A trace may cross several services, each with its own release. The release that counts is the agent's, and not that
    of a gateway in front of it. So it comes from the outermost span of a known kind, such as an agent or a model call.
    """
    candidates = chain(
        (row.get("span_release") for row in rows),
        (row.get("release") for row in rows if row["kind"] != "other"),
        (row.get("release") for row in rows),
    )
    release = next(filter(None, candidates), None)
    for row in rows:
        row["release"] = release


def _replace_default_agent_names(nodes: list[SpanNode]) -> None:
    """Replace a framework's default agent name with the name of the enclosing agent."""
    for row, parent, _ in nodes:
        if parent is not None and row["sender"] != names.SCOPE and row["agent"].lower() in _DEFAULT_AGENT_NAMES:
            row["agent"] = nodes[parent].row["agent"]


def _name_single_agents_after_tasks(nodes: list[SpanNode]) -> None:
    """Rename a framework's agent after the checkrein task that it runs in, if it is the task's only agent.

    An agent counts as the only one if it makes all of the task's chat calls. The task's name is preferred because the
    agent's own name may be just a variable's name. If several agents share the work, each keeps its name.
    """
    tasks: list[int | None] = []  # for each span, the index of the innermost checkrein task around it
    callers = defaultdict(set)
    for index, (row, parent, _) in enumerate(nodes):
        is_task = row["sender"] == names.SCOPE and row["kind"] == "agent"
        tasks.append(task := index if is_task else None if parent is None else tasks[parent])
        if row.get("call") and row["kind"] == "llm" and row["purpose"] not in names.SIDE_PURPOSES:
            callers[task].add(row["agent"])
    for (row, _, _), task in zip(nodes, tasks, strict=True):
        if task is not None and row["sender"] != names.SCOPE and callers[task] == {row["agent"]}:
            row["agent"] = nodes[task].row["agent"]


@functools.lru_cache(maxsize=256)
def _merge_metadata(inherited: str, own: str | None) -> str:
    if own is None or own == inherited:
        return inherited
    return orjson.dumps(orjson.loads(inherited) | orjson.loads(own)).decode()
