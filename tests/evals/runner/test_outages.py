"""A provider's error is an outage or the agent's failure, and the same one whatever the agent is built on."""

import contextlib

import pytest
from opentelemetry import trace

from checkrein.evals import evaluate
from checkrein.harness import Agent, ModelError
from support.model_server import Raw
from support.provider_errors import MISTAKES, OUTAGES
from support.providers import claude, gpt

ERRORS = OUTAGES | MISTAKES


def with_openai(server):
    import openai

    client = openai.OpenAI(max_retries=0)
    return lambda question: client.chat.completions.create(model="m", messages=[{"role": "user", "content": question}])


def with_anthropic(server):
    import anthropic

    client = anthropic.Anthropic(base_url=server.url, api_key="k", max_retries=0)
    return lambda question: client.messages.create(
        model="m", messages=[{"role": "user", "content": question}], max_tokens=1
    )


def with_pydantic_ai(server):
    """Its error without the SDK's behind it, as for a provider whose SDK is unknown."""
    from pydantic_ai.exceptions import ModelHTTPError

    def answer(question):
        _, error = ERRORS[question]
        raise ModelHTTPError(error.status, "m", error.body)

    return answer


def with_langchain(server):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", max_retries=0)
    return lambda question: model.invoke(question)


def that_catches_the_error(server):
    ask = with_openai(server)

    def answer(question):
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
        with (
            contextlib.suppress(Exception),
            trace.get_tracer("app").start_as_current_span("chat", None, attributes=attributes),
        ):
            ask(question)
        raise RuntimeError("Sorry.")

    return answer


def with_the_harness(server):
    return Agent("a", model=gpt(server), retries=0)


@pytest.mark.parametrize("model", [gpt, claude])
def test_each_provider_error_is_classified(model_server, model):
    agent, faults = Agent("a", model=model(model_server), retries=0), {}
    for name, (_, answer) in ERRORS.items():
        model_server.respond = lambda request, answer=answer: answer
        error = agent.run("Hi").error
        assert isinstance(error, ModelError)
        faults[name] = error.fault
    assert faults == {name: fault for name, (fault, _) in ERRORS.items()}


@pytest.mark.parametrize(
    "target",
    [
        with_the_harness,
        with_openai,
        with_anthropic,
        that_catches_the_error,
        pytest.param(with_pydantic_ai, marks=pytest.mark.slow),
        pytest.param(with_langchain, marks=pytest.mark.slow),
    ],
)
def test_an_outage_is_missing_and_any_other_error_is_a_failure(model_server, target):
    # A span has only the exception's message, and these are told by another field.
    untold = (
        ("anthropic hold", "gemini key", "xai key", "relayed", "moderation") if target is that_catches_the_error else ()
    )
    answers, ask = {name: answer for name, (_, answer) in ERRORS.items()}, target(model_server)
    model_server.respond = lambda request: answers[request["messages"][-1]["content"]]
    run = evaluate(ask, [{"id": name, "input": name, "expected": "Hi"} for name in ERRORS if name not in untold])
    outcomes = {trial.case: trial.outcome for trial in run.trials}
    assert outcomes == {name: "missing" if name in OUTAGES else "failed" for name in ERRORS if name not in untold}


@pytest.mark.slow
def test_bedrocks_throttling_is_an_outage_and_another_services_is_not(model_server):
    import boto3
    from botocore.config import Config

    def client(service):
        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
        config = Config(retries={"total_max_attempts": 1})
        return boto3.client(service, endpoint_url=model_server.url, config=config, **keys)

    calls = {
        "model": lambda: client("bedrock-runtime").converse(modelId="m", messages=[]),
        "table": lambda: client("dynamodb").list_tables(),
    }
    model_server.respond = lambda request: Raw(429, {"message": "Slow."}, {"x-amzn-errortype": "ThrottlingException"})
    run = evaluate(lambda which: calls[which](), [{"id": each, "input": each, "expected": "Hi"} for each in calls])
    assert {trial.case: trial.outcome for trial in run.trials} == {"model": "missing", "table": "failed"}


def test_geminis_wait_is_read_from_the_body(model_server):
    model_server.script = [OUTAGES["gemini minute"][1]]
    assert Agent("a", model=gpt(model_server), retries=0).run("Hi").error.retry_after == 14
