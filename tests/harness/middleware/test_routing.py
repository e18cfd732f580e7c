import pytest
from pydantic import BaseModel

from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, control, get_prompt, replay, tool
from checkrein.tracing import names
from support.in_process import checkrein
from support.model_server import Raw, calls, failure
from support.thrift import CHEAP, STRONG, marks, models_asked, prompt_file, thrifty, trace_of

ROUTES = """routes:
  - {when: "metadata.tier == 'gold' or user == 'boss'", model: gpt-4o}
  - {when: "'prove' in input", model: o3}
  - {when: "input_tokens < 100 and turn == 1", model: gpt-4o-mini}"""
CASCADE = """cascade: {model: gpt-4o-mini, check: "'not sure' not in reply"}"""


@tool(effect="read")
def look(page: int) -> str:
    return f"page {page}"


@tool(approval=True)
def send() -> str:
    return "sent"


def test_the_first_rule_that_holds_picks_the_model_of_each_turn(model_server):
    agent = thrifty(ROUTES, tools=[look])
    model_server.script = [calls(("look", {"page": 1}))]
    routed = agent.run("Hi")
    agent.run("Hi " * 400)
    agent.run("prove it")
    agent.run("prove it", metadata={"tier": "gold"})
    agent.run("Hi", user="boss")
    assert models_asked(model_server) == [CHEAP, STRONG, STRONG, "o3", STRONG, STRONG]
    assert marks(trace_of(routed).model_calls, names.ROUTE) == ["input_tokens < 100 and turn == 1", None]
    again = replay(routed.trace_id, agent)
    assert (again.diverged_at, again.live_calls) == (None, 0)


def test_a_routed_turn_skips_the_cascade(model_server):
    thrifty(f"{ROUTES}\n{CASCADE}").run("Hi", user="boss")
    assert models_asked(model_server) == [STRONG]


def test_a_cheap_reply_that_passes_is_the_answer(model_server):
    heard, model_server.script = [], ["It is four."]
    result = thrifty(CASCADE).run("2 + 2?", on_text=heard.append)
    assert (result.output, heard, models_asked(model_server)) == ("It is four.", ["It is four."], [CHEAP])


def test_a_failed_check_goes_to_the_strong_model_and_both_are_billed(model_server):
    heard, model_server.script = [], ["I am not sure.", "Four."]
    result = thrifty(CASCADE).run("2 + 2?", on_text=heard.append)
    assert (result.output, heard, models_asked(model_server)) == ("Four.", ["Four."], [CHEAP, STRONG])
    assert model_server.requests[0]["messages"] == model_server.requests[1]["messages"]
    assert "not sure" not in str(result.messages)
    both = (200 * 0.15 + 20 * 0.6 + 200 * 2.5 + 20 * 10) / 1e6
    trace = trace_of(result)
    assert (result.cost_usd, trace.cost_usd) == pytest.approx((both, both))
    assert "it fails the check" in str([step.output for step in trace.steps])


class Sum(BaseModel):
    total: int


@pytest.mark.parametrize(
    ("cheap", "options"),
    [
        ("", {}),
        (failure(400), {}),
        (Raw(200, {"choices": [{"message": {"content": "Fo"}, "finish_reason": "length"}]}), {}),
        (calls(("guess", {})), {}),
        (calls(("look", {"page": 1}), ("look", {"page": "first"})), {}),
        ("Four.", {"tool_choice": "look"}),
        ("Four.", {"output": Sum}),
        ("Four.", {"accept": lambda reply, input: reply.isdigit() and input}),
        (calls(("look", {"page": 1})), {"accept": lambda calls: calls[0]["arguments"]["page"] > 1}),
        ("Four.", {"accept": lambda reply: int(reply)}),
    ],
)
def test_other_problems_also_escalate_to_the_strong_model(model_server, cheap, options):
    model_server.script = [cheap, '{"total": 4}']
    result = thrifty("cascade: gpt-4o-mini", tools=[look], **options).run("2 + 2?")
    assert (result.status, models_asked(model_server)) == ("completed", [CHEAP, STRONG])
    assert not trace_of(result).tool_calls


@pytest.mark.slow
def test_a_cascade_resumes_and_replays_without_checking_again(backend, model_server):
    verdicts, heard = [False, True, True], []
    agent = thrifty("cascade: gpt-4o-mini", tools=[look, send], accept=lambda: verdicts.pop(0))
    sending = calls(("send", {})) | {"content": "Sending."}
    model_server.script = ["Hm.", calls(("look", {"page": 1})), sending, "Sent."]
    waiting = agent.run("Send it")
    control.approve(waiting.trace_id)
    done = agent.resume(waiting.trace_id, on_text=heard.append)
    assert (done.output, heard, models_asked(model_server)) == ("Sent.", ["Sent."], [CHEAP, STRONG, CHEAP, CHEAP])
    assert trace_of(done).cost_usd == pytest.approx(done.cost_usd)
    again = replay(done.trace_id, agent)
    assert (again.output, again.diverged_at, again.live_calls) == ("Sent.", None, 0)


@pytest.mark.slow
def test_a_persons_instruction_reaches_both_models_once(model_server):
    agent = thrifty(CASCADE, tools=[send])
    model_server.script = [calls(("send", {})), "I am not sure.", "Voilà."]
    waiting = agent.run("Send it")
    control.approve(waiting.trace_id)
    control.instruct(waiting.trace_id, "Answer in French.")
    trace_of(agent.resume(waiting.trace_id))
    assert [str(request).count("in French") for request in model_server.requests] == [0, 1, 1]
    assert replay(waiting.trace_id, agent).diverged_at is None


@pytest.mark.slow
def test_the_settings_belong_to_the_version(backend):
    thrifty(f"{ROUTES}\n{CASCADE}\ncache: 1h\nearly_reads: true")
    registered = get_prompt("thrifty@1.0.0")
    assert (registered.cache, registered.early_reads, len(registered.routes)) == ({"ttl": "1h"}, True, 3)
    assert "not sure" in checkrein("prompts", "show", "thrifty@1.0.0").stdout
    assert get_prompt(prompt_file("early_reads: false\nroutes: []")).ref == get_prompt(prompt_file()).ref


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("cache: 60", "cache.ttl.*not a length of time"),
        ("routes: [{when: 'tokens < 5', model: m}]", "routes.0.when.*uses tokens.*input_tokens"),
        ("routes: [{when: 'turn <', model: m}]", "not a Jinja expression"),
        ("routes: [{when: 'turn | huge', model: m}]", "No filter named 'huge'"),
        ("routes: [{when: 'reply', model: m}]", "uses reply"),
        ("cascade: {check: reply}", "cascade.model"),
    ],
)
def test_a_bad_setting_is_named_when_the_file_is_read(settings, words):
    with pytest.raises(CheckreinError, match=f"thrifty.md.*{words}"):
        get_prompt(prompt_file(settings))


def test_a_rule_that_cannot_be_evaluated_says_so(model_server):
    with pytest.raises(CheckreinError, match=r"metadata\.seats > 5.*default"):
        thrifty("routes: [{when: 'metadata.seats > 5', model: m}]").run("Hi")


def test_the_cheap_models_key_is_checked_up_front(model_server):
    with pytest.raises(CheckreinError, match="ANTHROPIC_API_KEY"):
        Agent("a", prompt=prompt_file("cascade: anthropic:claude-haiku-4-5")).check()
