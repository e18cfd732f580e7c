import asyncio
import threading

import pytest
from pydantic import BaseModel

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, Context, ModelError, ScriptedModel, tool
from checkrein.tracing.store import load_trace
from support.commands import python
from support.model_server import calls, failure

call = ScriptedModel.call


def scripted(*script, **settings):
    return Agent("helper", instructions="Help.", model=ScriptedModel(script, name="gpt-4o-mini"), **settings)


def stored(result):
    assert tracing.flush()
    return load_trace(result.trace_id)


def told(result):
    return [message["content"] for message in result.messages if message["role"] == "tool"]


def test_a_task_is_one_trace_with_its_labels_content_and_the_servers_tokens(model_server, monkeypatch):
    @tool(effect="read", cost=0.5)
    def weather(ctx: Context, city: str) -> dict:
        """Today's weather."""
        return {"city": city, "for": ctx.user, "sky": ctx.deps["sky"]}

    monkeypatch.setenv("CHECKREIN_ENV", "staging")
    model_server.script = [calls(("weather", {"city": "Oslo"})), "Grey."]
    agent = Agent("forecast", instructions="You work at {{ shop }}.", model="openai:gpt-4o-mini", tools=[weather])
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    labels = {"user": "u7", "conversation": "c1", "metadata": {"tenant": "acme"}}
    deps = {"sky": "grey", "password": "hunter2"}
    result = agent.run("Oslo?", history=history, variables={"shop": "{{ 7 * 7 }}"}, deps=deps, **labels)

    first, second = model_server.requests
    assert first["messages"][:3] == [{"role": "system", "content": "You work at {{ 7 * 7 }}."}, *history]
    assert list(first["tools"][0]["function"]["parameters"]["properties"]) == ["city"]
    assert second["messages"][-1]["content"] == '{"city":"Oslo","for":"u7","sky":"grey"}'
    trace = stored(result)
    assert (result.status, result.output, trace.output) == ("completed", "Grey.", "Grey.")
    assert [(step.step, step.call) for step in trace.steps] == [(1, "model"), (2, "tool"), (3, "model")]
    assert {(step.facts["user"], step.facts["conversation"], step.facts["env"]) for step in trace.spans} == {
        ("u7", "c1", "staging")
    }
    assert trace.metadata == {"tenant": "acme"}
    assert trace.tokens("input_tokens") == sum(usage["prompt_tokens"] for usage in model_server.reported)
    assert result.cost_usd == pytest.approx(trace.cost_usd) == pytest.approx(0.5 + (1000 * 0.15 + 40 * 0.6) / 1e6)
    assert "hunter2" not in str([span.span for span in trace.spans])


def test_sync_and_async_tools_run_at_the_same_time():
    everyone = threading.Barrier(3, timeout=30)

    def blocking(n: int) -> int:
        everyone.wait()
        return n

    async def waiting() -> str:
        await asyncio.to_thread(everyone.wait)
        return "three"

    agent = scripted([call("blocking", n=1), call("waiting"), call("blocking", n="2")], "ok", tools=[blocking, waiting])
    assert told(agent.run("Go")) == ["1", "three", "2"]


def test_a_tools_errors_go_back_to_the_model_shortened():
    def divide(a: int, b: int) -> float:
        raise ZeroDivisionError("x" * 10_000)

    asked = [call("divide", a=1, b=0), call("divide", a="one"), call("multiply")]
    result = scripted(asked, "Sorry.", tools=[divide]).run("Go")
    crash, invalid, unknown = told(result)
    assert result.status == "completed"
    assert crash.startswith("Error: ZeroDivisionError") and len(crash) <= 500
    assert "a: Input should be a valid integer" in invalid and "b: Field required" in invalid
    assert "The tools are: divide" in unknown
    assert all(step.error for step in stored(result).tool_calls)


def test_run_works_inside_a_running_event_loop():
    async def notebook_cell():
        return scripted("Hello").run("Hi")

    assert asyncio.run(notebook_cell()).output == "Hello"


def test_each_attempt_is_a_span_of_the_same_step(model_server):
    model_server.script = [failure(503, retry_after="0"), failure(429, retry_after_ms="1"), "Up again."]
    result = Agent("a", instructions="Help.", model="gpt-4o-mini").run("Hi")
    assert result.output == "Up again."
    assert [(span.step, bool(span.error)) for span in stored(result).model_calls] == [(1, True), (1, True), (1, False)]


def test_a_permanent_error_is_not_retried_and_fails_the_task(model_server):
    model_server.script = [failure(429, code="insufficient_quota")]
    result = Agent("a", instructions="Help.", model="gpt-4o-mini").run("Hi")
    assert (result.status, len(model_server.requests), stored(result).status) == ("failed", 1, "failed")
    assert result.error.fault == "quota"


def test_a_fallback_model_answers_and_is_billed_as_itself():
    spare = ScriptedModel(["From the spare."], name="gpt-4o")
    result = scripted(*[ModelError("down", retry_after=0)] * 2, retries=1, fallback_models=[spare]).run("Hi")
    trace = stored(result)
    assert result.output == "From the spare."
    assert [span.facts["request_model"] for span in trace.model_calls] == ["gpt-4o-mini", "gpt-4o-mini", "gpt-4o"]
    assert result.cost_usd == pytest.approx(trace.model_calls[-1].cost_usd)


def test_an_unpriced_model_costs_none_and_not_zero():
    assert Agent("a", model=ScriptedModel(["Hi"], name="my-own-model")).run("Hi").cost_usd is None


def test_a_sub_agent_is_a_step_that_shares_the_tasks_deps_and_bill():
    def secret(ctx: Context) -> str:
        return ctx.deps

    clerk = Agent("clerk", model=ScriptedModel([call("secret"), "It is 42."], name="gpt-4o"), tools=[secret])
    result = scripted(call("clerk", input="Find it"), "42", tools=[clerk], deps=lambda: "forty-two").run("What?")
    trace = stored(result)
    assert [(step.facts["step"], step.facts["agent"]) for step in trace.steps] == [
        *[("1", "helper"), ("2", "clerk"), ("2.1", "clerk"), ("2.2", "clerk"), ("2.3", "clerk"), ("3", "helper")]
    ]
    assert trace.tool_calls[0].result == "forty-two"
    assert result.cost_usd == pytest.approx(trace.cost_usd)


class City(BaseModel):
    name: str
    people: int


def test_structured_output_is_repaired():
    agent = scripted('{"name": "Oslo"}', 'Here:\n```json\n{"name": "Oslo", "people": 700000}\n```', output=City)
    assert agent.run("A city").output == City(name="Oslo", people=700_000)
    assert agent.model.requests[0].output_schema["required"] == ["name", "people"]
    assert "people: Field required" in agent.model.requests[1].messages[-1]["content"]


def test_output_that_never_fits_fails_the_task():
    result = scripted("no", "no", "still no", output=City).run("A city")
    assert (result.status, result.output) == ("failed", "still no")
    assert "no valid City" in result.reason


def test_streaming_and_a_forced_tool(model_server):
    def ping() -> str:
        return "pong"

    model_server.script = [calls(("ping", {})), "All is well here."]
    pieces = []
    result = Agent("a", model="gpt-4o-mini", tools=[ping], tool_choice="ping").run("Hi", on_text=pieces.append)
    assert "".join(pieces) == result.output == "All is well here."
    assert [request.get("tool_choice") for request in model_server.requests] == [
        {"type": "function", "function": {"name": "ping"}},
        None,
    ]
    assert all(0 < span.facts["first_token_ms"] <= span.duration_ms for span in stored(result).model_calls)


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (Agent("a", instructions="Hi", model="openai:gpt-4o"), "OPENAI_API_KEY"),
        (Agent("a", instructions="Hi"), "has no model"),
        (Agent("a", prompt="support@2.0.0"), "checkrein prompts add"),
        (Agent("a", instructions="At {{ shop }}", model=ScriptedModel([])), "'shop' is undefined"),
    ],
)
def test_a_configuration_error_raises_and_says_how_to_fix_it(agent, words):
    with pytest.raises(CheckreinError, match=words):
        agent.run("Hi")


def test_an_agents_process_loads_nothing_heavy():
    source = """
        import sys
        from checkrein import tracing
        from checkrein.harness import Agent, ScriptedModel
        Agent("a", instructions="Help.", model=ScriptedModel(["Hi"])).run("Hi")
        assert tracing.flush()
        print(*{"streamlit", "scipy", "pandas", "duckdb", "pyarrow", "openai"} & set(sys.modules))
    """
    assert python(source).stdout.strip() == ""


def test_the_tool_decorator_and_get_prompt_load_nothing_heavy():
    source = """
        import sys
        from checkrein.harness import get_prompt, tool
        assert tool(lambda: 1, name="one")() == 1
        print(*{"duckdb", "pyarrow", "pandas", "numpy", "grpc", "streamlit", "openai"} & set(sys.modules))
    """
    done = python(source)
    assert (done.returncode, done.stdout.strip()) == (0, "")


def test_one_fallback_model_needs_no_list(model_server):
    down = ScriptedModel([ModelError("no credit", "quota")])
    assert Agent("a", model=down, fallback_models="openai:gpt-4o").run("Hi").status == "completed"
    assert [each["model"] for each in model_server.requests] == ["gpt-4o"]
