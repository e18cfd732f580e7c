import socket
import sys
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, AnthropicModel, ModelError, OpenAIModel
from support.model_server import Raw, failure
from support.providers import ask, claude, claude_says, gpt

both = pytest.mark.parametrize("model", [gpt, claude])


def error_from(model, server, answer):
    server.script = [answer]
    with pytest.raises(ModelError) as raised:
        ask(model(server))
    return raised.value


@both
def test_which_faults_are_worth_retrying(model_server, model):
    cases = [
        *((failure(status), "unavailable", True) for status in (408, 409, 500, 502, 503, 529)),
        (failure(429), "rate_limit", True),
        (failure(402, retry_after="1"), "rate_limit", True),
        (failure(429, code="insufficient_quota"), "quota", False),
        (failure(429, code="enforced_spend_limit_reached", x_should_retry="true"), "quota", False),
        (failure(400, "Your credit balance is too low"), "quota", False),
        (failure(402), "quota", False),
        *((failure(status), "refused_key", False) for status in (401, 403)),
        (failure(400, code="context_length_exceeded"), "context_overflow", False),
        (failure(400, "prompt is too long: 210000 tokens"), "context_overflow", False),
        *((failure(status), "bad_request", False) for status in (400, 404, 413, 422)),
        (failure(500, x_should_retry="false"), "unavailable", False),
        (failure(200, "Upstream failed", 502), "unavailable", True),
        (Raw(502, "<h1>Bad gateway</h1>"), "unavailable", True),
        (Raw(200, "<h1>Sign in</h1>"), "unavailable", True),
        (Raw(200, '{"choi', {"Content-Type": "application/json"}), "unavailable", True),
        (Raw(200, {"choices": ["?"], "content": ["?"]}), "unavailable", True),
        (Raw(200, {}), "unavailable", True),
        (Raw(200, {}, cut=True), "unavailable", True),
    ]
    for answer, fault, worth_retrying in cases:
        error = error_from(model, model_server, answer)
        assert (error.fault, error.worth_retrying) == (fault, worth_retrying), answer
    assert len(model_server.requests) == len(cases)  # the SDK made no attempts of its own


@both
def test_retry_after_in_each_form(model_server, model):
    def wait(**headers):
        return error_from(model, model_server, failure(429, **headers)).retry_after

    assert wait(retry_after="7") == 7
    assert wait(retry_after="7", retry_after_ms="250") == 0.25
    assert 3500 < wait(retry_after=formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert wait(retry_after=formatdate(0, usegmt=True)) == 0
    assert wait(retry_after="soon") is wait() is None


@pytest.mark.parametrize(("model", "answer"), [(gpt, "Hi"), (claude, claude_says("Hi"))])
def test_an_agent_retries_a_rate_limit_but_not_a_spent_quota(model_server, model, answer):
    agent = Agent("quick", instructions="Be brief.", model=model(model_server))
    model_server.script = [failure(429, retry_after_ms="1"), answer, failure(429, code="insufficient_quota")]
    assert agent.run("Hello").output == "Hi"
    assert agent.run("Hello").status == "failed"
    assert len(model_server.requests) == 3


@both
def test_a_refused_connection_names_the_server_but_not_its_password(model):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"connection to {address} failed") as raised:
            ask(model(SimpleNamespace(url=f"http://me:secret@{address}/v1")))
    assert raised.value.worth_retrying
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_missing_key_names_its_variable(provider):
    with pytest.raises(CheckreinError, match=f"{provider}:some-model needs a key. Set {provider.upper()}_API_KEY"):
        Agent("quick", instructions="Be brief.", model=f"{provider}:some-model").run("Hello")


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with pytest.raises(CheckreinError, match=r"`pip install 'anthropic>=[\d.]+'`"):
        Agent("quick", instructions="Be brief.", model="anthropic:claude-sonnet-4-5").run("Hello")


def test_bad_settings_are_named():
    with pytest.raises(CheckreinError, match="must start with http"):
        OpenAIModel("gpt-4o", base_url="localhost/v1", api_key="key").check()
    with pytest.raises(CheckreinError, match='Give "5m", "1h" or None'):
        AnthropicModel("claude-sonnet-4-5", cache="2h")
