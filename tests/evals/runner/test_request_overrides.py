"""`model` and `params` reach the requests of an agent that names its own, and no other request."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import boto3
import openai
import pytest

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.evals import blame, evaluate
from checkrein.harness import Agent, OpenAIModel, Prompt, get_prompt
from checkrein.tracing.store import load_trace
from support.billing_provider import BillingProvider
from support.commands import checkrein

CASES = [{"input": f"question {n}", "expected": "ok"} for n in range(3)]
CLAUDE = "us.anthropic.claude-haiku-4-5-20251001-v1:0"


@pytest.fixture
def ask(model_server):
    client = openai.OpenAI()

    def ask(question, model="gpt-4.1-mini", **params):
        messages = [{"role": "user", "content": question}]
        return client.chat.completions.create(model=model, messages=messages, **params).choices[0].message.content

    return ask


@pytest.fixture(scope="module")
def provider():
    with BillingProvider() as provider:
        yield provider


def sent(server, *keys):
    return {tuple(request.get(key) for key in ("model", *keys)) for request in server.requests}


def calls(run):
    return [call for trial in run.trials for call in load_trace(trial.trace_id).model_calls]


def bedrock(url):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)


def test_each_run_calls_and_is_priced_by_its_own_model(model_server, ask):
    small, large = evaluate(ask, CASES, model=["gpt-4.1-mini", "openai:gpt-4.1"], params={"temperature": 0.5})
    assert sent(model_server, "temperature") == {("gpt-4.1-mini", 0.5), ("gpt-4.1", 0.5)}
    assert large.name == "openai:gpt-4.1+temperature=0.5"
    assert [call.facts["request_model"] for call in calls(large)] == ["gpt-4.1"] * 3
    assert small.cost.per_trial_usd == pytest.approx((100 * 0.4 + 20 * 1.6) / 1e6)
    assert large.cost.per_trial_usd == pytest.approx((100 * 2 + 20 * 8) / 1e6)


def test_other_protocols_get_the_model_and_embeddings_do_not(provider):
    gpt = openai.OpenAI(base_url=provider.url + "/v1", api_key="test")
    aws = bedrock(provider.url)

    async def agent(question):
        gpt.embeddings.create(model="text-embedding-3-small", input=question)
        gpt.responses.create(model="gpt-4.1-mini", input=question)
        aws.converse(modelId=CLAUDE, messages=[{"role": "user", "content": [{"text": question}]}])
        async with anthropic.AsyncAnthropic(base_url=provider.url, api_key="test") as claude:
            messages = [{"role": "user", "content": question}]
            await claude.messages.create(model="claude-haiku-4-5-20251001", max_tokens=9, messages=messages)

    pairs = f"gpt-4.1-mini=gpt-4.1,{CLAUDE}=bedrock:amazon.nova-pro-v1:0,claude-haiku-4-5=anthropic:claude-opus-4-5"
    run = evaluate(agent, [{"input": "Hi"}], model=pairs, params={"max_tokens": 77})
    found = {
        call.facts["request_model"]: "77" in str(call.span.attributes.get("checkrein.params")) for call in calls(run)
    }
    assert found == {
        "text-embedding-3-small": False,
        "gpt-4.1": True,
        "amazon.nova-pro-v1:0": True,
        "claude-opus-4-5": True,
    }


def test_with_several_models_old_says_which(model_server, ask):
    def agent(question):
        with contextlib.suppress(openai.APIError):
            return ask(ask(question, "gpt-4.1-nano"))

    with pytest.raises(CheckreinError, match=r"several models \(gpt-4.1-mini, gpt-4.1-nano\).*gpt-4.1-mini=gpt-5"):
        evaluate(agent, CASES, model="gpt-5")
    with pytest.raises(CheckreinError, match=r"never called o3, so .* It called gpt-4.1-mini, gpt-4.1-nano"):
        evaluate(agent, CASES, model="o3=gpt-5")
    model_server.requests.clear()
    evaluate(agent, CASES, model="gpt-4.1-mini=gpt-5", params={"seed": 1})
    assert sent(model_server, "seed") == {("gpt-4.1-nano", None), ("gpt-5", 1)}


def test_a_parameter_alone_reaches_every_model_and_says_so(model_server, ask, capsys):
    evaluate(lambda q: ask(ask(q, "gpt-4.1-nano"), temperature=1), CASES, params={"seed": 1, "temperature": None})
    assert sent(model_server, "seed", "temperature") == {("gpt-4.1-nano", 1, None), ("gpt-4.1-mini", 1, None)}
    assert "--param is applied to every model" in capsys.readouterr().err


def test_a_model_that_only_a_late_case_calls_is_still_replaced(model_server, ask):
    cases = [{"input": "gpt-4.1-mini", "id": n} for n in range(30)] + [{"input": "o3", "id": 30}]
    evaluate(lambda model: ask("Hi", model), cases, model="o3=gpt-5", concurrency=1)
    assert sent(model_server) == {("gpt-4.1-mini",), ("gpt-5",)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "anthropic:claude-opus-4-5"}, "protocol openai-chat, and .* needs anthropic-messages"),
        ({"model": "openai-responses:gpt-5"}, "protocol openai-chat, and .* needs openai-responses"),
        ({"model": "gpt-4.1-mini="}, "OLD=NEW for each model"),
        ({"model": "a=b,a=c"}, "replaces a twice"),
        ({"model": OpenAIModel("gpt-5")}, "cannot use a Model object"),
    ],
)
def test_what_cannot_be_applied_is_refused_before_any_request(model_server, ask, options, message):
    with pytest.raises(CheckreinError, match=message):
        evaluate(ask, CASES, **options)
    assert model_server.requests == []


def test_a_body_that_the_new_model_does_not_take_is_refused(provider):
    body = '{"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": []}'
    aws = bedrock(provider.url)
    with pytest.raises(CheckreinError, match="body of anthropic's models"):
        evaluate(lambda q: aws.invoke_model(modelId=CLAUDE, body=body), CASES, model="amazon.nova-pro-v1:0")
    with pytest.raises(CheckreinError, match="has no parameter seed"):
        evaluate(lambda q: aws.invoke_model(modelId=CLAUDE, body=body), CASES, params={"seed": 1})


def test_production_scorers_and_the_setup_keep_their_model_while_a_trial_runs(model_server, ask, caplog):
    others_are_done = threading.Event()

    def agent(question):
        if question == "question 0":
            with ThreadPoolExecutor(1) as production:  # its thread has none of the trial's context
                production.submit(tracing.task("support")(ask), "production").result()
                production.submit(ask, "untraced").result()
            assert others_are_done.wait(30)
        return ask("trial")

    def judge(output):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(ask, "judge's thread").result()
        verdict = ask("judge") == "ok"
        others_are_done.set()
        return verdict

    run = evaluate(agent, CASES[:2], model="gpt-5", params={"seed": 1}, scorers=judge, setup=lambda c: ask("setup"))
    assert run.scores["judge"].mean == 1
    found = {(each["messages"][0]["content"], each["model"], each.get("seed")) for each in model_server.requests}
    kept = ("production", "untraced", "judge", "judge's thread", "setup")
    assert found == {("trial", "gpt-5", 1), *((who, "gpt-4.1-mini", None) for who in kept)}
    assert "outside any task, so --model and --param were not applied" in caplog.text


def test_with_a_prompt_only_the_calls_to_its_model_change(model_server, ask):
    prompt = Prompt("support", "1.0.0", "Be brief.", model="openai:gpt-4.1-mini")

    def passes_on(question):
        return ask(ask(question, "gpt-4.1-nano"), get_prompt("support").model_name)

    def names_its_own(question):
        return ask(ask(get_prompt("support").render(), "gpt-4.1-nano"))

    for target in (passes_on, names_its_own):
        model_server.requests.clear()
        run = evaluate(target, CASES, prompt=prompt, model="gpt-5", params={"seed": 1})
        assert sent(model_server, "seed") == {("gpt-4.1-nano", None), ("gpt-5", 1)}
    with pytest.raises(CheckreinError, match="changed the agent's requests"):
        blame(evaluate(names_its_own, CASES, prompt=prompt), run, target=names_its_own)


def test_an_agent_on_the_harness_takes_a_pair_that_names_its_model(model_server):
    agent = Agent("support", instructions="Be brief.", model="openai:gpt-4.1-mini")
    evaluate(agent, CASES, model="gpt-4.1-mini=gpt-4.1")
    assert sent(model_server) == {("gpt-4.1",)}
    with pytest.raises(CheckreinError, match=r"which is openai:gpt-4\.1-mini"):
        evaluate(agent, CASES, model="o3=gpt-4.1")


@pytest.mark.slow
def test_the_command_compares_models_with_no_change_to_the_agent(model_server):
    model_server.respond = lambda request: "ok" if request["model"] == "gpt-4.1" else "no"
    Path("agent.py").write_text(
        "from openai import OpenAI\nclient = OpenAI()\ndef answer(question):\n"
        "    reply = client.chat.completions.create(model='o3', messages=[{'role': 'user', 'content': question}])\n"
        "    return reply.choices[0].message.content\n"
    )
    Path("cases.csv").write_text("input,expected\n" + "".join(f"Hi {n},ok\n" for n in range(12)))
    models = ["--model", "gpt-4.1", "--model", "gpt-4.1-nano"]
    checkrein("eval", "agent.py:answer", "--dataset", "cases.csv", *models, "--param", "seed=3", "--gate", status=1)
    assert sent(model_server, "seed") == {("gpt-4.1", 3), ("gpt-4.1-nano", 3)}
