"""An agent whose async client lives across tasks runs as in production: in a shadow, a replay, a fork and an eval."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from checkrein import tracing
from checkrein.core import concurrency
from checkrein.core.backend import use
from checkrein.evals import evaluate
from checkrein.harness import Agent, ScriptedModel, tool
from checkrein.harness.shadow import ShadowLog, live
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.versions import Prompt, PromptRegistry
from support.commands import checkrein_json, python
from support.hosts import OtherHost
from support.model_server import calls
from support.spans import select
from support.traffic import register

APP = """
import os

import agents
import aiohttp
from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor

from checkrein import harness, tracing

tracing.init(instrument="openai")
agents.set_default_openai_api("chat_completions")
exporter = BackendSpanExporter(endpoint=os.environ["SDK_TRACES"])  # the SDK's own uploads, from a thread
agents.set_trace_processors([BatchTraceProcessor(exporter, schedule_delay=0.01)])
sessions = []


@agents.function_tool
@harness.tool(effect="read")
async def look(order: str) -> str:
    sessions or sessions.append(aiohttp.ClientSession())
    async with sessions[0].post(os.environ["SHOP"]) as response:
        return str(response.status)


def agent():
    prompt = harness.get_prompt("support@production").render()
    return agents.Agent("shop", instructions=prompt, model="gpt-4o-mini", tools=[look])


@tracing.task("support")
async def answer(question):
    return (await agents.Runner.run(agent(), question)).final_output


@tracing.task("support")
def answer_sync(question):
    return agents.Runner.run_sync(agent(), question).final_output
"""
SERVE = """
    import asyncio, app

    async def serve():
        for number in range(8):
            await app.answer(f"Order {number}")

    asyncio.run(serve())
"""


@pytest.fixture
def shop(model_server, monkeypatch):
    """Production's traces of an agent on the OpenAI Agents SDK. Its read has new arguments each time, and so runs."""

    def respond(request):
        last = request["messages"][-1]
        return (
            last["content"] if last["role"] == "tool" else calls(("look", {"order": str(len(model_server.requests))}))
        )

    model_server.respond = respond
    register()
    use(PromptRegistry).add(Prompt("support", "1.0.1", "Old."))
    Path("app.py").write_text(APP)
    with OtherHost() as shop, OtherHost() as uploads:
        monkeypatch.setenv("SHOP", shop.url)
        monkeypatch.setenv("SDK_TRACES", uploads.url)
        python(SERVE)
        yield shop


@pytest.mark.slow
@pytest.mark.parametrize("target", ["app:answer", "app:answer_sync"])
def test_an_agent_on_the_agents_sdk_is_replayed_forked_evaluated_and_shadowed_with_no_error(shop, target):
    source = """
        import sys
        from checkrein.evals import evaluate
        from checkrein.harness import replay

        source, target = sys.argv[1:]
        for fork in (None, None, 1, 1):
            print(replay(source, target, fork=fork).output)
        for _ in range(2):
            run = evaluate(target, [{"input": f"Order {n}", "expected": "200"} for n in range(16)], scorers=["exact"])
            print(*{trial.output for trial in run.trials})
    """
    assert python(source, select("FROM traces")[0]["trace_id"], target).stdout.split() == ["200"] * 6

    shop.requests.clear()
    flags = ["--shadow", "--sample", "1", "--since", "1h", "--target", target]
    status = checkrein_json("rollout", "start", "support@1.0.1", *flags)
    assert (status["state"], status["shadow"]["compared"], status["shadow"]["left_out"]) == ("running", 8, {})
    assert (status["guards"][0]["candidate"], len(shop.requests)) == (0, 8)


def test_trials_of_pydantic_ais_run_sync_share_one_client_and_run_side_by_side(model_server):
    import pydantic_ai

    agent, together = pydantic_ai.Agent("openai-chat:gpt-4o-mini"), threading.Barrier(4, timeout=120)
    model_server.respond = lambda _: str(together.wait() * 0)
    cases = [{"input": f"Order {number}", "expected": "0"} for number in range(16)]
    run = evaluate(lambda question: agent.run_sync(question).output, cases, scorers=["exact"], concurrency=4)
    assert [(trial.outcome, trial.error) for trial in run.trials] == [("completed", None)] * 16


@pytest.mark.parametrize(("is_async", "reads", "left_out"), [(True, 8, None), (False, 4, "needs_loop")])
def test_productions_async_client_works_in_every_task_beside_a_live_shadow(is_async, reads, left_out):
    register()
    rollout = use(Rollouts).start("support@1.1.0", RolloutPlan(mode="shadow", sample=1)).rollout
    client, statuses = httpx.AsyncClient(), []

    @tool(effect="read")
    async def look(version: str) -> None:
        statuses.append((await client.post(host.url)).status_code)

    def respond(messages):
        return "Done." if len(messages) > 2 else ScriptedModel.call("look", version=messages[0]["content"])

    async def serve():
        async with client:
            for _ in range(4):
                await agent.arun("Hi")
                assert await asyncio.to_thread(live.shadows.wait, 120)

    agent = Agent("shop", prompt="support@production", model=ScriptedModel(respond), tools=[look])
    with OtherHost() as host:
        if is_async:
            asyncio.run(serve())
        else:
            assert all(agent.run("Hi") and live.shadows.wait(120) for _ in range(4))
            concurrency.run_on_persistent_loop(client.aclose())
    assert tracing.flush()
    assert (statuses, [pair.left_out for pair in use(ShadowLog).pairs(rollout.id)]) == ([200] * reads, [left_out] * 4)


def test_the_shared_loop_outlives_an_exit_and_is_replaced_once_it_is_stuck(monkeypatch):
    async def leave():
        sys.exit(3)

    def run(coroutine):
        return concurrency.with_shared_loop(lambda: asyncio.get_event_loop().run_until_complete(coroutine))()

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(SystemExit):
            pool.submit(run, leave()).result()
        assert pool.submit(run, asyncio.sleep(0, "on")).result() == "on"
    before = concurrency.shared_loop()
    assert concurrency.shared_loop() is before
    monkeypatch.setattr(concurrency, "STUCK_SECONDS", -1)
    assert concurrency.shared_loop() is not before


def test_work_begins_again_here_when_the_other_loop_ends_first():
    began, places = threading.Event(), []

    async def work():
        places.append(asyncio.get_running_loop())
        if len(places) == 1:
            began.set()
            await asyncio.Event().wait()
        return "done"

    async def production(pool):
        shadow = pool.submit(asyncio.run, concurrency.run_on_loop(asyncio.get_running_loop(), work))
        await asyncio.to_thread(began.wait, 120)
        return shadow

    with ThreadPoolExecutor(1) as pool:
        assert asyncio.run(production(pool)).result() == "done"
    assert len(set(places)) == 2
