"""`tracing.init(instrument=...)` with each real framework."""

import json
from pathlib import Path

import pytest

from support import frameworks
from support.model_server import Raw, calls

pytestmark = pytest.mark.slow

AGENTS = {
    "anthropic": """
import anthropic
client = anthropic.Anthropic(base_url=os.environ["OPENAI_BASE_URL"], api_key="test")
def ask():
    client.messages.create(model="claude-haiku-4-5", max_tokens=9, messages=[{"role": "user", "content": "Go."}])
""",
    "google-adk": """
from google.adk.agents import Agent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
runner = InMemoryRunner(Agent(name="shop", model=LiteLlm("openai/gpt-4.1-mini"), tools=[find]))
def ask():
    asyncio.run(runner.run_debug("Go.", quiet=True))
""",
    "crewai": """
from crewai import Agent, Crew, Task
from crewai.tools import tool
clerk = Agent(role="Clerk", goal="Help.", backstory="None.", llm="gpt-4.1-mini", tools=[tool(find)])
def ask():
    Crew(agents=[clerk], tasks=[Task(description="Go.", expected_output="Text.", agent=clerk)]).kickoff()
""",
    "llama-index": """
from llama_index.core import set_global_tokenizer
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
set_global_tokenizer(str.split)  # The default one is downloaded.
model = OpenAI("gpt-4.1-mini", api_base=os.environ["OPENAI_BASE_URL"])
async def run():
    await FunctionAgent(tools=[find], llm=model, streaming=False).run("Go.")
def ask():
    asyncio.run(run())
""",
    "openai-agents": """
import agents, openai
agents.set_trace_processors([])
model = agents.OpenAIChatCompletionsModel("gpt-4.1-mini", openai.AsyncOpenAI())
def ask():
    agents.Runner.run_sync(agents.Agent("shop", model=model, tools=[agents.function_tool(find)]), "Go.")
""",
}
PROGRAM = """
import asyncio, json, os
from checkrein import tracing
from checkrein.tracing.store import load_trace

def find(order: str) -> str:
    "Find an order."
    return "Bergen"
{agent}
tracing.init(instrument="{framework}")
tracing.init(instrument="{framework}")
with tracing.task("shop") as task:
    ask()
tracing.flush()
trace = load_trace(task.trace_id)
print(json.dumps({{
    "senders": [span.facts["sender"] for span in trace.spans],
    "steps": [step.name if step.call == "tool" else step.usage.input_tokens for step in trace.steps],
}}))
"""
CLAUDE_REPLY = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude-haiku-4-5",
    "content": [{"type": "text", "text": "Done."}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 70, "output_tokens": 2},
}


@pytest.mark.parametrize("framework", AGENTS)
def test_the_frameworks_spans_arrive_and_each_call_counts_once(model_server, framework):
    Path("program.py").write_text(PROGRAM.format(agent=AGENTS[framework], framework=framework))
    is_claude = framework == "anthropic"
    model_server.script = [Raw(200, CLAUDE_REPLY)] if is_claude else [calls(("find", {"order": "7"})), "Done."]
    model_server.usage = lambda request: {"prompt_tokens": 70 * len(model_server.requests), "completion_tokens": 2}
    found = json.loads(frameworks.run(framework, "program.py").stdout.splitlines()[-1])
    assert f"openinference.instrumentation.{framework.replace('-', '_')}" in found["senders"]
    assert found["steps"] == ([70] if is_claude else [70, "find", 140])


def test_a_handoff_that_the_agents_sdks_instrumentation_reports_is_replayed(model_server):
    program = """
import agents, openai
from checkrein import tracing
from checkrein.harness import replay

agents.set_trace_processors([])
tracing.init(instrument="openai-agents")
model = agents.OpenAIChatCompletionsModel("gpt-4.1-mini", openai.AsyncOpenAI())
triage = agents.Agent("triage", model=model, handoffs=[agents.Agent("billing", model=model)])
def answer(question):
    return agents.Runner.run_sync(triage, question).last_agent.name
with tracing.task("shop", input="Go.") as task:
    answer("Go.")
tracing.flush()
same = replay(task.trace_id, answer)
print(same.output, same.differences)
"""
    model_server.script = [calls(("transfer_to_billing", {})), "Done."]
    assert frameworks.run("openai-agents", "-c", program).stdout == "billing []\n"


def test_an_instrumentation_that_is_missing_is_named():
    code = "from checkrein import tracing; tracing.init(instrument='crewai')"
    done = frameworks.run("openai", "-c", code, check=False)
    assert "Run `pip install openinference-instrumentation-crewai`" in done.stderr
