"""The harness's overhead with an instant model, and how resume time grows with steps: python benchmarks/harness.py

A round is one model call and one tool call. checkrein's times include storing the spans. LangGraph runs untraced.
"""

import json
import os
import sqlite3
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from checkrein import tracing
from checkrein.core.messages import ToolCall, assistant_message
from checkrein.core.usage import Usage
from checkrein.harness import Agent, control, tool
from checkrein.harness.models import Model, ModelReply, ModelRequest

ROUNDS = 20
TASKS = 30
REPEATS = 5


def look(page: int) -> str:
    """Read a page."""
    return f"The text of page {page}."


class Instant(Model):
    provider, name = "openai", "gpt-4o-mini"

    def __init__(self, rounds: int, last_tool: str = "look") -> None:
        self.rounds, self.last_tool = rounds, last_tool

    async def complete(self, request: ModelRequest) -> ModelReply:
        done = len(request.messages) // 2
        call = ToolCall(f"c{done}", self.last_tool if done == self.rounds - 1 else "look", f'{{"page":{done}}}')
        return ModelReply(
            assistant_message(None, [call]) if done < self.rounds else assistant_message("Done."), Usage(9, 9)
        )


def ours(durable: bool) -> Callable[[], object]:
    agent = Agent("reader", model=Instant(ROUNDS), tools=[tool(effect="read")(look)], durable=durable)
    return lambda: agent.run("Read.")


def langgraph() -> Callable[[], object]:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langgraph.prebuilt import create_react_agent

    class InstantChat(BaseChatModel):
        _llm_type = "instant"

        def bind_tools(self, tools: Any, **options: Any) -> "InstantChat":
            return self

        def _generate(self, messages: list[Any], *others: Any, **options: Any) -> ChatResult:
            done = len(messages) // 2
            calls = [{"id": f"c{done}", "name": "look", "args": {"page": done}}] * (done < ROUNDS)
            return ChatResult(
                generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=calls))]
            )

    with warnings.catch_warnings(action="ignore"):
        graph = create_react_agent(InstantChat(), [look])
    return lambda: graph.invoke({"messages": [("user", "Read.")]}, {"recursion_limit": 100})


def milliseconds_a_round(run_task: Callable[[], object]) -> float:
    def batch() -> float:
        began = time.perf_counter()
        for _ in range(TASKS):
            run_task()
        tracing.flush()
        return (time.perf_counter() - began) * 1000 / (TASKS * ROUNDS)

    batch()  # for the imports
    return round(statistics.median(batch() for _ in range(REPEATS)), 2)


def resume(steps: int) -> dict[str, float]:
    """Time the resume of a task that waits for approval at its last tool call."""
    tools = [tool(effect="read")(look), tool(name="sign", approval=True)(look)]
    agent = Agent("reader", model=Instant(steps // 2, "sign"), tools=tools, max_steps=None)
    trace_id = agent.run("Read.").trace_id
    with sqlite3.connect(Path(os.environ["CHECKREIN_HOME"], "catalog.sqlite")) as db:
        (size,) = db.execute("SELECT sum(length(entry)) FROM journal").fetchone()
    control.approve(trace_id)
    began = time.perf_counter()
    assert agent.resume(trace_id).status == "completed"
    return {"steps": steps, "seconds": round(time.perf_counter() - began, 3), "journal_bytes_a_step": size // steps}


def measure() -> dict[str, Any]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["CHECKREIN_HOME"] = home
        rounds = {"traced": ours(durable=False), "traced_and_journalled": ours(durable=True), "langgraph": langgraph()}
        figures = {name: milliseconds_a_round(run_task) for name, run_task in rounds.items()}
        resume(10)
        return {"ms_a_round": figures, "resume": [resume(steps) for steps in (250, 500, 1000)]}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=1))
