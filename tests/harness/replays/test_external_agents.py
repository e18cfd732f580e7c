"""Agents on other frameworks, replayed from the traces of their instrumentations."""

import asyncio
import functools
import gzip
import json
from pathlib import Path

import openai
import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.core.usage import Usage
from checkrein.evals.importers import import_files
from checkrein.harness import replay, tool
from checkrein.tracing.protocols import WireReply, protocol_named
from checkrein.tracing.sdk import make_global
from checkrein.tracing.store import Store, load_trace
from support.commands import checkrein_json
from support.model_server import Raw, calls
from support.outside import SHARED_DATA, shared_file
from support.spans import call, keep, select, task, total, trace_id

GRAPH = '''
from pathlib import Path

from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent
from openinference.instrumentation.langchain import LangChainInstrumentor

from checkrein import tracing
from checkrein.harness import tool

tracing.init()
LangChainInstrumentor().instrument()


def get_order(order_id: str) -> dict:
    """Look up an order."""
    return {"order": order_id, "total": 20}


@tool
def refund(order_id: str, amount: float, note: str = "") -> dict:
    """Refund an order."""
    with Path("paid.txt").open("a") as paid:
        paid.write(f"{amount}\\n")
    return {"paid": amount}


graph = create_react_agent(ChatOpenAI(model="gpt-4o-mini"), [get_order, refund], prompt="Help the customer.")


@tracing.task("support")
def answer(question):
    return graph.invoke({"messages": [("user", question)]})["messages"][-1].content
'''


def respond(request):
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if len(results) == 2:
        return f"Done: {results[1]}"
    if results:
        return calls(("refund", {"order_id": "7", "amount": 5 if "Only 5." in str(request) else 20}))
    return calls(("get_order", {"order_id": "7"}))


def respond_in_responses(server, request):
    responses = protocol_named("openai-responses")
    asked = responses.read_request("", request)
    answer = respond({"messages": asked.messages})
    message = {"role": "assistant", "content": answer} if isinstance(answer, str) else answer
    server.reported.append({"prompt_tokens": 100})
    body = responses.write_reply(WireReply(message, Usage(100, 20)), asked)
    return Raw(200, b"".join(responses.write_stream(body, asked)).decode() if asked.stream else body)


@pytest.mark.slow
def test_a_langgraph_agent_is_replayed_and_forked_without_a_second_refund(model_server, monkeypatch):
    Path("graph.py").write_text(GRAPH)
    model_server.respond = respond
    source = checkrein_json("run", "graph:answer", "Refund order 7")
    command = ("replay", source["trace_id"], "--target", "graph:answer")
    assert [step.call for step in load_trace(source["trace_id"]).steps] == ["model", "tool", "model", "tool", "model"]
    assert checkrein_json(*command)["output"] == source["output"]
    command += ("--allow", "get_order")

    fork = checkrein_json(*command, "--fork", 3)
    assert (fork["output"], fork["live_calls"], len(model_server.requests)) == (source["output"], 2, 5)
    other = checkrein_json(*command, "--fork", 3, "--instruct", "Only 5.", "--save", "fork.json")
    assert other["blocked"] == ["refund"] and "not allowed" in other["output"]

    monkeypatch.delenv("OPENAI_API_KEY")
    same = checkrein_json(*command)
    assert (same["diverged_at"], same["live_calls"], same["output"], same["cost_usd"]) == (None, 0, source["output"], 0)
    assert checkrein_json("replay", "fork.json", *command[2:])["output"] == other["output"]
    Path("graph.py").write_text(GRAPH.replace('"total": 20', '"total": 21'))
    changed = checkrein_json(*command, status=1)
    assert (changed["diverged_at"], changed["differences"][0]["what"]) == (3, "message 4 (tool)")

    assert Path("paid.txt").read_text() == "20.0\n"
    assert total().input_tokens == sum(usage["prompt_tokens"] for usage in model_server.reported)


@pytest.mark.parametrize(("api", "streams"), [("chat", False), ("responses", False), ("responses", True)])
def test_a_pydantic_ai_agent_with_an_address_of_its_own_is_replayed_and_forked(model_server, api, streams):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    paid = []

    @tool(effect="read")
    async def get_order(order_id: str) -> dict:
        return {"total": 20}

    @tool
    def refund(order_id: str, amount: float) -> str:
        paid.append(amount)
        return "paid"

    def agent_on(kind):
        model = kind("gpt-4o-mini", provider=OpenAIProvider(base_url=model_server.url, api_key="own"))
        agent = Agent(model, instructions="Help.", tools=[get_order, refund])
        agent.instrument = True
        return agent

    model_server.respond = respond
    make_global()
    with tracing.task("support", input="Refund order 7") as source:
        asyncio.run(agent_on(OpenAIChatModel).run(source.input))
    tracing.flush()

    async def answer(question):
        agent = agent_on(OpenAIChatModel if api == "chat" else OpenAIResponsesModel)
        if not streams:
            return (await agent.run(question)).output
        async with agent.run_stream(question) as stream:
            return await stream.get_output()

    same = replay(source.trace_id, answer)
    assert (same.diverged_at, same.output, len(model_server.requests)) == (None, "Done: paid", 3), same.reason
    assert (len(same.trace.model_calls), same.trace.cost_usd, same.trace.unpriced_calls) == (3, 0, 0)
    if api == "responses":
        model_server.respond = functools.partial(respond_in_responses, model_server)
    fork = replay(source.trace_id, answer, fork=3)
    assert (fork.output, fork.live_calls, len(model_server.requests), paid) == ("Done: paid", 2, 5, [20])
    assert total().input_tokens == sum(usage["prompt_tokens"] for usage in model_server.reported)


def chat(messages, stream):
    """The next assistant message, by the plain client."""
    completions = chat.client.chat.completions
    if not stream:
        return completions.create(model="gpt-4o", messages=messages).choices[0].message
    with completions.stream(model="gpt-4o", messages=messages) as events:
        return events.get_final_completion().choices[0].message


def gist(content, tool_calls):
    return content or None, [(name, json.loads(arguments)) for name, arguments in tool_calls]


def replay_conversations(count):
    (file,) = [shared_file(path.relative_to(SHARED_DATA)) for path in shared_file("runs/tau-bench").glob("*.json*")]
    results = json.loads(gzip.decompress(file.read_bytes()))[:count]
    Path("results.json").write_text(json.dumps(results))
    import_files([Path("results.json")], "tau", None)
    use(Store).compact()
    traces = {(row["case"], row["trial"]): row["trace_id"] for row in select("FROM traces")}
    served = []
    for number, result in enumerate(results):
        conversation = result["traj"]

        def drive(_, conversation=conversation, stream=number % 2):
            chat.client = getattr(chat, "client", None) or openai.OpenAI()
            for place, recorded in enumerate(conversation):
                if recorded["role"] == "assistant":
                    reply = chat(conversation[:place], stream)
                    asked = [
                        (each["function"]["name"], each["function"]["arguments"])
                        for each in recorded.get("tool_calls") or ()
                    ]
                    given = [(each.function.name, each.function.arguments) for each in reply.tool_calls or ()]
                    served.append(gist(reply.content, given) == gist(recorded["content"], asked))

        tools = {each["function"]["name"] for message in conversation for each in message.get("tool_calls") or ()}
        done = replay(traces[str(result["task_id"]), result["trial"]], drive, allow=tools)
        assert (done.status, done.diverged_at, done.live_calls) == ("completed", None, 0), done.differences
    return served


def test_real_conversations_come_back_through_the_openai_client():
    assert all(served := replay_conversations(2)) and len(served) > 10


@pytest.mark.slow
def test_all_2454_assistant_messages_of_tau_bench_come_back_in_order():
    assert replay_conversations(200) == [True] * 2454


def test_an_agent_that_swallows_the_refusal_has_still_diverged(model_server):
    def ask(question):
        with tracing.task("plain", input=question) as task:
            try:
                return openai.OpenAI().embeddings.create(model="any", input=question)
            except openai.BadRequestError as error:
                task.output = error.message
                return error.message

    reply = {"gen_ai.output.messages": '[{"role": "assistant", "parts": [{"type": "text", "content": "Hi"}]}]'}
    keep(task(1, {"input.value": "Hello"}), call(1, more=reply), task(2), call(2))
    done = replay(trace_id(1), ask)
    assert done.diverged_at == 1 and "an embeddings call" in done.output
    assert model_server.requests == []
    with pytest.raises(CheckreinError, match=r"lacks the reply at step 1\. Turn on message capture"):
        replay(trace_id(2), ask)


def test_a_fork_passes_on_the_request_as_the_agent_made_it_unless_a_built_in_tool_may_write(model_server):
    function = {"name": "look", "description": "Look.", "parameters": {"type": "object"}, "strict": True}
    image = "data:image/png;base64,AAAA"

    def ask(question, *more_tools):
        content = [{"type": "input_text", "text": question}, {"type": "input_image", "image_url": image}]
        return openai.OpenAI().responses.create(
            model="gpt-5",
            input=[{"role": "user", "content": content}],
            tools=[{"type": "function", **function}, *more_tools],
            reasoning={"effort": "low"},
        )

    keep(task(1, {"input.value": "Hello"}), call(1))
    model_server.respond = lambda request: Raw(200, {"id": "resp_1", "output": []})
    assert replay(trace_id(1), lambda question: ask(question, {"type": "web_search"}).id, fork=1).output == "resp_1"
    (sent,) = model_server.requests
    assert sent["tools"] == [{"type": "function", **function}, {"type": "web_search"}]
    assert sent["reasoning"] == {"effort": "low"}
    assert sent["input"][0]["content"][1] == {"type": "input_image", "image_url": image}
    for name, writes in [("crm", {"type": "mcp", "server_label": "crm"}), ("local_shell", {"type": "local_shell"})]:
        answer = functools.partial(lambda question, writes: ask(question, writes).id, writes=writes)
        with pytest.raises(CheckreinError, match=f"--allow {name}"):
            replay(trace_id(1), answer, fork=1)
        assert replay(trace_id(1), answer, fork=1, allow=[name]).output == "resp_1"
    assert len(model_server.requests) == 3
