"""Finalizing simple traces by columns gives the same rows as finalizing each trace by itself."""

import random

import pytest

from checkrein.tracing import names
from checkrein.tracing.storage import finalize
from checkrein.tracing.traces.finalize import TRACE_LABELS

pytestmark = pytest.mark.one_engine

TRACES = 1_500
SENDERS = (names.SCOPE, names.RECORDER, "litellm", "other")
ODD_VALUES = {
    **dict.fromkeys((*TRACE_LABELS, "span_release"), ("a", "b", "agent")),
    "trial": (0, 1),
    "purpose": (names.PRODUCTION, "eval", "judge"),
    "metadata": ('{"a":1}', '{"b":2}'),
    "kind": ("llm", "embedding", "tool", "agent", "chain", "other", "log"),
    "sender": SENDERS,
    "status": ("incomplete", "stopped", "failed"),
    "status_code": (1, 2),
    "saving": ("accepted", '["cascade",null,null]'),
    "tool": ("search", "(merged tools)"),
    **dict.fromkeys(("provider", "model", "request_model", "server", "service_tier", "response_id"), ("x", "y")),
    **dict.fromkeys(("input_tokens", "output_tokens", "cache_read_tokens", "web_searches"), (None, 0, 5)),
    **dict.fromkeys(("billed_usd", "recorded_usd"), (0.0, 0.5)),
    "inexact": ("cache above input",),
    "usage_estimated": (True,),
}


def random_trace(rng, number):
    """Return the rows of an ordinary trace with a few random changes, each of which may or may not complicate it."""
    sender, rows = rng.choice(SENDERS), []
    is_chain = rng.random() < 0.03
    for place in range(rng.randint(30, 36) if is_chain else rng.randint(1, 7)):
        parents = [row["span_id"] for row in rows if row["kind"] != "llm"] or [row["span_id"] for row in rows]
        kind = rng.choice(("tool", "chain") if is_chain else ("llm", "llm", "tool", "chain", "agent", "other"))
        start = rng.randrange(5)
        row = {
            "trace_id": f"{number:032x}",
            "span_id": f"{place if number % 50 == 0 else number * 100 + place:016x}",  # some ids recur in other traces
            "parent_id": (parents[-1] if is_chain else rng.choice(parents)) if parents else None,
            "kind": kind,
            "sender": sender if kind == "llm" or sender != names.RECORDER else names.SCOPE,
            "start_ns": start,
            "end_ns": start + rng.randrange(-1, 5),
            "status_code": 0,
        }
        if kind == "llm" or (not place and rng.random() < 0.3):
            row |= {"input_tokens": rng.choice((5, 5, 7, None)), "request_model": "x"}
        rows.append(row | ({"tool": "search"} if kind == "tool" else {}))
    for column in rng.sample(sorted(ODD_VALUES), rng.randrange(6)):
        for row in rng.choices(rows, k=rng.randint(1, 2)):
            row[column] = rng.choice(ODD_VALUES[column])
    if rng.random() < 0.15:
        rng.choice(rows)["parent_id"] = rng.choice((None, "f" * 16, f"{1:016x}", rng.choice(rows)["span_id"]))
    if rng.random() < 0.05:
        rows.append(rng.choice(rows) | {"output_tokens": 9})
    return rows


def by_ids(table):
    return table.sort_by([("trace_id", "ascending"), ("span_id", "ascending")])


@pytest.mark.parametrize("seed", range(3))
def test_both_ways_of_finalizing_agree(seed):
    rng = random.Random(seed)
    rows = [row for number in range(TRACES) for row in random_trace(rng, number)]
    rng.shuffle(rows)
    table = finalize.concatenate([finalize.to_table(rows[:99]), finalize.to_table(rows[99:])], finalize.FACTS)

    simple, others = finalize.finalize_simple_traces(table)
    assert min(len(simple), len(others)) > len(rows) / 4
    found, expected = by_ids(finalize.finalize_table(table)), by_ids(finalize.finalize_each_trace(table))
    assert found.schema == expected.schema
    assert [name for name in found.column_names if not found[name].equals(expected[name])] == []
