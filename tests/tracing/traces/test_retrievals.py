"""Retrieval spans and their documents: recording them, reading each dialect, and showing them."""

import asyncio
import json
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkrein import tracing
from checkrein.core import CheckreinError
from checkrein.core.backend import use
from checkrein.tracing import Trace
from checkrein.tracing.dialects import RetrievedDocument
from checkrein.tracing.store import Store, load_trace
from support.judging import command, command_json
from support.pages import View
from support.spans import NOON, keep, select, span, task, trace_id

REFUNDS = {"id": "r1", "text": "Refunds take five days.", "score": 0.82, "source": "refunds.md"}


def recorded(found):
    with tracing.task("support", input="Refund?") as running, tracing.retrieval("help", query="refund") as search:
        search.documents = found
    tracing.flush()
    return load_trace(running.trace_id)


def trace_of(*spans):
    return Trace([task(1), *spans], use(Store).prices())


def flattened(prefix, ids):
    return {f"{prefix}.{place}.document.id": id for place, id in enumerate(ids)}


def search(number, ids, parent=1, **fields):
    attributes = {"openinference.span.kind": "RETRIEVER"} | flattened("retrieval.documents", ids)
    return span(1, number, parent, attributes, start=NOON + number, **fields)


def reranking(number, given, kept):
    attributes = flattened("reranker.input_documents", given) | flattened("reranker.output_documents", kept)
    return span(1, number, 1, attributes | {"openinference.span.kind": "RERANKER"}, start=NOON + number)


def test_a_decorated_function_is_recorded_as_a_search(backend):
    @tracing.retrieval("help")
    def find(limit, query):
        return [REFUNDS]

    @tracing.retrieval("web")
    async def browse(words):
        return ["A page."]

    with tracing.task("support") as running:
        assert (find(3, "refund"), asyncio.run(browse("hats"))) == ([REFUNDS], ["A page."])
    tracing.flush()
    trace = load_trace(running.trace_id)
    assert [(each.name, each.query) for each in trace.retrievals] == [
        ("retrieval help", "refund"),
        ("retrieval web", "hats"),
    ]
    assert trace.documents == [
        RetrievedDocument("r1", "Refunds take five days.", 0.82, {"source": "refunds.md"}),
        RetrievedDocument(text="A page."),
    ]
    assert not trace.steps and trace.top.documents is None


@dataclass
class Passage:
    id: int
    content: str
    embedding: list


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([], []),
        ([Passage(7, "Hats.", [0.1])], [RetrievedDocument("7", "Hats.")]),
        ([({"page_content": "Hats."}, 0.0)], [RetrievedDocument(None, "Hats.", 0.0)]),
        ({"matches": [{"id": "a", "metadata": {"text": "Hats."}}]}, [RetrievedDocument("a", "Hats.")]),
        (['{"size": 3}', "1042"], [RetrievedDocument(text='{"size": 3}'), RetrievedDocument(text="1042")]),
        ([RetrievedDocument("a", "Hats.", 1.0, {"page": 3})], [RetrievedDocument("a", "Hats.", 1.0, {"page": 3})]),
        ((namedtuple("Hit", "id text")("a", "Hats."),), [RetrievedDocument("a", "Hats.")]),
        ([SimpleNamespace(id="a", text="Hats.", _session=1)], [RetrievedDocument("a", "Hats.")]),
        (None, None),
    ],
)
def test_the_forms_of_a_result(found, expected):
    assert recorded(found).documents == expected


@pytest.mark.parametrize("found", ["One long text.", iter([REFUNDS]), [object()], {"documents": [["a", "b"]]}])
def test_a_result_that_is_no_list_of_documents_is_unknown(found, caplog):
    assert recorded(found).documents is None
    assert "not a list of documents" in caplog.text


def test_a_failed_search_found_nothing():
    with tracing.task("support") as running, pytest.raises(KeyError), tracing.retrieval("help"):
        raise KeyError("index")
    tracing.flush()
    trace = load_trace(running.trace_id)
    assert trace.documents == [] and "KeyError" in trace.retrievals[0].error


def test_a_misused_decorator_is_refused():
    with pytest.raises(CheckreinError, match="needs a name"):
        tracing.retrieval(len)
    with pytest.raises(CheckreinError, match="is a generator"):
        tracing.retrieval("help")(lambda query: (yield query))


def test_documents_are_redacted(backend):
    (backend / "checkrein.toml").write_text('[privacy]\nredact = ["emails"]\n')
    trace = recorded([{"id": "r1", "text": "Write to\nann@example.com.", "owner": "bob@example.com"}])
    assert trace.documents[0].id == "r1" and trace.documents[0].text.startswith("Write to")
    assert "example.com" not in str(select("FROM spans"))


def test_documents_are_content(backend):
    (backend / "checkrein.toml").write_text("[privacy]\ncapture_content = false\n")
    trace = recorded([REFUNDS])
    assert (trace.documents, trace.retrievals[0].query) == (None, None)
    assert "efund" not in str(select("FROM spans"))


NODE = {"node": {"id_": "r1", "metadata": {"file_name": "refunds.md"}, "text": "Five days."}, "score": 0.5}


@pytest.mark.parametrize(
    ("name", "attributes", "query", "expected"),
    [
        (
            "vector_db_retrieve Index",
            {
                "gen_ai.operation.name": "vector_db_retrieve",
                "traceloop.span.kind": "task",
                "traceloop.entity.input": '{"query": "refund", "tags": [], "kwargs": {"name": "Index"}}',
                "traceloop.entity.output": '{"documents": [{"page_content": "Five days."}], "count": 1}',
            },
            "refund",
            RetrievedDocument(text="Five days."),
        ),
        (
            "VectorIndexRetriever.task",
            {
                "traceloop.span.kind": "task",
                "traceloop.entity.input": '{"query_bundle": {"query_str": "refund", "embedding": null}}',
                "traceloop.entity.output": json.dumps([json.dumps(NODE)]),
            },
            "refund",
            RetrievedDocument("r1", "Five days.", 0.5, {"file_name": "refunds.md"}),
        ),
        (
            "ai.rerank.doRerank",
            {"ai.documents": ['"Hats."', '"Five days."'], "ai.ranking": ['{"index":1,"relevanceScore":0.9}']},
            None,
            RetrievedDocument(None, "Five days.", 0.9),
        ),
    ],
)
def test_the_spans_of_traceloop_and_vercel(name, attributes, query, expected):
    trace = trace_of(span(1, 2, 1, attributes, name))
    assert (trace.retrievals[0].query, trace.documents) == (query, [expected])


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([search(2, "ab"), search(3, "bc")], "abc"),
        ([search(2, "b"), search(3, "ab", parent=2), search(4, "c", parent=2)], "b"),
        ([search(2, ""), search(3, "ab", parent=2)], "ab"),
        ([search(2, "abc"), reranking(3, "abc", "ca")], "ca"),
        ([search(2, "x"), search(3, "abc"), reranking(4, "abc", "c")], "xc"),
        ([search(2, "ab"), reranking(3, "", "b"), search(4, "cd"), reranking(5, "", "d")], "bd"),
        ([search(2, "abcdefghijk")], "abcdefghijk"),
        ([], None),
        ([search(2, "ab"), search(3, "")], None),
        ([search(2, "ab", extras={"dropped_attributes_count": 3})], None),
    ],
)
def test_the_documents_that_reached_the_agent(spans, expected):
    documents = trace_of(*spans).documents
    assert (documents and "".join(document.id for document in documents)) == expected


FIELDS = st.sampled_from(
    ["documents", "document", "node", "id", "text", "score", "metadata", "source", "index", "query"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=4),
    max_leaves=8,
)


@given(st.sampled_from(["output.value", "retrieval.documents.0.document.metadata", "ai.ranking"]), VALUES)
def test_any_value_can_be_shown(key, value):
    attributes = {"openinference.span.kind": "RETRIEVER", "input.value": json.dumps(value), key: json.dumps(value)}
    trace = trace_of(span(1, 2, 1, attributes))
    assert isinstance(trace.retrievals[0].query, str)
    assert all(isinstance(document.name or document.text or "", str) for document in trace.documents or ())


def test_the_command_shows_the_documents():
    shown = recorded([REFUNDS, *({"id": f"[red]d{number}"} for number in range(6))]).trace_id
    brief = command("trace", shown)
    assert "retrieval help 'refund': 7 documents" in brief
    assert "1. refunds.md (0.82)" in brief and "2. [red]d0" in brief and "and 2 more" in brief
    assert "five days." in command("trace", shown, "--full")
    document = command_json("trace", shown)
    assert document["documents"] == document["spans"][1]["documents"]
    assert (document["documents"][0]["text"], document["spans"][1]["query"]) == (REFUNDS["text"], "refund")
    assert [each["trace_id"] for each in command_json("traces", "--text", "five days")] == [shown]


def test_the_page_shows_the_documents():
    page = View(page="trace", id=recorded([REFUNDS, "<script>alert(1)</script>"]).trace_id)
    assert "Retrieved documents" in page.text and "1. refunds.md score 0.82 · id r1Refunds take five" in page.text
    assert "<script>" not in page.html
    assert "QueryrefundDocuments1. refunds.md" in page.follow("retrieval help").text
    keep(task(1), search(2, ""))
    assert "The documents were not recorded." in View(page="trace", id=trace_id(1)).text
