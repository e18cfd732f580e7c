import asyncio
from pathlib import Path

import pytest

from checkrein.core.errors import CheckreinError
from checkrein.core.token_bucket import TokenBucket
from checkrein.harness import Agent, replay
from checkrein.harness.middleware import rate_limits
from checkrein.tracing import names
from support.commands import python
from support.model_server import failure
from support.thrift import marks, thrifty, trace_of


@pytest.fixture
def waits(monkeypatch):
    """Freeze the buckets' clock, and record each wait instead of sleeping."""
    noted = []

    async def sleep(seconds):
        noted.append(round(seconds, 3))

    monkeypatch.setattr(rate_limits, "sleep", sleep)
    monkeypatch.setattr(rate_limits, "time", type("Clock", (), {"time": lambda: 1e9}))
    return noted


def limit(name="openai", **limits):
    lines = [f'[rate_limits."{name}"]', *(f"{what}_per_minute = {most}" for what, most in limits.items())]
    Path("checkrein.toml").write_text("\n".join(lines))


def test_a_bucket_refills_at_its_rate_and_never_past_its_size():
    bucket = TokenBucket(per_minute=60, size=60)
    bucket.take(70, now=100)
    assert [bucket.wait(now) for now in (100, 104, 110, 999)] == [10, 6, 0, 0]
    bucket.take(61, now=999)
    assert bucket.wait(999) == 1


def test_requests_past_the_limit_wait_their_turn_and_say_so(model_server, waits):
    limit(requests=2)
    agent = Agent("a", model="gpt-4o")

    async def together():
        return await asyncio.gather(*(agent.arun("Hi") for _ in range(4)))

    results = asyncio.run(together())
    assert waits == [30, 60]
    noted = [marks(trace_of(each).model_calls, names.RATE_WAIT_SECONDS)[0] for each in results]
    assert sorted(filter(None, noted)) == [30, 60]
    assert replay(results[3].trace_id, agent).diverged_at is None
    assert waits == [30, 60]


def test_tokens_count_as_the_provider_reports_them(model_server, waits):
    limit(tokens=600)
    model_server.usage = lambda request: {"prompt_tokens": 500, "completion_tokens": 200}
    for _ in range(2):
        Agent("a", model="gpt-4o").run("Hi")
    assert waits == [pytest.approx(10 + 0.8, abs=0.3)]  # the 100 overdrawn, plus the next request's estimate


def test_a_request_larger_than_the_limit_goes_when_the_bucket_is_full(model_server, waits):
    limit(tokens=50)
    assert (Agent("a", model="gpt-4o").run("word " * 500).status, waits) == ("completed", [])


def test_a_failed_attempt_takes_a_request_and_no_tokens(model_server, waits):
    limit(requests=2, tokens=300)
    model_server.script = [failure(429, retry_after="0")] * 2
    assert (Agent("a", model="gpt-4o").run("word " * 200).status, waits) == ("completed", [30])


@pytest.mark.parametrize(("name", "held"), [("anthropic", 0), ("127.0.0.1", 2), ("openai:gpt-4o", 1), ("openai", 2)])
def test_a_limit_is_of_a_provider_a_host_or_a_model(model_server, waits, name, held):
    limit(name, requests=1)
    for model in ("gpt-4o", "gpt-4o", "gpt-4o-mini"):
        Agent("a", model=model).run("Hi")
    assert len(waits) == held


def test_a_cached_reply_takes_nothing(model_server, waits):
    limit(requests=1)
    agent = thrifty("cache: 1h")
    assert ([agent.run("Hi").output for _ in range(3)], waits) == (["ok"] * 3, [])


def test_a_cancelled_wait_returns_what_it_took_from_the_bucket(model_server, waits, monkeypatch):
    async def cancelled(seconds):
        waits.append(seconds)
        raise asyncio.CancelledError

    limit(requests=1)
    monkeypatch.setattr(rate_limits, "sleep", cancelled)
    Agent("a", model="gpt-4o").run("Hi")
    for _ in range(2):
        with pytest.raises(asyncio.CancelledError):
            Agent("a", model="gpt-4o").run("Hi")
    assert (waits, len(model_server.requests)) == ([60, 60], 1)


@pytest.mark.slow
def test_processes_share_a_bucket_and_a_task_stops_at_its_time_limit(backend, model_server):
    limit(tokens=100)
    model_server.usage = lambda request: {"prompt_tokens": 100_000, "completion_tokens": 1}
    python("from checkrein.harness import Agent; Agent('a', model='gpt-4o').run('Hi')")
    result = Agent("a", model="gpt-4o", max_seconds=1).run("Hi")
    assert (result.status, len(model_server.requests)) == ("stopped", 1)


def test_a_limit_of_zero_is_refused(model_server):
    limit(requests=0)
    with pytest.raises(CheckreinError, match=r"rate_limits\.openai\.requests_per_minute"):
        Agent("a", model="gpt-4o").run("Hi")
