import asyncio
import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, Budget, ScriptedModel, control, tool
from checkrein.harness.middleware import DailySpending
from checkrein.harness.models import ModelReply
from support.disk import files_holding
from support.in_process import checkrein

call = ScriptedModel.call


@tool(effect="read")
def look(page: int) -> str:
    return f"page {page}"


def restless(name="gpt-4o", **settings):
    """Reads page after page, and never answers."""
    return Agent(
        "reader", model=ScriptedModel(lambda sent: call("look", page=len(sent)), name=name), tools=[look], **settings
    )


@pytest.mark.parametrize(
    ("limit", "words"),
    [({"max_steps": 5}, "5 steps"), ({"max_tokens": 300}, "300 tokens"), ({"max_usd": 0.001}, "$0.001")],
)
def test_a_task_stops_at_its_limit_with_what_it_has(limit, words):
    agent = restless(**limit)
    result = agent.run("Read")
    assert result.status == "stopped" and words in result.reason
    assert 2 <= len(agent.model.requests) <= 5
    assert result.messages[-1]["role"] == "tool"  # every call has its result, so the messages can be a history


def test_an_unpriced_model_stops_a_task_that_has_a_dollar_limit():
    agent = restless(name="my-own-model", max_usd=100)
    assert "no price" in agent.run("Read").reason
    assert len(agent.model.requests) == 1


def test_a_sub_agent_spends_its_parents_steps():
    child = restless()
    parent = Agent("boss", model=ScriptedModel([call("reader", input="Read")]), tools=[child], max_steps=6)
    assert parent.run("Go").status == "stopped"
    assert len(child.model.requests) == 2


def test_a_users_daily_budget_is_shared_by_all_their_tasks(backend):
    agents = [restless(user_budget=Budget(steps=9)) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda agent: agent.run("Read", user="u1"), agents))
    steps = sum(m["role"] == "assistant" or m["content"].startswith("page") for r in results for m in r.messages)
    assert steps == 9
    assert all("9 steps for today" in result.reason for result in results)
    other = restless(user_budget=Budget(usd=0.001))
    assert "$0.001 for today" in other.run("Read", user="u2").reason
    asked = len(other.model.requests)
    other.run("Read", user="u2")
    assert len(other.model.requests) == asked > 1


def test_daily_use_is_kept_under_the_redacted_id_until_the_user_is_pruned(project):
    (project / "checkrein.toml").write_text('[privacy]\nredact = ["emails"]\n')
    agent = restless(user_budget=Budget(steps=2), durable=False)
    for _ in range(2):
        assert "2 steps for today" in agent.run("Read", user="ann@example.com").reason
    tracing.flush()
    assert [(day.steps, day.user[:13]) for day in use(DailySpending).today()] == [(2, "[redacted id_")]
    assert files_holding(project, "ann@example.com") == []
    checkrein("prune", "--user", "ann@example.com", "--yes")
    assert use(DailySpending).today() == []


def test_a_repeated_call_is_warned_of_and_then_stopped():
    agent = Agent("a", model=ScriptedModel(lambda _: call("look", page=1)), tools=[look])
    result = agent.run("Read")
    assert result.status == "stopped" and "in a loop" in result.reason
    assert [request.messages[-1]["role"] for request in agent.model.requests] == ["user", "tool", "tool", "user"]
    assert "same arguments" in agent.model.requests[-1].messages[-1]["content"]


def test_a_model_that_heeds_the_warning_completes():
    model = ScriptedModel(lambda sent: "Done" if "another way" in sent[-1]["content"] else call("look", page=1))
    assert Agent("a", model=model, tools=[look]).run("Read").status == "completed"


def test_consecutive_different_errors_count_as_a_loop():
    model = ScriptedModel(lambda sent: call("look", page=f"number {len(sent)}"))
    assert "nothing new" in Agent("a", model=model, tools=[look]).run("Read").reason


def test_polling_is_no_loop_while_the_answer_changes():
    progress = itertools.count()
    status = tool(effect="read", name="status")(lambda: f"{next(progress)}%")
    result = Agent("a", model=ScriptedModel([call("status")] * 8 + ["Done"]), tools=[status]).run("Wait")
    assert result.status == "completed" and sum(m["role"] == "user" for m in result.messages) == 1


async def hang() -> str:
    await asyncio.Event().wait()


def test_a_slow_read_is_an_error_for_the_model():
    slow = tool(effect="read")(hang)
    result = Agent("a", model=ScriptedModel([call("hang"), "Sorry"]), tools=[slow], max_step_seconds=0.2).run("Go")
    assert result.status == "completed" and "no answer within 0.2 s" in result.messages[-2]["content"]


def test_a_slow_write_waits_for_a_person():
    agent = Agent("a", model=ScriptedModel([call("hang"), "Done"]), tools=[hang], max_step_seconds=0.2)
    waiting = agent.run("Go")
    assert waiting.status == "suspended" and "may or may not" in waiting.reason
    control.approve(waiting.trace_id, result="it went through")
    assert agent.resume(waiting.trace_id).messages[-2]["content"] == "it went through"


def test_a_slow_model_is_tried_again():
    class SlowAtFirst(ScriptedModel):
        async def complete(self, request) -> ModelReply:
            reply = await super().complete(request)
            return await hang() if len(self.requests) == 1 else reply

    assert Agent("a", model=SlowAtFirst(["late", "in time"]), max_step_seconds=0.2).run("Go").output == "in time"


def test_a_task_ends_at_its_time_limit():
    result = Agent("a", model=ScriptedModel([call("hang")]), tools=[tool(effect="read")(hang)], max_seconds=0.3).run(
        "Go"
    )
    assert result.status == "stopped" and "time limit" in result.reason


def test_zero_seconds_is_a_limit_too():
    agent = restless(max_seconds=0)
    assert "time limit" in agent.run("Read").reason and not agent.model.requests


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: restless(max_usd="0.5"), "`max_usd` of the agent reader is '0.5'"),
        (lambda: restless(max_tokens=-1), "`max_tokens` of the agent reader is -1"),
        (lambda: restless(max_usd=float("nan")), "is nan"),
        (lambda: restless(user_budget=5), r"Budget\(usd="),
        (lambda: restless(retries=None), "`retries` of the agent reader is None"),
        (lambda: Budget(usd="5"), "`usd` of a Budget is '5'"),
    ],
)
def test_a_limit_that_is_not_a_number_is_refused(mistake, words):
    with pytest.raises(CheckreinError, match=words):
        mistake()


@pytest.mark.parametrize("user", [0, 7, uuid.UUID(int=7)])
def test_a_user_id_that_is_not_a_string_has_its_own_daily_budget(backend, user):
    agent = restless(user_budget=Budget(steps=2))
    for each in (None, user, str(user)):
        assert "2 steps for today" in agent.run("Read", user=each).reason
    assert len(agent.model.requests) == 2
