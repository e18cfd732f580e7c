"""The tools of LangGraph, pydantic-ai and the Agents SDK, recorded and replayed without `@tool`."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import pydantic
import pytest

from checkrein import tracing
from checkrein.core.concurrency import run_on_persistent_loop
from checkrein.core.errors import CheckreinError
from checkrein.core.targets import load_target
from checkrein.harness import replay, tool
from checkrein.tracing.sdk import make_global
from checkrein.tracing.store import load_trace
from support import frameworks
from support.in_process import checkrein_json
from support.model_server import calls
from support.tool_agents import BUILDERS, graph_model, pydantic_model, sdk_model
from support.traffic import register

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
each_framework = pytest.mark.parametrize("framework", BUILDERS)
ran = []


@pytest.fixture(autouse=True)
def hooks():
    ran.clear()
    make_global()


class Receipt(pydantic.BaseModel):
    number: int
    note: str | None = None


class OutOfStockError(Exception):
    def __init__(self, item, left):
        super().__init__(f"{left} of {item} left")


async def find(order: str) -> dict:
    """Find an order."""
    ran.append(order)
    return {"order": order, "paid": True, "city": "Tromsø", "note": None}


def pay(amount: int) -> Receipt:
    """Pay."""
    ran.append(amount)
    return Receipt(number=len(ran))


def count() -> object:
    """Count."""
    ran.append("count")
    return (1, 2.0)


def reserve(item: str) -> str:
    """Reserve an item."""
    ran.append(item)
    raise OutOfStockError(item, 0)


def play(model_server, *turns):
    """Make the model take these turns, and then answer with every tool result that it saw."""

    def respond(request):
        messages = request["messages"]
        turn = sum(message["role"] == "assistant" for message in messages)
        results = [str(message["content"]) for message in messages if message["role"] == "tool"]
        return calls(*turns[turn]) if turn < len(turns) else " | ".join(results)

    model_server.respond = respond


def record(agent):
    with tracing.task("shop", input="Go.") as task:
        task.output = run_on_persistent_loop(agent("Go."))
    tracing.flush()
    return load_trace(task.trace_id)


def assert_replays(source, agent, model_server):
    before = list(ran), len(model_server.requests)
    same = replay(source.trace_id, agent)
    assert (same.differences, same.status, same.output) == ([], "completed", source.output)
    assert (ran, len(model_server.requests)) == before
    return same


@each_framework
def test_parallel_sync_and_async_tools_are_recorded_once_and_replayed(model_server, framework):
    play(model_server, [("find", {"order": "7"}), ("find", {"order": "8"}), ("count", {})], [("pay", {"amount": 5})])
    agent = BUILDERS[framework]([find, pay, count])
    source = record(agent)
    assert sorted(call.name for call in source.tool_calls) == ["count", "find", "find", "pay"]
    assert (source.tool_calls[-1].arguments, len(ran)) == ({"amount": 5}, 4)
    assert_replays(assert_replays(source, agent, model_server).trace, agent, model_server)


@each_framework
def test_a_fork_repeats_no_write_and_blocks_a_new_one(model_server, framework):
    play(model_server, [("pay", {"amount": 5})])
    agent = BUILDERS[framework]([pay])
    source = record(agent)
    assert replay(source.trace_id, agent, fork=1).output == source.output
    assert replay(source.trace_id, agent, fork=2, result="declined").output == "declined"
    play(model_server, [("pay", {"amount": 6})])
    blocked = replay(source.trace_id, agent, fork=1)
    assert (blocked.blocked, ran) == (["pay"], [5]) and "not allowed" in blocked.output
    assert replay(source.trace_id, agent, fork=1, allow=["pay"]).blocked == [] and ran == [5, 6]


@each_framework
@pytest.mark.parametrize("is_indirect", [False, True])
def test_a_tool_that_also_has_the_decorator_counts_once_and_keeps_its_effect(model_server, framework, is_indirect):
    @tool(effect="read", name="stock")
    def decorated(item: str) -> int:
        """Count the stock."""
        ran.append(item)
        return 3

    def stock(item: str) -> str:
        """Count the stock."""
        return f"{decorated(item)} left"

    decorated.__name__ = "stock"
    play(model_server, [("stock", {"item": "pen"})])
    agent = BUILDERS[framework]([stock if is_indirect else decorated])
    source = record(agent)
    assert [call.name for call in source.tool_calls] == ["stock"]
    assert_replays(source, agent, model_server)
    play(model_server, [("stock", {"item": "ink"})])
    assert replay(source.trace_id, agent, fork=1).blocked == [] and ran == ["pen", "ink"]


@each_framework
def test_a_tools_error_is_replayed_as_the_same_class(model_server, framework):
    play(model_server, [("reserve", {"item": "pen"})])
    run = BUILDERS[framework]([reserve])

    async def agent(question):
        try:
            return await run(question)
        except OutOfStockError as error:
            return f"caught {error}"

    source = record(agent)
    assert source.tool_calls[0].error == "OutOfStockError: 0 of pen left"
    assert_replays(source, agent, model_server)


@each_framework
def test_a_tool_that_calls_another_agent_is_replayed_whole(model_server, framework):
    inner = BUILDERS[framework]([pay])

    async def ask(question: str) -> str:
        """Ask a colleague."""
        return await inner(question)

    model_server.script = [calls(("ask", {"question": "Pay."})), calls(("pay", {"amount": 5})), "Paid.", "Done."]
    agent = BUILDERS[framework]([ask])
    source = record(agent)
    assert [call.name for call in source.tool_calls] == ["ask", "pay"]
    assert_replays(source, agent, model_server)


APP = """
from checkrein import tracing
from checkrein.harness import get_prompt
from support.tool_agents import BUILDERS

paid = []

def pay(amount: int) -> str:
    "Pay."
    paid.append(amount)
    return "paid"

agent = BUILDERS[{framework!r}]([pay])

@tracing.task("shop")
async def answer(question):
    return await agent(get_prompt("support@production").render() + question)
"""


@pytest.mark.slow
@each_framework
def test_a_shadow_holds_a_write_back_and_an_evaluation_runs_it(model_server, monkeypatch, framework):
    def respond(request):
        question, *rest = request["messages"]
        return "Done." if rest else calls(("pay", {"amount": 9 if question["content"] == "New.b" else 5}))

    model_server.respond = respond
    register()
    monkeypatch.delitem(sys.modules, "tool_app", raising=False)
    Path("tool_app.py").write_text(APP.format(framework=framework))
    for question in "ab":
        run_on_persistent_loop(load_target("tool_app.py:answer")(question))
    tracing.flush()
    start = "rollout", "start", "support@1.1.0", "--shadow", "--sample", "1", "--since", "1h"
    shadow, paid = checkrein_json(*start, "--target", "tool_app.py:answer")["shadow"], load_target("tool_app.py:paid")
    assert (shadow["compared"], shadow["same_calls"], shadow["left_out"]) == (1, 1, {"unrecorded_write": 1})
    assert paid == [5, 5]

    Path("cases.jsonl").write_text('{"input": "c", "expected": "Done."}')
    checkrein_json("eval", "tool_app.py:answer", "--dataset", "cases.jsonl", "--scorer", "regex=Done")
    assert paid == [5, 5, 5]


def test_langgraph_handoffs_interrupts_and_artifacts_are_replayed(model_server):
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import InjectedToolCallId
    from langchain_core.tools import tool as langchain_tool
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import InjectedState, create_react_agent
    from langgraph.types import Command, interrupt

    @langchain_tool
    def to_billing(state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Hand over."""
        ran.append("handoff")
        messages = [*state["messages"], ToolMessage("Over.", tool_call_id=call_id)]
        return Command(goto="billing", update={"messages": messages}, graph=Command.PARENT)

    @langchain_tool(response_format="content_and_artifact")
    def charge(amount: int):
        """Charge."""
        ran.append(interrupt("May I?"))
        return "Charged.", {"receipt": (amount, "EUR")}

    builder = StateGraph(MessagesState)
    builder.add_node("triage", create_react_agent(graph_model(), [to_billing]))
    builder.add_node("billing", create_react_agent(graph_model(), [charge]))
    builder.add_edge(START, "triage")

    async def agent(question):
        graph, config = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
        asked = graph.invoke({"messages": [("user", question)]}, config)["__interrupt__"][0].value
        messages = graph.invoke(Command(resume="yes"), config)["messages"]
        return f"{asked} {messages[-1].content} {messages[-2].artifact} {len(messages)}"

    play(model_server, [("to_billing", {})], [("charge", {"amount": 5})])
    source = record(agent)
    assert source.output == "May I? Over. | Charged. {'receipt': (5, 'EUR')} 6"
    assert source.tool_calls[0].arguments == {} and not any(call.error for call in source.tool_calls)
    assert_replays(source, agent, model_server)
    assert replay(source.trace_id, agent, fork=1).output == source.output  # The live model gives its calls new ids.
    assert ran == ["handoff", "yes"]


def test_a_langchain_tool_that_the_application_invokes_returns_its_own_type(model_server):
    from langchain_core.tools import BaseTool

    class Payment(BaseTool):
        name: str = "payment"
        description: str = "Pay."

        def _run(self, amount: int) -> Receipt:
            return pay(amount)

    payment = Payment()

    async def agent(question):
        call = graph_model().bind_tools([payment]).invoke(question).tool_calls[0]
        return (await payment.ainvoke(call["args"])).number

    play(model_server, [("payment", {"amount": 5})])
    source = record(agent)
    assert (source.output, len(source.tool_calls)) == (1, 1)
    assert_replays(source, agent, model_server)


def test_a_langchain_tool_that_bypasses_the_hook_is_refused(model_server):
    from langchain_core.tools import BaseTool

    class Wire(BaseTool):
        name: str = "wire"
        description: str = "Pay."

        def invoke(self, input, config=None):
            return pay(5).number

        def _run(self):
            raise NotImplementedError

    wire = Wire()

    async def agent(question):
        return wire.invoke(graph_model().bind_tools([wire]).invoke(question).tool_calls[0])

    play(model_server, [("wire", {})])
    with pytest.raises(CheckreinError, match="really run: wire"):
        replay(record(agent).trace_id, agent)
    assert ran == [5]


def own_loop(run_tool):
    """Return an agent that gives LangChain tools to its model, and runs each call with `run_tool`."""
    from langchain_core.tools import tool as langchain_tool

    tools = {name: langchain_tool(name)(each) for name, each in (("settle", pay), ("count", count), ("peek", count))}

    async def agent(question):
        reply = graph_model().bind_tools(list(tools.values())).invoke(question)
        return [str(run_tool(tools[call["name"]], call["args"])) for call in reply.tool_calls]

    return agent


def test_a_loop_that_calls_a_tools_function_is_refused(model_server):
    play(model_server, [("settle", {"amount": 5})])
    record(own_loop(lambda tool, arguments: tool.invoke(arguments)))  # Another agent's use of the hook proves nothing.
    agent = own_loop(lambda tool, arguments: tool.func(**arguments))
    with pytest.raises(CheckreinError, match="really run: settle"):
        replay(record(agent).trace_id, agent)
    play(model_server)
    without_calls = record(agent)
    play(model_server, [("settle", {"amount": 6})])
    with pytest.raises(CheckreinError, match="really run: settle"):
        replay(without_calls.trace_id, agent, fork=1)
    assert ran == [5, 5]


def test_a_loop_that_uses_the_hook_for_one_tool_is_not_trusted_with_a_new_write(model_server, monkeypatch):
    agent = own_loop(lambda tool, arguments: tool.func(**arguments) if arguments else tool.invoke(arguments))
    play(model_server, [("count", {})])
    source = record(agent)
    play(model_server, [("settle", {"amount": 6})])
    with pytest.raises(CheckreinError, match="really run: settle"):
        replay(source.trace_id, agent, fork=1)
    assert ran == ["count"]

    monkeypatch.setattr("checkrein.tracing.sdk.frameworks.registry._reads", {"peek"})
    play(model_server, [("peek", {})])
    assert (replay(source.trace_id, agent, fork=1).blocked, ran) == ([], ["count", "count"])


@each_framework
def test_a_frameworks_own_loop_needs_no_recorded_tool_call(model_server, framework):
    agent = BUILDERS[framework]([pay])
    model_server.script = ["No."]
    source = record(agent)
    play(model_server, [("pay", {"amount": 6})])
    assert (replay(source.trace_id, agent, fork=1).blocked, ran) == (["pay"], [])


class Page(pydantic.BaseModel):
    numbers: Iterable[int]


def test_recording_does_not_exhaust_an_iterator_in_a_result(model_server):
    from langchain_core.tools import tool as langchain_tool

    def numbers() -> Iterable[int]:
        """List the numbers."""
        return iter([1, 2])

    def pages() -> dict[str, list[Page]]:
        """List the pages."""
        return {"pages": [Page(numbers=numbers())]}

    @langchain_tool(response_format="content_and_artifact")
    def attached():
        """Attach a page."""
        return "Attached.", Page(numbers=numbers())

    async def agent(question):
        message = attached.invoke({"type": "tool_call", "id": "1", "name": "attached", "args": {}})
        page = langchain_tool(pages).invoke({})["pages"][0]
        return [list(each) for each in (langchain_tool(numbers).invoke({}), page.numbers, message.artifact.numbers)]

    source = record(agent)
    assert (source.output, len(source.tool_calls)) == ([[1, 2]] * 3, 3)


def test_pydantic_ai_retries_approvals_rich_results_and_output_tools_are_replayed(model_server):
    import pydantic_ai as ai

    def charge(ctx: ai.RunContext, amount: int):
        ran.append(amount)
        if amount > 5:
            raise ai.ModelRetry("At most 5.")
        if not ctx.tool_call_approved:
            raise ai.ApprovalRequired({"why": "money"})
        image = ai.BinaryContent(b"\x89PNG\xff", media_type="image/png")
        return ai.ToolReturn("Charged.", content=["The receipt:", image], metadata={"id": 1})

    toolset = ai.FunctionToolset([charge]).prefixed("shop")
    shop = ai.Agent(pydantic_model(), toolsets=[toolset], output_type=[Receipt, ai.DeferredToolRequests])

    async def agent(question):
        first = await shop.run(question)
        approvals = first.output.build_results(approve_all=True)
        second = await shop.run(message_history=first.all_messages(), deferred_tool_results=approvals)
        return [*first.output.metadata.values(), second.output.number]

    turns = [("shop_charge", {"amount": 9})], [("shop_charge", {"amount": 5})], [("final_result", {"number": 3})]
    play(model_server, *turns)
    source = record(agent)
    assert (source.output, ran) == ([{"why": "money"}, 3], [9, 5, 5])
    assert_replays(source, agent, model_server)


def test_a_pydantic_ai_output_function_is_refused(model_server):
    import pydantic_ai as ai

    shop = ai.Agent(pydantic_model(), output_type=ai.ToolOutput(pay, name="settle"))

    async def agent(question):
        return (await shop.run(question)).output.number

    play(model_server, [("settle", {"amount": 5})])
    with pytest.raises(CheckreinError, match="really run: settle"):
        replay(record(agent).trace_id, agent)
    assert ran == [5]


def test_agents_sdk_handoffs_and_agents_as_tools_are_replayed(model_server):
    import agents

    clerk = agents.Agent("clerk", model=sdk_model(), tools=[agents.function_tool(pay)])
    billing = agents.Agent("billing", model=sdk_model(), tools=[clerk.as_tool("clerk", "Ask the clerk.")])
    noted = agents.handoff(billing, on_handoff=lambda context: ran.append("noted"))
    triage = agents.Agent(
        "triage", model=sdk_model(), handoffs=[agents.Agent("desk", model=sdk_model(), handoffs=[noted])]
    )

    async def agent(question):
        result = await agents.Runner.run(triage, question)
        return f"{result.last_agent.name}: {result.final_output}"

    names = ("transfer_to_desk", {}), ("transfer_to_billing", {}), ("clerk", {"input": "Pay."}), ("pay", {"amount": 5})
    model_server.script = [*map(calls, names), "Paid.", "Done."]
    source = record(agent)
    assert (source.output, ran) == ("billing: Done.", ["noted", 5])
    assert_replays(source, agent, model_server)


def test_a_run_that_hides_content_leaves_none_on_its_tool_spans(model_server):
    play(model_server, [("find", {"order": "secret"})])
    source = record(BUILDERS["openai-agents"]([find], trace_include_sensitive_data=False))
    assert source.tool_calls[0].name == "find" and "secret" not in str(source.tool_calls[0].span)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("timeout", [None, 60])  # With a timeout, the model is called in a task of its own.
def test_a_run_without_tracing_still_follows_its_content_switch(model_server, is_streamed, timeout):
    import agents

    settings = agents.ModelSettings(**({"timeout": timeout} if timeout else {}))
    clerk = agents.Agent("clerk", model=sdk_model(), model_settings=settings)

    async def agent(question):
        for is_included in (False, True, False):
            config = agents.RunConfig(tracing_disabled=True, trace_include_sensitive_data=is_included)
            if is_streamed:
                [each async for each in agents.Runner.run_streamed(clerk, "Oslo?", run_config=config).stream_events()]
            else:
                await agents.Runner.run(clerk, "Oslo?", run_config=config)
        graph_model().invoke("Oslo?")

    play(model_server)
    assert ["Oslo" in repr(call.span) for call in record(agent).model_calls] == [False, True, False, True]


PROGRAM = """
import json, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tool_agents import BUILDERS

framework, ran = sys.argv[1], []

def find(order: str) -> dict:
    "Find an order."
    ran.append(order)
    return {"city": "Bergen"}

def pay(amount: int) -> str:
    "Pay."
    ran.append(amount)
    return "paid"

async def ask(question: str) -> str:
    "Ask a colleague."
    return await inner(question)

inner, agent = BUILDERS[framework]([pay]), BUILDERS[framework]([find, ask])
exported, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exported))
trace.set_tracer_provider(provider)
BEFORE_INIT

from checkrein import tracing
from checkrein.core.concurrency import run_on_persistent_loop
from checkrein.harness import replay
from checkrein.tracing.store import load_trace

tracing.init(instrument=framework, reads=["find", "fynd"])
with tracing.task("shop", input="Go.") as task:
    task.output = run_on_persistent_loop(agent("Go."))
tracing.flush()
same, fork = replay(task.trace_id, agent), replay(task.trace_id, agent, fork=1)
ours = [span for span in exported.get_finished_spans() if span.instrumentation_scope.name == "checkrein"]
print(json.dumps({
    "calls": [[call.name for call in each.tool_calls] for each in (load_trace(task.trace_id), same.trace)],
    "differences": [str(each) for each in same.differences],
    "blocked": fork.blocked,
    "ran": ran,
    "exported": [span.to_json() for span in ours],
}))
"""


def run_program(model_server, framework, before_init="", **options):
    Path("tool_agents.py").write_text((Path(frameworks.__file__).parent / "tool_agents.py").read_text())
    Path("program.py").write_text(PROGRAM.replace("BEFORE_INIT", before_init))
    model_server.script = [
        *(calls(("find", {"order": "7"})), calls(("ask", {"question": "Pay."})), calls(("pay", {"amount": 5}))),
        *("Paid.", "Done.", calls(("find", {"order": "8"})), calls(("ask", {"question": "Again."})), "Done."),
    ]
    return frameworks.run(framework, "program.py", framework, **options)


@pytest.mark.slow
@each_framework
def test_beside_an_instrumentation_a_tool_counts_once_and_only_a_read_runs_in_a_fork(model_server, framework):
    done = run_program(model_server, framework)
    found = json.loads(done.stdout)
    assert found["calls"] == [["find", "ask", "pay"], ["find", "ask"]]
    assert (found["differences"], found["blocked"], found["ran"]) == ([], ["ask"], ["7", 5, "8"])
    assert "execute_tool find" in str(found["exported"]) and "Bergen" not in str(found["exported"])
    assert re.findall(r"reads=\.\.\.\) names (\w+).* mean (\w+)", done.stderr) == [("fynd", "find")]


@pytest.mark.slow
def test_an_unknown_version_of_a_framework_runs_as_usual_and_is_refused_in_a_replay(model_server):
    renamed = (
        "from pydantic_ai.toolsets import CombinedToolset\ncall = CombinedToolset.call_tool\n"
        "CombinedToolset.call_tool = lambda self, *given: call(self, *given)"
    )
    done = run_program(model_server, "pydantic-ai", renamed, check=False)
    assert "does not support this version of pydantic_ai" in done.stderr
    assert "so they would really run: ask, find" in done.stderr and len(model_server.requests) == 5


def test_reads_takes_only_names():
    with pytest.raises(CheckreinError, match="takes the names of tools"):
        tracing.init(reads=[find])
