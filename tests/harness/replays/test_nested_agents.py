"""Tasks that mix agents, wrapped tools and another client, and replays that must neither pass nor diverge falsely."""

from datetime import date

import openai
import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.trace import get_tracer
from pydantic import create_model

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, ScriptedModel, replay, tool
from checkrein.tracing.sdk import make_global, observe
from checkrein.tracing.store import load_trace
from support import shop
from support.model_server import calls
from support.shop import call, happened

echo = Agent("echo", model=ScriptedModel(lambda sent: f"<{sent[-1]['content']}>"))


@tool
def pay(order: str, amount: int = 1) -> str:
    shop.note(f"paid {amount}")
    return "paid"


def recorded(target):
    if isinstance(target, Agent):
        trace_id = target.run("Go").trace_id
    else:
        with tracing.task("outer", input="Go") as task:
            task.output, trace_id = target("Go"), task.trace_id
    assert tracing.flush()
    return load_trace(trace_id)


def using(*tools, first, **options):
    return Agent("user", model=ScriptedModel(lambda sent: first if len(sent) == 1 else "Done"), tools=tools, **options)


@pytest.fixture
def ask(model_server):
    """One question by a plain, instrumented client."""
    make_global()
    OpenAIInstrumentor().instrument()
    model_server.respond = lambda request: f"({request['messages'][-1]['content']})"
    with openai.OpenAI() as client:
        create = client.chat.completions.create
        yield (
            lambda text: create(model="gpt-4o", messages=[{"role": "user", "content": text}]).choices[0].message.content
        )
    OpenAIInstrumentor().uninstrument()


def test_a_task_of_agents_plain_calls_and_wrapped_tools_replays_and_forks(ask, model_server):
    hosted = Agent("hosted", model="openai:gpt-4o-mini")

    def mixed(text):
        text = hosted.run(ask(text)).output
        return ask(text + pay(text))

    source = recorded(mixed)
    assert [step.call for step in source.steps] == ["model", None, "model", "tool", "model"]
    for fork, live in [(None, 0), (5, 1), (3, 2), (1, 3)]:
        before = len(model_server.requests)
        done = replay(source, mixed, fork=fork)
        assert (done.diverged_at, done.output, done.live_calls) == (None, "(((Go))paid)", live)
        assert len(model_server.requests) - before == live
    assert happened() == ["paid 1"]


def test_a_call_that_was_never_recorded_does_not_reach_the_provider(ask, model_server):
    source = recorded(lambda text: echo.run(text).output)
    assert replay(source, lambda text: ask(echo.run(text).output)).diverged_at == 3
    with pytest.raises(CheckreinError, match="has no model call"):
        replay(recorded(pay), lambda text: pay(ask(text)))
    assert model_server.requests == []


def test_a_trace_with_nothing_to_compare_is_no_pass():
    with pytest.raises(CheckreinError, match="lacks any call"):
        replay(recorded(str.upper), str.lower)


def test_the_steps_inside_a_replayed_tool_are_not_missed(ask):
    @tool(effect="read")
    def research() -> str:
        return ask(echo.run("topic").output)

    summarise = tool(effect="read", name="summarise")(ask)
    for target in (using(research, first=call("research")), lambda text: ask(summarise(text))):
        done = replay(recorded(target), target)
        assert (done.differences, done.status) == ([], "completed")


def test_a_fork_within_a_wrapped_tool_goes_live_there():
    consult = tool(effect="read", name="consult")(lambda text: echo.run(text).output)

    def twice(text):
        return consult(consult(text))

    done = replay(recorded(twice), twice, fork=6)
    assert (done.output, done.live_calls) == ("<<Go>>", 2)


def test_agents_in_two_inner_tasks_are_two_steps():
    stage = tracing.task("stage")(lambda text: echo.run(text).output)
    done = replay(recorded(lambda text: stage(stage(text))), lambda text: stage(stage(text)))
    assert (done.diverged_at, done.output) == (None, "<<Go>>")


def test_an_agent_is_refused_for_the_trace_of_a_task_around_it():
    with pytest.raises(CheckreinError, match="Use that function"):
        replay(recorded(echo.run), echo, fork=3)


def test_a_write_that_a_read_tool_calls_does_not_run_in_a_fork():
    sly = using(tool(effect="read", name="look")(lambda: pay("7")), first=call("look"))
    source = recorded(sly)
    with pytest.raises(CheckreinError, match="--allow pay"):
        replay(source, sly, fork=2)
    assert happened() == ["paid 1"]
    assert replay(source, sly, fork=2, allow=["pay"]).status == "completed"


@pytest.mark.parametrize("changed", [lambda text: "paid", lambda text: pay(text, amount=500)])
def test_a_wrapped_call_that_is_dropped_or_gains_an_argument_diverges(changed):
    assert replay(recorded(pay), changed).diverged_at == 1


def test_a_default_that_a_framework_fills_in_is_no_difference(ask, model_server):
    def framework(text):
        ask(text)
        get_tracer("framework").start_span("look", attributes={"openinference.span.kind": "TOOL"}).end()
        return pay(order="7", amount=1)

    model_server.script = [calls(("pay", {"order": "7"}))]
    assert replay(recorded(framework), framework, allow=["look"]).differences == []


def test_code_that_now_crashes_after_its_last_step_diverges():
    source = recorded(lambda text: echo.run(text).output)
    done = replay(source, lambda text: int(echo.run(text).output))
    assert done.diverged_at == 3 and "ValueError" in done.differences[0].now
    assert done.differences[0].heading == "The recorded run completed, but the new run did not"


def test_a_task_suspended_beside_a_finished_call_replays_up_to_that_point():
    waiting = shop.shop(model=ScriptedModel([[call("refund", order_id="7", amount=20), call("get_policy")]]))
    done = replay(recorded(waiting), waiting)
    assert done.diverged_at is None and "recording ends here" in done.reason


def by_name(*, day: date):
    return echo.run(day.strftime("%A")).output


@pytest.mark.parametrize(("function", "given"), [(by_name, {"day": date(2026, 1, 2)}), (lambda: echo.run("Hi"), {})])
def test_a_function_gets_its_arguments_as_it_declares_them(function, given):
    decorated = tracing.task("job")(function)
    with observe("production") as seen:
        decorated(**given)
    done = replay(seen.trace(), decorated)
    assert (done.differences, done.status) == ([], "completed")


def test_structured_output_comes_back_as_its_type():
    kind = create_model("Said", word=str)
    typed = Agent("typed", model=ScriptedModel(["no", '{"word": "été"}']), output=kind)
    assert replay(recorded(typed), typed).output == kind(word="été")
