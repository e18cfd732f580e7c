"""Each failure counts once, under its own name, at the span where it began."""

import pytest

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import Filter, TraceQuery
from checkrein.tracing.store import Store
from support.commands import python
from support.model_server import calls, failure
from support.spans import NOON, SECOND, call, keep, span, task, tool_call

pytestmark = pytest.mark.both_engines

AGENT = '''
    import contextlib, socket, sys
    from checkrein import tracing

    framework = sys.argv[1]
    tracing.init(instrument=framework)

    def lookup(order: str) -> str:
        """Look up an order."""
        return {}[order]

    def agent(**client):
        if framework == "langgraph":
            from langchain_openai import ChatOpenAI
            from langgraph.prebuilt import create_react_agent

            graph = create_react_agent(ChatOpenAI(model="gpt-4o-mini", max_retries=0, **client), [lookup])
            return lambda question: graph.invoke({"messages": [("user", question)]})
        from openai import AsyncOpenAI
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        provider = OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0, **client))
        return Agent(OpenAIChatModel("gpt-4o-mini", provider=provider), tools=[lookup]).run_sync

    silent = socket.create_server(("127.0.0.1", 0))
    answering, waiting = agent(), agent(base_url=f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.1)
    for env in ("bare", "task", "wrapped"):
        for run, question in [(answering, "refuse")] * 3 + [(answering, "look")] * 2 + [(waiting, "wait")] * 2:
            around = contextlib.nullcontext() if env == "bare" else tracing.task("support", metadata={"way": env})
            with contextlib.suppress(Exception), around:
                try:
                    run(question)
                except Exception as error:
                    if env == "wrapped":
                        raise RuntimeError("The agent is out of order.") from error
                    raise
'''


def rows(**where):
    wanted = Filter(where={key: [value] for key, value in where.items()})
    return use(Store).failures(TraceQuery(wanted)).groups


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "model_span", "refusal", "timeout"),
    [
        ("langgraph", "ChatOpenAI", "OpenAIInvalidRequestError", "OpenAITimeoutError"),
        ("pydantic-ai", "chat gpt-4o-mini", "ModelRequestRejectedError", "ModelTimeoutError"),
    ],
)
def test_seven_failures_of_three_kinds_are_three_rows(model_server, framework, model_span, refusal, timeout):
    model_server.respond = lambda request: (
        failure(400, "Bad schema")
        if request["messages"][-1]["content"] == "refuse"
        else calls(("lookup", {"order": 'A"1'}))
    )
    python(AGENT, framework)

    for way in (None, "task", "wrapped"):
        found = rows(**{"meta.way": way})
        assert [(row.failure, row.call, row.spans, row.fatal_traces) for row in found] == [
            (f"{refusal} in {model_span}", "model", 3, 3),
            ("KeyError in lookup", "tool", 2, 2),
            (f"{timeout} in {model_span}", "model", 2, 2),
        ]
        assert "Bad schema" in found[0].message
        assert [row.message for row in found[1:]] == ["""KeyError: 'A"1'""", f"{timeout}: Request timed out."]

    checked = use(Store).traces(TraceQuery(Filter(failure="KeyError in lookup")))
    assert checked.total == 6


def raising(kind, text=None):
    attributes = {"exception.type": kind} | ({"exception.message": text} if text else {})
    return {"status_code": 2, "events": [{"name": "exception", "time_ns": NOON, "attributes": attributes}]}


def test_calls_that_fail_alike_in_parallel_each_count():
    same = raising("KeyError", "1")
    keep(task(1, **same), tool_call(1, 2, "look", seconds=5, **same), tool_call(1, 3, "look", **same))
    assert [(row.failure, row.spans) for row in rows()] == [("KeyError in look", 2)]


def test_a_failure_that_only_overlaps_another_is_its_own():
    keep(task(1), span(1, 2, 1, name="left", seconds=5, **raising("KeyError", "'a'")))
    keep(span(1, 3, 1, name="right", **raising("KeyError", "'b'")))
    assert [row.failure for row in rows()] == ["KeyError in left", "KeyError in right"]


def test_the_requests_around_and_within_a_failed_model_call_add_no_row():
    keep(
        span(1, 1, None, {names.ERROR_TYPE: "502"}, "POST /chat", seconds=9, status_code=2),
        span(1, 2, 1, name="handler", seconds=8),
        call(1, 3, parent=2, tokens=(), seconds=5, **raising("openai.RateLimitError", "Slow down")),
        *(span(1, 4 + n, 3, {names.ERROR_TYPE: "429"}, "POST", NOON + n * SECOND, status_code=2) for n in range(3)),
    )
    assert [(row.failure, row.spans) for row in rows()] == [("RateLimitError in chat gpt-4o-mini", 1)]


def test_failures_keep_their_names_when_no_content_is_kept():
    keep(task(1, **raising("KeyError")), span(1, 2, 1, name="node", seconds=5, **raising("KeyError")))
    keep(tool_call(1, 3, "look", **raising("KeyError")))
    assert [(row.failure, row.message) for row in rows()] == [("KeyError in look", None)]
