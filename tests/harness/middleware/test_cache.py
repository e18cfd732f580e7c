import json
import threading
import time

import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError, UnavailableError
from checkrein.evals import evaluate
from checkrein.harness import Agent, Context, ScriptedModel, control, replay, tool
from checkrein.harness.middleware import CacheStore
from checkrein.tracing import names
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.store import Store
from support.disk import files_holding
from support.model_server import Raw, calls, failure
from support.thrift import marks, models_asked, thrifty, trace_of

call = ScriptedModel.call


def obeying(*tools):
    """Makes the calls that its input lists, one list a turn, and answers with the last result."""

    def respond(messages):
        turns = json.loads(messages[0]["content"])[sum(m["role"] == "assistant" for m in messages) :]
        return [call(name, **arguments) for name, arguments in turns[0]] if turns else messages[-1]["content"]

    return Agent("clerk", model=ScriptedModel(respond), tools=tools)


def counting(**options):
    ran = []

    @tool(effect="read", cost=0.01, **{"cache_seconds": 600} | options)
    def look(page: int, size: int = 1) -> str:
        ran.append(page)
        if page < 0:
            raise LookupError("no such page")
        return f"look {len(ran)}"

    return look, ran


def looking(**arguments):
    return [[["look", arguments]]]


def test_a_cached_read_runs_once_and_costs_nothing(backend):
    look, ran = counting()
    agent = obeying(look)
    first, second = agent.run(looking(page=1, size=2), user="u1"), agent.run(looking(size=2, page=1), user="u1")
    assert (first.output, second.output, ran) == ("look 1", "look 1", [1])
    (paid,), (free,) = trace_of(first).tool_calls, trace_of(second).tool_calls
    assert (paid.cost_usd, free.cost_usd, marks([paid, free], names.CACHED)) == (0.01, 0, [None, first.trace_id])
    assert agent.run(looking(page=2), user="u1").output == "look 2"


def test_an_answer_expires(monkeypatch):
    agent, now = obeying(counting()[0]), time.time_ns
    outputs = []
    for seconds in (0, 300, 601, 900):
        monkeypatch.setattr(time, "time_ns", lambda later=seconds * 10**9: now() + later)
        outputs.append(agent.run(looking(page=1)).output)
    assert outputs == ["look 1", "look 1", "look 2", "look 2"]
    hasty, ran = counting(cache_seconds=60)
    obeying(hasty).run(looking(page=1))
    assert ran == [1]


@pytest.mark.parametrize(("shared", "runs"), [(False, 3), (True, 1)])
def test_a_result_crosses_users_only_if_the_tool_says_that_it_may(shared, runs):
    look, ran = counting(cache_shared=shared)
    for user in ("u1", "u2", None, "u1", "u2", None):
        obeying(look).run(looking(page=1), user=user)
    assert len(ran) == runs


def test_a_tool_with_a_context_has_all_of_it_in_its_cache_key():
    @tool(effect="read", cache_seconds=600)
    def look(ctx: Context) -> str:
        return ctx.deps

    def run(deps, **labels):
        return obeying(look).run(looking(), deps=deps, **labels).output

    labels = [{}, {}, {"user": "u"}, {"user": "u", "metadata": {"tenant": 2}}, {"user": "u", "conversation": "c"}]
    assert [run(str(number), **each) for number, each in enumerate(labels)] == list("01234")
    assert run("again", user="u") == "2"


def test_environments_share_nothing(monkeypatch):
    look, ran = counting(cache_shared=True)
    for env in ("staging", "live", "staging"):
        monkeypatch.setenv("CHECKREIN_ENV", env)
        obeying(look).run(looking(page=1))
    assert len(ran) == 2


def test_a_tools_error_is_not_cached():
    look, ran = counting()
    assert all("no such page" in obeying(look).run(looking(page=-1)).output for _ in range(2))
    assert ran == [-1, -1]


@pytest.mark.slow
def test_a_write_clears_its_users_reads_even_one_that_is_under_way(backend):
    state, has_read, has_written = ["old"], threading.Event(), threading.Event()

    @tool(effect="read", cache_seconds=600)
    def look() -> str:
        seen = state[0]
        has_read.set()
        assert has_written.wait(60)
        return seen

    @tool
    def change(to: str) -> str:
        state[0] = to
        return "done"

    reader, writer = obeying(look), obeying(change)
    slow = threading.Thread(target=reader.run, args=(looking(),), kwargs={"user": "u1"})
    slow.start()
    assert has_read.wait(60)
    writer.run([[["change", {"to": "new"}]]], user="u1")
    has_written.set()
    slow.join()
    assert [reader.run(looking(), user=user).output for user in ("u1", "u2")] == ["new", "new"]
    writer.run([[["change", {"to": "newer"}]]], user="u1")
    assert [reader.run(looking(), user=user).output for user in ("u1", "u2")] == ["newer", "new"]


def test_a_cached_read_still_needs_its_approval():
    look, ran = counting(approval=True)
    agent = obeying(look)
    for _ in range(2):
        waiting = agent.run(looking(page=1))
        assert waiting.status == "suspended"
        control.approve(waiting.trace_id)
        assert agent.resume(waiting.trace_id).output == "look 1"
    assert ran == [1]


@pytest.mark.slow
def test_a_hit_resumes_and_replays_after_the_cache_has_lost_it():
    look, ran = counting()

    @tool(approval=True)
    def send() -> str:
        return "sent"

    agent = obeying(look, send)
    first = agent.run(looking(page=1))
    waiting = agent.run([*looking(page=1), [["send", {}]]])
    trace_of(first)
    use(Store).prune(PruneRequest(trace_ids=[first.trace_id]))
    control.approve(waiting.trace_id)
    assert trace_of(agent.resume(waiting.trace_id)).status == "completed"
    again = replay(waiting.trace_id, agent)
    assert (again.diverged_at, again.live_calls, ran) == (None, 0, [1])
    assert agent.run(looking(page=1)).output == "look 2"


@pytest.mark.slow
def test_prune_by_user_takes_that_users_answers_off_the_disk(project):
    @tool(effect="read", cache_seconds=600)
    def look(ctx: Context) -> str:
        return f"the diagnosis of {ctx.user}"

    for user in ("ana", "bo"):
        trace_of(obeying(look).run(looking(), user=user))
    use(Store).prune(PruneRequest(users=["ana"]))
    catalog = b"".join(path.read_bytes() for path in project.glob(".checkrein/catalog*"))
    assert b"diagnosis of ana" not in catalog and b"diagnosis of bo" in catalog


@pytest.mark.parametrize(
    ("rule", "runs", "private"),
    [('redact = ["emails"]', 3, "example.com"), ("capture_content = false", 4, "Open daily")],
)
def test_no_answer_is_kept_that_the_privacy_rules_would_change(project, rule, runs, private):
    @tool(effect="read", cache_seconds=600)
    def look(page: int) -> str:
        ran.append(page)
        return ["Open daily.", "Ask bob@example.com."][page]

    (project / "checkrein.toml").write_text(f"[privacy]\n{rule}\n")
    ran, agent = [], obeying(look)
    agent.durable = False
    results = [agent.run(looking(page=page), user="ann@example.com") for page in (0, 0, 1, 1)]
    assert (trace_of(results[-1]).status, results[-1].output, len(ran)) == ("completed", "Ask bob@example.com.", runs)
    assert files_holding(project / ".checkrein", private) == []


def test_a_cache_that_is_down_fails_no_task(monkeypatch):
    def down(*_):
        raise UnavailableError("down")

    monkeypatch.setattr(CacheStore, "find", down)
    assert obeying(counting()[0]).run(looking(page=1)).output == "look 1"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cache_seconds": 5}, 'effect="read"'),
        ({"effect": "read", "cache_shared": True}, "cache_seconds"),
        ({"effect": "read", "cache_seconds": "5m"}, "a number above 0"),
        ({"effect": "read", "cache_seconds": 5, "cache_shared": True}, "may depend on the user"),
    ],
)
def test_an_unsafe_cache_is_refused(options, words):
    def look(ctx: Context) -> str: ...

    with pytest.raises(CheckreinError, match=words):
        tool(**options)(look)


@pytest.mark.slow
def test_a_cached_reply_streams_and_bills_no_tokens_or_dollars(backend, model_server):
    agent, heard = thrifty("cache: 1h"), []
    model_server.script = ["Good day.", "Other."]
    first, second = agent.run("Hi", user="u1"), agent.run("Hi", user="u1", on_text=heard.append)
    assert (second.output, heard, second.cost_usd, len(model_server.requests)) == ("Good day.", ["Good day."], 0, 1)
    trace = trace_of(second)
    assert (trace.tokens("input_tokens"), trace.tokens("output_tokens"), trace.cost_usd) == (0, 0, 0)
    assert first.cost_usd > 0 and marks(trace.model_calls, names.CACHED) == [first.trace_id]
    assert replay(second.trace_id, agent).diverged_at is None
    assert agent.run("Hi", user="u2").output == "Other."


@pytest.mark.parametrize(("settings", "asked"), [("", 3), ("cache: 1h", 2), ("cache: {ttl: 1h, shared: true}", 1)])
def test_replies_are_cached_and_shared_only_if_the_version_asks(model_server, settings, asked):
    agent = thrifty(settings)
    for user in ("u1", "u1", "u2"):
        agent.run("Hi", user=user)
    assert len(model_server.requests) == asked


def test_the_calls_in_a_cached_reply_really_run(model_server):
    sent = []

    @tool
    def send() -> str:
        sent.append(1)
        return "sent"

    agent = thrifty("cache: 1h", tools=[send])
    model_server.script = [calls(("send", {})), "Done."]
    assert [agent.run("Send").output for _ in range(2)] == ["Done.", "Done."]
    assert (len(sent), len(model_server.requests)) == (2, 2)


def test_no_failure_and_no_cut_or_empty_reply_is_cached(model_server):
    agent = thrifty("cache: 1h")
    cut = Raw(200, {"choices": [{"message": {"content": "Goo"}, "finish_reason": "length"}]})
    model_server.script = [failure(400), cut, "", "Good day.", "never"]
    assert [agent.run("Hi").output for _ in range(5)] == [None, "Goo", "", "Good day.", "Good day."]


def test_a_fallbacks_reply_is_not_cached_for_the_first_model(model_server):
    agent = thrifty("cache: 1h", fallback_models=["spare"])
    model_server.script = [failure(400), "From the spare.", "From the first."]
    assert [agent.run("Hi").output for _ in range(2)] == ["From the spare.", "From the first."]
    assert models_asked(model_server) == ["gpt-4o", "spare", "gpt-4o"]


def test_the_samples_of_one_task_do_not_share_a_reply(model_server):
    async def twice(scope):
        return [(await scope.branch().ask_model())["content"] for _ in range(2)]

    model_server.script = ["heads", "tails"]
    assert thrifty("cache: 1h", strategy=twice).run("Toss").output == ["heads", "tails"]


def test_an_evaluation_and_a_fork_neither_read_nor_fill_the_cache(model_server):
    look, ran = counting(cache_shared=True)
    agent = thrifty("cache: {ttl: 1h, shared: true}", tools=[look])
    model_server.respond = lambda sent: "ok" if sent["messages"][-1]["role"] == "tool" else calls(("look", {"page": 1}))

    def evaluated():
        evaluate(agent, [{"input": "Hi", "expected": "ok"}], scorers=["exact"], repeats=3, concurrency=1)

    evaluated()
    live = trace_of(agent.run("Hi"))
    evaluated()
    replay(live.trace_id, agent, fork=1)
    assert (len(model_server.requests), len(ran)) == (16, 8)
