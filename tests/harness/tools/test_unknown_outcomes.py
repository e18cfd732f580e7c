"""A function that writes, and whose own request gets no answer."""

import json
import urllib.request

import httpx
import pytest

from checkrein import tracing
from checkrein.harness import control, replay, tool
from support.model_server import ModelServer, Raw, failure
from support.tooling import call, scripted, told


@pytest.fixture
def bank():
    with ModelServer() as server:
        server.respond = lambda request: Raw(200, {"paid": request["amount"]})
        yield server


def with_httpx(url, body):
    return httpx.post(url, json=body).raise_for_status().text


def with_urllib(url, body):
    try:
        with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        error.close()
        raise RuntimeError("The bank failed.") from error


def payer(bank, post=with_httpx, amounts=(5, 5), effect="write", **settings):
    @tool(effect=effect)
    def pay(amount: int):
        return post(bank.url, {"amount": amount})

    return scripted(*(call("pay", amount=amount) for amount in amounts), "Done.", tools=[pay], **settings)


@pytest.mark.parametrize(
    ("post", "answer"), [(with_httpx, failure(504)), (with_httpx, Raw(200, {}, cut=True)), (with_urllib, failure(502))]
)
def test_it_is_not_repeated_until_a_person_says_so(bank, post, answer):
    bank.script, agent = [answer], payer(bank, post)
    waiting = agent.run("Pay")
    assert (waiting.status, len(bank.requests)) == ("suspended", 1)
    assert "may or may not have taken effect" in told(waiting)[0]
    control.approve(waiting.trace_id, result="It was paid.")
    result = agent.resume(waiting.trace_id)
    assert (result.output, told(result)[1], len(bank.requests)) == ("Done.", "It was paid.", 1)
    assert tracing.flush()
    assert replay(result.trace_id, agent).diverged_at is None


def test_a_person_may_have_it_run_again(bank):
    bank.script, agent = [failure(504)], payer(bank)
    waiting = agent.run("Pay")
    control.approve(waiting.trace_id, again=True)
    assert (agent.resume(waiting.trace_id).output, len(bank.requests)) == ("Done.", 2)


def test_a_task_that_cannot_wait_is_refused_the_repeat(bank):
    bank.script = [failure(504)]
    result = payer(bank, durable=False).run("Pay")
    assert (result.status, len(bank.requests)) == ("completed", 1) and "was not repeated" in told(result)[1]


@pytest.mark.parametrize(
    ("answer", "settings"),
    [(failure(429), {}), (failure(504), {"amounts": (5, 6)}), (failure(504), {"effect": "idempotent"})],
    ids=["refused", "another call", "idempotent"],
)
def test_other_calls_still_run(bank, answer, settings):
    bank.script = [answer]
    assert (payer(bank, **settings).run("Pay").status, len(bank.requests)) == ("completed", 2)
