"""The window's budget, overflows, long tool results and large inputs."""

import re
import typing

import pytest
from pydantic import BaseModel

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.core.jsontext import to_json
from checkrein.core.messages import placed
from checkrein.harness import Agent, ModelError, Prompt, ScriptedModel, control, get_prompt, pipeline, replay, tool
from checkrein.harness.context import PAGER, count_tokens, token_budget
from checkrein.versions import Example, PromptRegistry, read_prompt_file
from support.model_server import failure
from support.windows import GAP, agent_with, chores, is_part, splits, tokens, turns

CHAT = [{"role": role, "content": f"{n} " + "talk " * 100} for n in range(20) for role in ("user", "assistant")]
LOG = "".join(f"line {n} of the log, in which little happens\n" for n in range(800))


@tool(effect="read")
def read_log() -> str:
    """Read the log."""
    return LOG


@pytest.fixture
def around():
    """Add a middleware around each turn."""
    layers = list(pipeline.TURN_MIDDLEWARE)
    yield lambda layer: pipeline.TURN_MIDDLEWARE.insert(0, layer)
    pipeline.TURN_MIDDLEWARE[:] = layers


def prompt_file(project, context):
    (path := project / "p.md").write_text(f"---\nname: p\nversion: 1.0.0\n{context}\n---\nHelp.")
    return path


def test_the_split_is_on_each_model_span_and_adds_up_to_the_request(around):
    async def remembering(scope, request, ask):
        request.messages.insert(1, placed({"role": "user", "content": "m" * 500}, "memory"))
        return await ask(request)

    around(remembering)
    prompt = Prompt("p", "1.0.0", "s" * 250, examples=[Example("q" * 50, "a" * 50)], context={"window": 8000})
    agent = Agent("a", prompt=prompt, model=ScriptedModel([ScriptedModel.call("read_log"), "ok"]), tools=[read_log])
    first, second = splits(agent.run("h" * 100).trace_id)
    assert first | {"tools": 0} == {
        **{"system": 87, "memory": 104, "tools": 0, "history": 24, "reply": 800, "window": 8000},
        **{"tokenizer": "estimate", "estimated": True},
    }
    for split, request in zip((first, second), agent.model.requests, strict=True):
        assert sum(split[part] for part in ("system", "memory", "tools", "history")) == tokens(request)


def test_an_agent_with_no_settings_has_its_split_and_takes_no_step_for_it():
    trace_id = Agent("a", instructions="Help.", model=ScriptedModel(["ok"])).run("Hi", history=CHAT).trace_id
    assert (splits(trace_id)[0]["history"] > 4000, chores(trace_id)) == (True, [])


@pytest.mark.parametrize(
    ("instructions", "shares", "rooms"),
    [
        (500, {}, [1000, 2892, 3892]),  # the instructions take 108 tokens
        (8000, {}, [1000, 2000, 3000]),
        (8000, {"memory": 5, "tools": 30}, [1000, 500, 3500]),
    ],
)
def test_a_part_has_its_share_plus_what_earlier_parts_leave_unused(around, instructions, shares, rooms):
    async def asking(scope, request, ask):
        seen.extend(token_budget(scope, request, part) for part in ("system", "memory", "tools"))
        return await ask(request)

    seen = []
    around(asking)
    agent_with(["ok"], {"window": 10_000, "shares": shares}, "s" * instructions).run("Hi")
    assert seen == [*rooms[:2], rooms[2] - count_tokens(ScriptedModel([]), to_json(PAGER.spec))]


@pytest.mark.parametrize(("params", "is_whole"), [({}, True), ({"max_tokens": 2000}, False)])
def test_history_has_all_unused_room_and_max_tokens_is_kept_free(params, is_whole):
    model = ScriptedModel(["ok"])
    Agent("a", prompt=Prompt("p", "1.0.0", "", params=params, context={"window": 5000}), model=model).run(
        "Hi", history=CHAT
    )
    assert (len(model.requests[0].messages) == 41) == is_whole
    assert tokens(model.requests[0]) <= 5000 - params.get("max_tokens", 500)


def test_the_models_own_vocabulary_decides_where_it_is_on_the_machine(monkeypatch, vocabulary):
    for name, estimated in (("gpt-4o", False), ("llama3", True)):
        model = ScriptedModel(["ok"], name=name)
        agent = Agent("a", prompt=Prompt("p", "1.0.0", "", context={"window": 8000}), model=model)
        trace_id = agent.run("Hi", history=CHAT).trace_id
        (split,) = splits(trace_id)
        assert (split["tokenizer"], split["estimated"]) == ("o200k_base", estimated)
        assert sum(len(each["content"]) for each in model.requests[0].messages) < split["history"] < 7200
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "elsewhere")  # by the estimate, nothing would be left out
    assert replay(trace_id, agent).diverged_at is None


def test_the_estimate_is_near_the_real_count_for_prose_and_for_json():
    counted_by_o200k_base = {
        "I would like to change my flight to New York, because the meeting has moved to Friday morning.": 20,
        '{"flight_number": "HAT083", "origin": "JFK", "date": "2024-05-20", "prices": {"economy": 122}}': 37,
    }
    for text, real in counted_by_o200k_base.items():
        assert count_tokens(ScriptedModel([]), text) == pytest.approx(real, rel=0.15)


def test_the_window_is_the_models_listed_one_by_default(model_server):
    trace_id = Agent("a", model="openai:gpt-4").run("Hi", history=CHAT * 3).trace_id
    (split,) = splits(trace_id)
    assert (split["window"], split["history"] < 7373) == (8192, True)


def test_instructions_that_leave_no_room_stop_the_task_with_the_reason():
    result = agent_with(["ok"], {"window": 1000}, "word " * 1000).run("Hi")
    assert result.status == "stopped"
    assert "take 1,008 of the 850 tokens" in result.reason


@pytest.mark.parametrize(
    ("complaint", "calls"),
    [
        ("This model's maximum context length is 1000 tokens. However, your messages resulted in 4300 tokens.", 2),
        ("prompt is too long: 4300 tokens > 1000 maximum", 2),
        ("This model's maximum prompt length is 1000 but the request contains 4300 tokens.", 2),
        ("input length and `max_tokens` exceed context limit: 4300 + 100 > 1000, decrease input length", 2),
        ("Please reduce the length of the messages or completion.", 3),
        ("Input is too long for requested model.", 3),
        ("This model's maximum context length is 6000 tokens.", 3),  # it counts tokens differently
    ],
)
def test_an_overflow_shrinks_the_context_and_tries_again(model_server, complaint, calls):
    model_server.respond = lambda request: failure(400, complaint) if len(request["messages"]) > 9 else "ok"
    agent = Agent("a", instructions="Help.", model="local")
    result = agent.run("Hi", history=CHAT)
    assert (result.output, len(model_server.requests)) == ("ok", calls)
    assert [each["content"] for each in model_server.requests[-1]["messages"][:3]] == ["Help.", CHAT[0]["content"], GAP]
    assert tracing.flush()
    replayed = replay(result.trace_id, agent)
    assert (replayed.output, replayed.diverged_at, len(model_server.requests)) == ("ok", None, calls)


def test_a_task_keeps_the_lower_limit_after_an_overflow():
    def respond(messages):
        if len(messages) > 30:
            return ModelError("too long", "context_overflow")
        return "ok" if len(agent.model.requests) > 5 else ScriptedModel.call("ping", n=len(agent.model.requests))

    def ping(n: int) -> str:
        return "pong"

    agent = agent_with(respond, {}, tools=[ping])
    result = agent.run("Hi", history=CHAT)
    assert (result.output, chores(result.trace_id).count("context.overflow")) == ("ok", 1)


def test_a_warning_given_at_the_step_that_overflowed_is_in_the_next_try():
    def ping() -> str:
        return "pong"

    script = [[ScriptedModel.call("ping")] * 3, ModelError("too long", "context_overflow"), "ok"]
    agent = agent_with(script, {}, tools=[ping])
    agent.run("Hi", history=CHAT)
    assert ["Try another way" in each.messages[-1]["content"] for each in turns(agent)] == [False, True, True]


def test_an_overflow_that_no_shrinking_fixes_fails_the_task():
    agent = agent_with(lambda messages: ModelError("too long", "context_overflow"), {})
    result = agent.run("Hi", history=CHAT)
    assert (result.status, result.reason) == ("failed", "ModelError: too long")
    assert 2 < len(agent.model.requests) < 8


@pytest.mark.parametrize(("context", "limit"), [({}, 2000), ({"tool_output": 900}, 900), ({"window": 3000}, 750)])
def test_a_long_result_is_cut_and_the_model_can_page_through_all_of_it(context, limit):
    def respond(messages):
        if messages[-1]["role"] == "user":
            return ScriptedModel.call("read_log")
        pages.append(messages[-1]["content"])
        if more := re.search(r"\[Output (\d+).* call (\w+) with page (\d+)\.\]$", pages[-1]):
            return ScriptedModel.call(more[2], output=int(more[1]), page=int(more[3]))
        return "Read."

    pages = []
    agent = agent_with(respond, context, tools=[read_log])
    result = agent.run("Read the log.")
    assert "".join(page.rpartition("\n[Output")[0] for page in pages) == LOG == result.messages[2]["content"]
    assert 0.85 * limit < max(count_tokens(agent.model, page) for page in pages) <= limit
    assert [len(each.tools) for each in turns(agent)[:2]] == [2 if context else 1, 2]
    assert tracing.flush()
    assert replay(result.trace_id, agent).diverged_at is None


def test_pages_outlast_a_resume_and_a_wrong_page_is_explained():
    @tool(approval=True)
    def sign() -> str:
        return "signed"

    page = lambda output, page: ScriptedModel.call("read_tool_output", output=output, page=page)  # noqa: E731
    script = [ScriptedModel.call("read_log"), ScriptedModel.call("sign"), [page(1, 5), page(1, 6), page(2, 1)], "ok"]
    agent = agent_with(script, {}, tools=[read_log, sign])
    control.approve(trace_id := agent.run("Read the log.").trace_id)
    last, no_page, no_output = (each["content"] for each in agent.resume(trace_id).messages[-4:-1])
    assert last.endswith(LOG[-50:] + "\n[Output 1, page 5 of 5.]")
    assert ("has pages 1 to 5" in no_page, "there is no output 2" in no_output) == (True, True)


class Order(BaseModel):
    total: float


@pytest.mark.parametrize(
    ("declared", "value", "told"),
    [
        (Order, Order(total=1), '{"total":1.0}'),
        (list[Order], [{"total": 2}], '[{"total":2}]'),
        (Order, {"total": "much"}, "Error: the tool ran, but its output is not what it declares: total: Input should"),
        (Order | None, None, "null"),
        (dict[str, int], "loosely declared", "loosely declared"),
        (re.Match, "of no type that pydantic knows", "of no type"),
        (typing.Any, b"\x89PNG", "Error: the tool ran, but gave 4 bytes of binary data"),
        (str, "caf\udce9.txt", "caf?.txt"),
    ],
)
def test_a_tools_output_is_validated(declared, value, told):
    def get() -> declared:
        return value

    result = agent_with([ScriptedModel.call("get"), "ok"], {}, tools=[get]).run("Get it.")
    assert result.messages[2]["content"].startswith(told)


def haystack(lines):
    return "Add up the codes.\n" + "".join(
        f"code={n} is here.\n" if n % 100 == 50 else f"Line {n} says nothing at all of note.\n" for n in range(lines)
    )


def adder(padding=0):
    def respond(messages):
        if not is_part(messages):
            return str(sum(map(int, re.findall(r"code=(\d+)", messages[-1]["content"]))))
        assert (messages[0]["content"], "Add up the codes." in messages[1]["content"]) == ("Help.", True)
        part = messages[-1]["content"].partition("<part>")[2]
        codes = " ".join(re.findall(r"code=\d+", part))
        return f"{codes} {'.' * padding * ('of the input' in messages[-1]['content'])}" if codes else "NOTHING"

    return respond


@pytest.mark.parametrize(("padding", "rounds"), [(0, 1), (500, 2)])
def test_an_input_larger_than_the_window_is_answered_by_sub_calls(padding, rounds):
    agent = agent_with(adder(padding), {"window": 2000})
    result = agent.run(haystack(2000))
    assert result.output == str(sum(range(50, 2000, 100)))
    assert max(map(tokens, agent.model.requests)) <= 1800
    assert any("notes made on it" in each.messages[-1]["content"] for each in agent.model.requests) == (rounds == 2)
    assert tracing.flush()
    replayed = replay(result.trace_id, agent)
    assert (replayed.output, replayed.diverged_at, replayed.live_calls) == (result.output, None, 0)


def test_a_large_input_is_read_in_parts_after_an_overflow_too():
    def respond(messages):
        return ModelError("too long", "context_overflow") if len(str(messages)) > 8000 else adder()(messages)

    assert agent_with(respond, {}).run(haystack(800)).output == str(sum(range(50, 800, 100)))


@pytest.mark.parametrize(
    ("context", "options", "reason", "most_calls"),
    [
        ({"depth": 1}, {}, "limit of 1 round", 25),
        ({"depth": 0}, {}, "limit of 0 rounds", 0),
        ({}, {"max_steps": 10}, "would pass the limit of 10 steps", 0),
        ({}, {"max_tokens": 3000}, "the limit of 3,000 tokens", 3),
    ],
)
def test_sub_calls_respect_their_depth_and_the_tasks_budget(context, options, reason, most_calls):
    agent = agent_with(adder(500), {"window": 2000} | context, **options)
    result = agent.run(haystack(2000))
    assert (result.status, reason in result.reason) == ("stopped", True), result.reason
    assert len(agent.model.requests) <= most_calls


def test_settings_are_part_of_a_version_and_defaults_change_no_hash(project, backend):
    plain = get_prompt(prompt_file(project, ""))
    defaults = get_prompt(prompt_file(project, "context: {shrink: sliding, shares: {history: 50}}"))
    assert defaults.content == plain.content
    path = prompt_file(project, "context: {window: 8000, shares: {memory: 0, history: 70}, pin_texts: [007]}")
    use(PromptRegistry).add(read_prompt_file(path))
    assert get_prompt("p@1.0.0").context == {"window": 8000, "shares": {"memory": 0}, "pin_texts": ["007"]}


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        ("{windw: 8000}", "context.windw: not a known name"),
        ("{window: 8k}", "context.window: Input should be a valid integer"),
        ("{window: 8}", "window must be at least 500"),
        ("{shrink: fold}", "'sliding', 'summary', 'tiers', 'relevance' or 'importance'"),
        ("{shares: {history: 90}}", "must add up to 100"),
    ],
)
def test_wrong_settings_are_refused_with_the_cause(project, context, cause):
    with pytest.raises(CheckreinError, match=re.escape(cause)):
        get_prompt(prompt_file(project, f"context: {context}"))


@pytest.mark.parametrize("rows", [44, 400])  # the first passes a page's bytes only once it is redacted
def test_a_result_that_was_paged_replays_after_redaction(project, rows):
    @tool(effect="read")
    def members() -> list:
        return [{"id": n, "mail": f"m{n}@ex.org", "paid": True} for n in range(rows)]

    (project / "checkrein.toml").write_text('[privacy]\nredact = ["emails"]\n')
    script = [ScriptedModel.call("members"), ScriptedModel.call("read_tool_output", output=1, page=2), "ok"]
    agent = agent_with(script, {}, tools=[members])
    trace_id = agent.run("Who has paid?").trace_id
    assert ("context.page" in chores(trace_id)) == (rows == 400)
    replayed = replay(trace_id, agent)
    assert (replayed.output, replayed.differences) == ("ok", [])


def cascading(model_server, instructions):
    """The cheap model's window is 8,192 tokens."""
    model_server.respond = lambda request: "unsure" if request["model"] == "gpt-4" else "ok"
    cascade = {"model": "openai:gpt-4", "check": "reply != 'unsure'"}
    return Agent("a", prompt=Prompt("p", "1.0.0", instructions, model="openai:gpt-4o", cascade=cascade))


def test_what_a_cheap_models_window_leaves_out_still_reaches_the_strong_one(model_server):
    agent = cascading(model_server, "Help.")
    result = agent.run("Hi", history=CHAT * 3)
    cheap, strong = model_server.requests
    assert (GAP in str(cheap["messages"]), len(strong["messages"])) == (True, 2 + len(CHAT) * 3)
    assert tracing.flush() and replay(result.trace_id, agent).diverged_at is None


def test_instructions_too_long_for_a_cheap_model_go_to_the_strong_one(model_server):
    assert cascading(model_server, "word " * 9000).run("Hi").output == "ok"
    assert [request["model"] for request in model_server.requests] == ["gpt-4o"]
