"""What an agent does with each reason that a provider gives for the end of a reply."""

import json
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from checkrein import tracing
from checkrein.harness import Agent, Guard, Prompt, control, replay, tool
from support.model_server import Raw, chunk, events
from support.providers import claude, claude_says, claude_stream, gpt
from support.tooling import stored

THOUGHT = {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rain"}}
PAY = {"type": "tool_use", "id": "toolu_1", "name": "pay", "input": {"amount": 5}}
LOOK = {"type": "tool_use", "id": "toolu_2", "name": "look", "input": {}}


class Provider(NamedTuple):
    model: object
    streams: bool

    def says(self, *blocks, reason=None):
        """Anthropic's blocks and stop reason, in this provider's form."""
        if self.model is claude:
            answer = claude_says(*blocks, stop_reason=reason or "end_turn")
            return claude_stream(answer) if self.streams else answer
        calls = [
            {"index": n, "id": b["id"], "function": {"name": b["name"], "arguments": json.dumps(b["input"])}}
            for n, b in enumerate(block for block in blocks if block in (PAY, LOOK))
        ]
        text = "".join(block for block in blocks if isinstance(block, str))
        message = {"content": text, "tool_calls": calls, "reasoning": "Hmm." if THOUGHT in blocks else None}
        usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 5}}
        if self.streams:
            return Raw(200, events(chunk(**message), chunk(reason or "stop") | usage))
        return Raw(200, {"choices": [{"message": message, "finish_reason": reason or "stop"}]} | usage)


def reasons(anthropic=(), openai=()):
    named = [(claude, each) for each in anthropic] + [(gpt, each) for each in openai]
    cases = [
        pytest.param(
            Provider(model, streams), reason, id=f"{model.__name__}-{reason}-{'stream' if streams else 'whole'}"
        )
        for model, reason in named
        for streams in (False, True)
    ]
    return pytest.mark.parametrize(("provider", "reason"), cases)


CLAUDE, GPT = Provider(claude, False), Provider(gpt, False)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(model_server, paid):
    """Makes an agent with a write and a read. `front` is what its prompt's front matter would say."""

    def make(provider, *script, approval=False, front=None, **settings):
        @tool(approval=approval)
        def pay(amount: int = 1000):
            paid.append(amount)
            return "Paid."

        @tool(effect="read")
        def look():
            return "Seen."

        model_server.script = list(script)
        prompt = Prompt("shop", "1.0.0", "Help.", **front or {})
        model = provider.model(model_server, params={"stream": provider.streams})
        return Agent("shop", prompt=prompt, model=model, tools=[pay, look], **settings)

    return make


def replays_alike(result, agent):
    assert tracing.flush()
    again = replay(result.trace_id, agent)
    return (again.diverged_at, again.live_calls, again.status, again.output) == (None, 0, result.status, result.output)


@reasons(["end_turn", "stop_sequence", "tool_use"], ["stop", "tool_calls", "function_call", "eos_token", "STOP"])
def test_a_finished_reply_is_acted_on(shop, paid, provider, reason):
    result = shop(provider, provider.says(PAY, reason=reason), provider.says("Done.", reason=reason)).run("Pay")
    assert (result.status, result.output, paid) == ("completed", "Done.", [5])


@reasons(["refusal"], ["content_filter", "sensitive", "content_filter: PROHIBITED_CONTENT"])
@pytest.mark.parametrize("blocks", [(), ("I will.", PAY)], ids=["empty", "write"])
def test_a_refusal_fails_the_task_runs_nothing_and_is_billed(shop, paid, provider, reason, blocks):
    agent = shop(provider, provider.says(*blocks, reason=reason))
    result = agent.run("Pay")
    assert (result.status, result.error.fault, result.error.is_outage, paid) == ("failed", "refusal", False, [])
    assert not any(message.get("tool_calls") for message in result.messages)
    assert [call.usage.output_tokens for call in stored(result).model_calls] == [5] and result.cost_usd > 0
    assert replays_alike(result, agent)


@pytest.mark.parametrize("streams", [False, True])
def test_openais_refusal_field_is_a_refusal(shop, streams):
    whole = {"choices": [{"message": {"content": None, "refusal": "I cannot."}, "finish_reason": "stop"}]}
    answer = Raw(200, events(chunk(refusal="I cannot."), chunk("stop")) if streams else whole)
    result = shop(Provider(gpt, streams), answer).run("Pay")
    assert (result.status, result.error.fault, result.output) == ("failed", "refusal", "I cannot.")


@reasons(["new_reason"], ["new_reason"])
def test_an_unknown_reason_is_not_taken_for_a_finished_reply(shop, paid, provider, reason):
    result = shop(provider, provider.says("Paying.", PAY, reason=reason)).run("Pay")
    assert (result.status, paid) == ("failed", []) and "new_reason" in result.reason


@reasons(["server_timeout"], ["error", "network_error", "insufficient_system_resource", "abort"])
def test_a_reply_that_the_provider_broke_off_is_an_outage(shop, paid, provider, reason):
    result = shop(provider, provider.says(PAY, reason=reason), retries=0).run("Pay")
    assert (result.status, result.error.fault, result.error.worth_retrying, paid) == ("failed", "unavailable", True, [])


@reasons(["schema_enforcement_failed"], ["function_call_filter: MALFORMED_FUNCTION_CALL"])
def test_a_reply_that_breaks_its_schema_is_discarded_and_asked_for_again(shop, paid, model_server, provider, reason):
    broken = provider.says("Oops.", PAY, reason=reason)
    agent = shop(provider, broken, provider.says("Done."), broken, broken, broken)
    result = agent.run("Pay")
    assert (result.output, len(result.messages), paid) == ("Done.", 2, [])
    assert model_server.requests[0] == model_server.requests[1] and replays_alike(result, agent)
    result = agent.run("Pay")
    assert (result.status, result.error.fault, result.output, paid) == ("failed", "bad_reply", None, [])


@reasons(["max_tokens"], ["length", "model_length"])
@pytest.mark.parametrize(("blocks", "output"), [((THOUGHT,), None), (("The answer i",), "The answer i")])
def test_a_truncated_answer_stops_the_task(shop, provider, reason, blocks, output):
    agent = shop(provider, provider.says(*blocks, reason=reason))
    result = agent.run("Think")
    assert (result.status, result.output) == ("stopped", output) and "max_tokens" in result.reason
    assert replays_alike(result, agent)


@reasons(["max_tokens"], ["length"])
def test_no_call_of_a_truncated_reply_runs(shop, paid, model_server, provider, reason):
    cut = provider.says(PAY, LOOK, reason=reason)
    agent = shop(provider, cut, provider.says(PAY), provider.says("Done."), cut, cut, cut)
    result = agent.run("Pay")
    assert (result.output, paid) == ("Done.", [5]) and "token limit" in str(model_server.requests[1]["messages"][-1])
    assert replays_alike(result, agent)
    assert (agent.run("Pay").status, paid) == ("stopped", [5])


def test_a_truncated_call_does_not_run_with_defaults_or_half_a_value(shop, paid):
    call = {"id": "1", "function": {"name": "pay", "arguments": ""}}
    bare = Raw(200, {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "length"}]})
    assert shop(GPT, bare, "No.").run("Pay").output == "No."
    half = GPT.says("Action: pay\nAction Input: 10", reason="length")
    assert shop(GPT, half, "No.", front={"tool_protocol": "react"}).run("Pay 100").output == "No."
    assert paid == []


def test_a_truncated_structured_answer_goes_back_for_repair(shop):
    class Count(BaseModel):
        count: int

    assert shop(GPT, GPT.says('{"cou', reason="length"), '{"count": 1}', output=Count).run("Go").output.count == 1


def test_a_truncated_answer_does_not_get_past_an_output_guard(shop):
    result = shop(GPT, GPT.says("Mail ann@example.com or", reason="length"), guards=[Guard.personal_data()]).run("Go")
    assert result.status == "stopped" and "ann@" not in f"{result.output} {result.messages}"


@reasons(["end_turn"], ["stop"])
def test_reasoning_with_no_answer_is_asked_for_one(shop, provider, reason):
    silent = provider.says(THOUGHT, reason=reason)
    agent = shop(provider, silent, provider.says("Done."), silent, silent, silent)
    result = agent.run("Think")
    assert result.output == "Done." and replays_alike(result, agent)
    result = agent.run("Think")
    assert (result.status, result.error.fault) == ("failed", "bad_reply")


@reasons(["tool_use"], ["tool_calls"])
def test_a_call_that_is_announced_and_absent_is_asked_for_again(shop, provider, reason):
    assert shop(provider, provider.says(reason=reason), provider.says("Done.")).run("Go").output == "Done."


@reasons(["model_context_window_exceeded"], ["model_context_window_exceeded"])
def test_a_reply_that_ran_into_the_window_shrinks_the_request(shop, paid, model_server, provider, reason):
    chat = [{"role": role, "content": "word " * 200} for _ in range(10) for role in ("user", "assistant")]
    agent = shop(provider, provider.says(PAY, reason=reason), provider.says("Done."))
    result = agent.run("Pay", history=chat)
    first, second = (len(request["messages"]) for request in model_server.requests)
    assert (result.output, paid) == ("Done.", []) and second < first and replays_alike(result, agent)


@reasons(["pause_turn", "compaction"])
def test_a_paused_turn_is_sent_back_and_continues(shop, paid, model_server, provider, reason):
    paused = [provider.says(SEARCH, reason=reason), provider.says("It ", SEARCH, reason=reason)]
    agent = shop(provider, *paused, provider.says("rains."))
    result = agent.run("Weather?")
    assert (result.status, result.output, len(result.messages)) == ("completed", "It rains.", 2)
    sent = {"role": "assistant", "content": [SEARCH, {"type": "text", "text": "It "}, SEARCH]}
    assert model_server.requests[-1]["messages"][1:] == [sent] and replays_alike(result, agent)
    model_server.respond = lambda request: paused[0]
    assert shop(provider, max_steps=None).run("Weather?").status == "stopped"


def test_a_resume_takes_the_same_path_with_no_further_call(shop, paid, model_server):
    broken, paused = CLAUDE.says(PAY, reason="schema_enforcement_failed"), CLAUDE.says(SEARCH, reason="pause_turn")
    script = broken, CLAUDE.says(THOUGHT), paused, CLAUDE.says(PAY), CLAUDE.says(PAY, reason="refusal")
    agent = shop(CLAUDE, *script, approval=True)
    waiting = agent.run("Pay")
    control.approve(waiting.trace_id)
    result = agent.resume(waiting.trace_id)
    assert (result.status, result.error.fault, paid, len(model_server.requests)) == ("failed", "refusal", [5], 5)
    assert model_server.requests[-1]["messages"][-2]["content"] == [SEARCH, PAY]


@pytest.mark.parametrize("reason", ["refusal", "schema_enforcement_failed", "pause_turn", "max_tokens", "new_reason"])
def test_the_cache_keeps_no_unfinished_reply(shop, model_server, reason):
    agent = shop(CLAUDE, CLAUDE.says("Bad", reason=reason), front={"cache": {"ttl": "1h"}})
    model_server.respond = lambda request: CLAUDE.says("Good")
    agent.run("Hi")
    result = agent.run("Hi")
    assert (result.output, len(stored(result).model_calls), result.cost_usd > 0) == ("Good", 1, True)


def test_an_early_read_of_a_refused_reply_reaches_no_model(shop, paid):
    provider = Provider(claude, True)
    result = shop(provider, provider.says(LOOK, PAY, reason="refusal"), front={"early_reads": True}).run("Pay")
    assert (result.status, paid) == ("failed", []) and "Seen." not in str(result.messages)
    assert {call.span.attributes.get("checkrein.early") for call in stored(result).tool_calls} <= {"unused"}


@pytest.mark.parametrize("reason", ["content_filter", "new_reason"])
def test_a_cascade_escalates_an_unfinished_reply(shop, paid, reason):
    agent = shop(GPT, GPT.says(PAY, reason=reason), "Done.", front={"cascade": {"model": "openai:cheap"}})
    assert (agent.run("Pay").output, paid) == ("Done.", [])


def test_a_paused_turn_stays_with_its_model(shop, model_server):
    script = GPT.says(reason="length"), CLAUDE.says(SEARCH, reason="pause_turn"), CLAUDE.says("Done.")
    assert shop(CLAUDE, *script, front={"cascade": {"model": "openai:cheap"}}).run("Go").output == "Done."


def test_a_refused_summary_does_not_replace_the_history(shop):
    chat = [{"role": role, "content": "word " * 200} for _ in range(5) for role in ("user", "assistant")]
    front = {"context": {"window": 2000, "shrink": "summary"}}
    for reason, status in (("content_filter", "failed"), ("length", "stopped")):
        assert shop(GPT, GPT.says(THOUGHT, reason=reason), front=front).run("Go", history=chat).status == status
    assert shop(GPT, GPT.says("They talked abo", reason="length"), front=front).run("Go", history=chat).output == "ok"


def test_a_guards_refused_verdict_is_an_objection(shop):
    verdict = GPT.says('{"reason": "Fine.", "grade": 1}', reason="content_filter")
    result = shop(GPT, "Hello.", verdict, guards=[Guard.judge("safety")]).run("Go")
    assert result.status == "stopped" and "refused" in result.reason


def test_a_sample_with_no_finished_move_has_no_vote(shop, paid):
    refused, cut = GPT.says(PAY, reason="content_filter"), GPT.says("4", reason="length")
    agent = shop(GPT, refused, refused, cut, cut, "42", *[refused] * 5, strategy="vote")
    assert (agent.run("Sum").output, paid) == ("42", [])
    assert agent.run("Sum").error.fault == "refusal"


def test_a_strategy_accepts_a_truncated_draft(shop):
    script = '{"steps": ["Look"]}', GPT.says("I saw th", reason="length"), '{"steps": []}', "Done."
    assert shop(GPT, *script, strategy="plan").run("Go").output == "Done."
