"""Spans as an instrumentation would send them."""

from datetime import datetime

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import CostQuery, Filter
from checkrein.tracing.span import Span
from checkrein.tracing.store import SpanWriter, Store

SECOND = 10**9


def at(moment):
    return int(datetime.fromisoformat(moment).timestamp()) * SECOND


NOON = at("2026-09-15T12:00Z")


def trace_id(number):
    return f"{number:x}".zfill(32)[::-1]


def span(trace, number, parent=None, attributes=None, name="work", start=NOON, seconds=1, **fields):
    parent_id = None if parent is None else f"{parent:016x}"
    end = start + seconds * SECOND
    return Span(trace_id(trace), f"{number:016x}", parent_id, name, start, end, attributes or {}, **fields)


def task(trace, more=None, agent="support", **fields):
    """The root of a trace, which is span 1."""
    attributes = {names.OPERATION: "invoke_agent", names.AGENT: agent} | (more or {})
    return span(trace, 1, None, attributes, f"invoke_agent {agent}", **{"seconds": 9} | fields)


def call(trace, number=2, parent=1, model="gpt-4o-mini", tokens=(1000, 100), more=None, **fields):
    attributes = {names.OPERATION: "chat", names.REQUEST_MODEL: model}
    attributes |= dict(zip((names.INPUT_TOKENS, names.OUTPUT_TOKENS), tokens, strict=False)) | (more or {})
    return span(trace, number, parent, attributes, f"chat {model}", **fields)


def tool_call(trace, number, name, parent=1, more=None, **fields):
    attributes = {names.OPERATION: "execute_tool", names.TOOL: name} | (more or {})
    return span(trace, number, parent, attributes, f"execute_tool {name}", **fields)


def keep(*spans):
    use(SpanWriter).append(list(spans))


def total(**wanted):
    return use(Store).cost(CostQuery(filter=Filter(**wanted))).total


def select(query):
    return use(Store).sql(query).to_pylist()
