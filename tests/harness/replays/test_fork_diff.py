"""`checkrein diff` between a trace and its forks."""

import pytest
from openai import OpenAI

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.harness import Agent, Prompt, ScriptedModel, replay, tool
from checkrein.harness.replays import StepDifference
from checkrein.tracing import names
from checkrein.tracing.genai import encode_output
from checkrein.versions import PromptRegistry
from support import shop
from support.in_process import checkrein, checkrein_json
from support.model_server import calls
from support.spans import NOON, call, keep, task, tool_call, trace_id


def test_a_typed_result_is_marked_as_replaced():
    source = shop.completed_task().trace_id
    fork = replay(source, shop.agent, fork=3, result="No refunds.").trace_id
    found = checkrein_json("diff", source, fork)
    assert [step["new"] for step in found["steps"] if step["new_replaced"] or step["old_replaced"]] == [3]
    assert "3. (replaced) get_policy" in checkrein("diff", source, fork).stdout
    assert checkrein("trace", fork).stdout.count("replaced") == 1


def test_a_fork_with_another_prompt_diverges_no_earlier_than_its_step():
    for version, template in (("1.0.0", "Be strict."), ("1.1.0", "Be generous.")):
        use(PromptRegistry).add(Prompt("shop", version, template))
    agent = shop.shop(prompt="shop@1.0.0")
    source = shop.completed_task(agent).trace_id
    fork, twin = (replay(source, agent, fork=7, prompt=f"shop@{version}").trace_id for version in ("1.1.0", "1.0.0"))
    for sides in ((source, fork), (fork, source), (twin, fork)):
        found = checkrein_json("diff", *sides)
        assert (found["diverged_at"], found["differences"][0]["what"]) == (7, "the system prompt")
        assert [step["same"] for step in found["steps"]] == [True] * 7


@pytest.mark.parametrize(("step", "first_changed"), [(4, 2), (5, 5)])
def test_a_fork_does_not_diverge_at_the_steps_of_an_agent_in_a_tool(step, first_changed):
    found_words, answers = iter(["Found.", "Lost."]), iter(["Done.", "Changed."])
    helper = Agent("helper", instructions="Look.", model=ScriptedModel(lambda _: next(found_words)))

    @tool(effect="read")
    async def ask() -> str:
        return (await helper.arun("Look.")).output

    model = ScriptedModel(lambda sent: next(answers) if sent[-1]["role"] == "tool" else ScriptedModel.call("ask"))
    agent = Agent("boss", instructions="Ask.", model=model, tools=[ask])
    source = agent.run("Go.").trace_id
    tracing.flush()
    found = checkrein_json("diff", source, replay(source, agent, fork=step).trace_id)
    assert found["diverged_at"] == step
    assert next(each["old"] for each in found["steps"] if not each["same"]) == first_changed


def test_a_fork_of_another_frameworks_agent_diverges_at_its_replaced_result(model_server):
    instructions = ["Be strict."]

    @tool(effect="read")
    def look() -> str:
        return "Lost."

    @tracing.task("support")
    def answer(question):
        messages = [{"role": "system", "content": instructions[0]}, {"role": "user", "content": question}]
        OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
        return look()

    tracing.init()
    model_server.script = [calls(("look", {}))]
    answer("Where is it?")
    tracing.flush()
    source = checkrein_json("traces")[0]["trace_id"]
    instructions[0] = "Be generous."
    assert checkrein_json("diff", source, replay(source, answer, fork=2).trace_id)["diverged_at"] is None
    found = checkrein_json("diff", source, replay(source, answer, fork=2, result="Found.").trace_id)
    assert (found["diverged_at"], [step["new_replaced"] for step in found["steps"]]) == (2, [False, True])


def test_a_failed_call_shows_its_error_beside_long_arguments_and_a_partial_reply():
    partial = {names.OUTPUT_MESSAGES: encode_output({"role": "assistant", "content": "It is"})}
    long = {names.TOOL_ARGUMENTS: '{"text": "' + "word " * 40 + '"}'}
    traceback = '\nTraceback (most recent call last):\n  File "a.py", line 1, in look\nKeyError: 7'
    keep(
        *(task(1), call(1, more=partial), tool_call(1, 3, "look", more=long, start=NOON + 1)),
        *(task(2), call(2, more=partial, status_code=2, status_message="Overloaded")),
        tool_call(2, 3, "look", more=long, start=NOON + 1, status_code=2, status_message=f"NoSuchOrder{traceback}"),
    )
    shown = checkrein("diff", trace_id(1), trace_id(2)).stdout
    assert "diverge at step 1" in shown and "+error: Overloaded" in shown
    assert "error: NoSuchOrder" in shown and "a.py" not in shown
    assert checkrein_json("diff", trace_id(1), trace_id(2))["steps"][0]["new_error"] == "Overloaded"


def test_the_parts_of_a_difference_are_separated():
    lines = StepDifference(1, "the system prompt", "\n".join("abcdefg"), "\n".join("AbcdefG")).lines()
    assert lines == ["-a", "+A", " b", "@@ unchanged lines @@", " f", "-g", "+G"]
