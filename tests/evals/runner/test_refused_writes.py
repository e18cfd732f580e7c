"""A refused write ends an evaluation, whoever catches the refusal."""

import contextlib
import threading

import pytest

from checkrein.core.errors import CheckreinError
from checkrein.evals import evaluate
from checkrein.harness import tool
from support.model_server import calls

CASES = [{"input": f"Refund order {n}", "expected": "refunded"} for n in range(3)]
refunds = []


@tool
def refund(order_id: str) -> str:
    """Refund an order."""
    refunds.append(order_id)
    return "refunded"


@pytest.fixture(autouse=True)
def _no_refunds():
    refunds.clear()


@pytest.mark.slow
def test_the_openai_agents_sdk_cannot_swallow_a_refusal(model_server):
    import agents
    from openai import AsyncOpenAI

    def respond(request):
        last = request["messages"][-1]
        return last["content"] if last["role"] == "tool" else calls(("refund", {"order_id": "1"}))

    async def answer(question):
        model = agents.OpenAIChatCompletionsModel("gpt-4o-mini", AsyncOpenAI())
        agent = agents.Agent("support", model=model, tools=[agents.function_tool(refund)])
        result = await agents.Runner.run(agent, question, run_config=agents.RunConfig(tracing_disabled=True))
        return result.final_output

    model_server.respond = respond
    with pytest.raises(CheckreinError, match=r"refund did not run, because it may write.*--allow refund"):
        evaluate(answer, CASES)
    assert refunds == []
    assert evaluate(answer, CASES, allow=["refund"]).scores["exact"].mean == 1


def catches(question):
    with contextlib.suppress(BaseException):
        return refund("1")


def raises_its_own_error(question):
    if not catches(question):
        raise RuntimeError("the tool failed")


def catches_on_a_thread(question):
    thread = threading.Thread(target=catches, args=[question])
    thread.start()
    thread.join()


@pytest.mark.parametrize("target", [catches, raises_its_own_error, catches_on_a_thread])
def test_a_refusal_that_the_target_catches_is_an_error_and_not_a_score(target):
    with pytest.raises(CheckreinError, match="refund did not run, because it may write"):
        evaluate(target, CASES)
    assert refunds == []
