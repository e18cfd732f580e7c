"""The recorder in a whole process: with only `tracing.init()`, and beside a framework's instrumentation."""

import textwrap

import pytest

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import CostQuery
from checkrein.tracing.store import Store, load_trace
from support.commands import checkrein, python
from support.model_server import Raw, chunk, events

OPENAI = """
import openai
def ask(**options):
    messages = [{"role": "user", "content": "Oslo?"}]
    return openai.OpenAI().chat.completions.create(model="gpt-5.4", messages=messages, **options)
"""


def run(source):
    """Run a program after `tracing.init()`, and return its traces that have a model call."""
    python(f"from checkrein import tracing\ntracing.init()\n{OPENAI}\n{textwrap.dedent(source)}")
    traces = [load_trace(group.key) for group in use(Store).cost(CostQuery(by=["trace"])).groups if group.llm_calls]
    return sorted(traces, key=lambda trace: trace.start_ns)


def test_init_alone_records_a_call_and_a_stream_that_is_open_at_the_exit(model_server):
    model_server.script = ["It rains.", Raw(200, events(chunk(content="It ")), cut=True)]
    whole, left = run("ask()\nnext(stream := ask(stream=True))")
    assert (whole.input, whole.output, whole.tokens("input_tokens"), len(whole.spans)) == ("Oslo?", "It rains.", 100, 1)
    assert (left.status, left.cost_usd, left.unpriced_calls) == ("stopped", None, 1)


@pytest.mark.slow
def test_langchains_calls_count_once_outside_a_task(model_server):
    traces = run("""
        import asyncio
        from langchain_core.messages import HumanMessage
        from langchain_openai import ChatOpenAI
        from langgraph.prebuilt import create_react_agent
        tracing.init(instrument="langchain")
        model = ChatOpenAI(model="gpt-5.4")
        model.invoke("Oslo?")
        list(model.stream("Oslo?"))
        batch = [[HumanMessage("Oslo?")], [HumanMessage("Bergen?")]]
        async def main():
            await asyncio.gather(model.ainvoke("Oslo?"), model.ainvoke("Bergen?"))
            await create_react_agent(model, []).ainvoke({"messages": ["Oslo?"]})
            graph = create_react_agent(model, [])
            [piece async for piece in graph.astream({"messages": ["Oslo?"]}, stream_mode="messages")]
            await model.agenerate(batch)
            [piece async for piece in model.astream("Oslo?")]
        asyncio.run(main())
        model.generate(batch)
        ask()
    """)
    calls = [call for trace in traces for call in trace.model_calls]
    assert [call.facts["sender"] for call in calls] == [names.RECORDER] * len(model_server.requests)
    assert sum(span.kind == "llm" for trace in traces for span in trace.shown_spans) == len(calls)
    graphs = [trace for trace in traces if trace.top.name == "LangGraph"]
    assert [len(trace.model_calls) for trace in graphs] == [1, 1]
    tree = checkrein("trace", graphs[0].trace_id).stdout
    assert (tree.count("chat gpt-5.4"), "ChatOpenAI" in tree) == (1, False)


@pytest.mark.slow
def test_content_switches_in_code_stop_the_recorders_content(model_server):
    traces = run("""
        import agents, pydantic_ai
        from openinference.instrumentation import TraceConfig
        from openinference.instrumentation.openai import OpenAIInstrumentor
        from pydantic_ai.models.instrumented import InstrumentationSettings

        agents.set_trace_processors([])
        clerk = agents.Agent("clerk", model=agents.OpenAIChatCompletionsModel("gpt-5.4", openai.AsyncOpenAI()))
        for is_included in (True, False):
            config = agents.RunConfig(trace_include_sensitive_data=is_included)
            agents.Runner.run_sync(clerk, "Oslo?", run_config=config)
        for is_included in (True, False):
            bot = pydantic_ai.Agent("openai-chat:gpt-5.4")
            bot.instrument = InstrumentationSettings(include_content=is_included)
            bot.run_sync("Oslo?")
        ask()
        OpenAIInstrumentor().instrument(config=TraceConfig(hide_inputs=True))
        ask()
    """)
    calls = [call for trace in traces for call in trace.model_calls]
    assert [(call.facts["sender"], "Oslo" in repr(call.span)) for call in calls] == [
        (names.RECORDER, has_text) for has_text in (True, False) * 3
    ]
