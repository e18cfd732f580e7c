"""A version whose model or parameters reach no call gets no verdict."""

from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.evals import compare, evaluate
from checkrein.harness import Agent, Prompt, get_prompt
from support.commands import checkrein
from support.model_server import failure

CASES = [{"input": f"question {n}", "expected": "ok"} for n in range(3)]


def version(number, model=None, **params):
    return Prompt("support", f"{number}.0.0", "Be brief.", model=model, params=params)


def reporting(attributes):
    """A target whose one model call is reported with `attributes(prompt)`, as some instrumentation would."""

    def answer(question):
        from opentelemetry import trace

        given = {"gen_ai.operation.name": "chat"} | attributes(get_prompt("support"))
        trace.get_tracer("somebody").start_span("chat", attributes=given).end()
        return "ok"

    return answer


def calling(asked, answered=None):
    return {"gen_ai.request.model": asked, "gen_ai.response.model": answered or asked}


FRAMEWORKS = {
    "openai": """
from openai import OpenAI
def ask(question, model, params):
    messages = [{"role": "user", "content": question}]
    return OpenAI().chat.completions.create(model=model, messages=messages, **params).choices[0].message.content
""",
    "langgraph": """
from langchain_openai import ChatOpenAI
def ask(question, model, params):
    return ChatOpenAI(model=model, **params).invoke(question).content
""",
    "pydantic-ai": """
from pydantic_ai import Agent
def ask(question, model, params):
    return Agent(f"openai-chat:{model}").run_sync(question, model_settings=params).output
""",
}
TARGETS = """
from checkrein import harness, tracing
tracing.init(instrument={framework!r})
def own(question):
    harness.get_prompt("support")
    return ask(question, "gpt-4o-mini", {{}})
def passes_on(question):
    prompt = harness.get_prompt("support")
    return ask(question, prompt.model_name, prompt.params)
"""


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_gate_stops_with_2_where_a_real_client_ignores_the_model_or_a_parameter(model_server, framework):
    Path("agent.py").write_text(FRAMEWORKS[framework] + TARGETS.format(framework=framework))
    Path("cases.csv").write_text("input,expected\nHi,ok\n")
    settings = {"a": "gpt-4o-mini", "b": "gpt-4o", "c": "gpt-4o-mini\nparams: {temperature: 0.9, max_tokens: 50}"}
    for name, text in settings.items():
        Path(f"{name}.md").write_text(f"---\nname: support\nmodel: openai:{text}\n---\nBe brief.")

    def gate(target, *others, status):
        versions = [word for name in ("a", *others) for word in ("--prompt", f"{name}.md")]
        return checkrein("eval", f"agent.py:{target}", "--dataset", "cases.csv", *versions, "--gate", status=status)

    assert "names the model gpt-4o, but the agent calls gpt-4o-mini" in gate("own", "b", status=2).stderr
    assert "sets temperature to 0.9, but the agent's calls have none" in gate("own", "c", status=2).stderr
    gate("passes_on", "b", "c", status=0)
    assert {request["model"] for request in model_server.requests[-3:]} == {"gpt-4o", "gpt-4o-mini"}


@pytest.mark.parametrize(
    ("named", "called"),
    [
        ("gpt-4o", "gpt-4o-mini"),
        ("gpt-4", "gpt-4.1"),
        ("gpt-4o-2024-11-20", "gpt-4o-2024-08-06"),
        ("anthropic:claude-opus-4", "claude-opus-4-1-20250805"),
        ("llama3:70b", "llama3:8b"),
    ],
)
def test_a_model_with_a_similar_name_is_another_model(named, called):
    with pytest.raises(CheckreinError, match=f"the agent calls {called}"):
        evaluate(reporting(lambda prompt: calling(called)), CASES, prompt=[version(1, called), version(2, named)])


@pytest.mark.parametrize(
    ("named", "attributes"),
    [
        ("openai:gpt-4o", calling("gpt-4o-2024-08-06")),
        ("gpt-4o", calling("our-deployment", "gpt-4o-2024-08-06")),
        ("our-deployment", {"llm.model_name": "gpt-4o", "llm.invocation_parameters": '{"model": "our-deployment"}'}),
        ("anthropic:claude-3-5-haiku-latest", calling("us.anthropic.claude-3-5-haiku-20241022-v1:0")),
        ("google:gemini-2.0-flash", calling("models/gemini-2.0-flash-001")),
        ("openrouter:openai/gpt-4o", calling("gpt-4o")),
        ("gpt-4o", {}),
    ],
)
def test_an_alias_or_an_unrecorded_model_is_not_a_mismatch(named, attributes):
    run = evaluate(reporting(lambda prompt: attributes), CASES, prompt=version(1), model=named)
    assert run.scores["exact"].mean == 1


def test_names_that_the_agent_translates_are_not_a_mismatch():
    models = {"fast": "gpt-4o-mini", "smart": "gpt-4o"}
    runs = evaluate(reporting(lambda p: calling(models[p.model])), CASES, prompt=version(1), model=list(models))
    assert compare(*runs).gate().outcome == "pass"


def test_a_parameter_that_the_instrumentation_does_not_record_is_not_a_mismatch():
    versions = [version(1, temperature=0), version(2, temperature=1, timeout=5)]
    assert compare(*evaluate(reporting(lambda prompt: calling("gpt-4o")), CASES, prompt=versions)).cases == 3
    fixed = reporting(lambda prompt: calling("gpt-4o") | {"gen_ai.request.temperature": 0.0})
    with pytest.raises(CheckreinError, match="sets temperature to 1, but the agent's calls have 0"):
        evaluate(fixed, CASES, prompt=versions)


def test_a_fallback_and_a_cascade_are_not_a_mismatch(model_server):
    model_server.respond = lambda request: failure(503) if request["model"] == "gpt-4o" else "ok"
    agent = Agent("support", prompt="support", fallback_models=["gpt-4o-mini"], retries=0)
    cascading = Prompt("support", "3.0.0", "Be brief.", model="gpt-4.1", cascade={"model": "gpt-4o-mini"})
    runs = evaluate(agent, CASES, prompt=[version(1, "gpt-4o-mini"), version(2, "gpt-4o"), cascading])
    assert [each.cases for each in compare(*runs)] == [3, 3]


def test_an_agent_with_a_model_of_its_own_is_refused_before_any_call(model_server):
    agent = Agent("support", prompt="support", model="gpt-4o-mini")
    with pytest.raises(CheckreinError, match=r"leave `model` out of Agent"):
        evaluate(agent, CASES, prompt=[version(1, "gpt-4o-mini"), version(2, "gpt-4o")])
    assert model_server.requests == []


def test_a_setting_that_only_an_agent_applies_is_not_tested_by_another_framework(model_server):
    versions = [version(1, "gpt-4o"), Prompt("support", "2.0.0", "Be brief.", model="gpt-4o", context={"depth": 1})]
    with pytest.raises(CheckreinError, match="changes `context`, which only checkrein's Agent applies"):
        evaluate(reporting(lambda prompt: calling(prompt.model)), CASES, prompt=versions)
    agent = Agent("support", prompt="support")
    assert compare(*evaluate(lambda question: agent.run(question), CASES, prompt=versions)).cases == 3


def test_a_model_that_both_versions_name_is_not_what_is_compared():
    runs = evaluate(reporting(lambda p: calling("gpt-4o")), CASES, prompt=[version(1, "o3"), version(2, "o3")])
    assert compare(*runs).cases == 3


def test_separate_runs_are_checked_when_they_are_compared(backend):
    own = reporting(lambda prompt: calling("gpt-4o-mini"))
    old, new = (evaluate(own, CASES, prompt=each) for each in (version(1, "gpt-4o-mini"), version(2, "gpt-4o")))
    new.save("new.json")
    with pytest.raises(CheckreinError, match="names the model gpt-4o, but"):
        compare(old, "new.json")
    with pytest.raises(CheckreinError, match="names the model gpt-4o, but"):
        evaluate(own, CASES, prompt=version(2, "gpt-4o"), baseline=old)


def test_a_long_run_stops_early():
    made = []
    target = tracing.task("support")(reporting(lambda prompt: made.append(1) or calling("gpt-4o-mini")))
    with pytest.raises(CheckreinError, match="names the model gpt-4o, but"):
        evaluate(target, [{"input": n} for n in range(150)], prompt=version(1), model="gpt-4o")
    assert 25 <= len(made) < 50


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("openai:gpt-4o-mini", "gpt-4o-mini"),
        ("openai-chat:ft:gpt-4o-mini:acme::1", "ft:gpt-4o-mini:acme::1"),
        ("anthropic:claude-sonnet-4-5", "claude-sonnet-4-5"),
        ("ollama:llama3:8b", "llama3:8b"),
        ("llama3:8b", "llama3:8b"),
        ("mistral:7b", "mistral:7b"),
        (None, None),
    ],
)
def test_model_name_is_the_model_without_its_provider(model, name):
    assert (version(1, model).model, version(1, model).model_name) == (model, name)
