import asyncio
import contextvars
import sqlite3
from contextlib import asynccontextmanager

import pandas as pd
import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.evals import Scorer, compare, evaluate, score_run
from checkrein.evals.runs import RunLog
from checkrein.harness import Agent, Context, Prompt, ScriptedModel, get_prompt, tool
from checkrein.tracing.store import load_trace
from checkrein.versions import PromptRegistry
from support.commands import python
from support.model_server import failure
from support.server import Server

MODEL = "openai:gpt-4o-mini"
OLD, NEW = Prompt("echo", "1.0.0", "Shout.", MODEL), Prompt("echo", "1.1.0", "Repeat.", MODEL)


def cases(count):
    return [{"id": f"c{number}", "input": f"q{number}", "expected": f"q{number}"} for number in range(count)]


def echo(request):
    system, question = request["messages"][0]["content"], request["messages"][-1]["content"]
    return question.upper() if system == "Shout." else question


def outcomes(run):
    return [(trial.outcome, trial.score(run.info.scores[0])) for trial in run.trials]


def test_versions_take_turns_and_each_trial_links_to_its_scored_trace(model_server):
    model_server.respond = echo
    for prompt in (OLD, NEW):
        use(PromptRegistry).add(prompt)
    agent = Agent("echo", prompt="echo@production")
    old, new = evaluate(agent, cases(6), prompt=["echo@1.0.0", "echo@1.1.0"], repeats=2, concurrency=1)

    asked = [request["messages"][0]["content"] for request in model_server.requests]
    assert asked == ["Shout.", "Repeat.", "Repeat.", "Shout."] * 6
    assert (old.name, old.scores["exact"].mean, new.scores["exact"].mean) == ("echo@1.0.0", 0, 1)
    assert compare(old, new).improved == [case["id"] for case in cases(6)]
    assert len({trial.trace_id for trial in old.trials + new.trials}) == 24
    trace = load_trace(new.trials[3].trace_id)
    assert (trace.input, trace.scores, trace.cost_usd) == ("q1", {"exact": 1}, pytest.approx(new.trials[3].cost_usd))
    stamped = [trace.top.span.attributes[f"checkrein.{key}"] for key in ("purpose", "run", "case", "trial")]
    assert stamped == ["eval", "echo@1.1.0", "c1", 1]


def test_models_and_parameters_are_compared_without_a_prompt(model_server):
    agent = Agent("quick", instructions="Be brief.", model=MODEL)
    runs = evaluate(agent, cases(1), model=["gpt-4o", "gpt-4.1"], params=[{"temperature": 0}, {"temperature": 1}])
    sent = {(request["model"], request["temperature"]) for request in model_server.requests}
    assert sent == {("gpt-4o", 0), ("gpt-4o", 1), ("gpt-4.1", 0), ("gpt-4.1", 1)}
    assert [run.name for run in runs][:2] == ["gpt-4o+temperature=0", "gpt-4o+temperature=1"]
    assert (agent.model, agent.instructions) == (MODEL, "Be brief.")


def plain(question):
    return question


async def awaited(question):
    return question


def streamed(question):
    yield from question


class Callable:
    async def __call__(self, question, **options):
        return question + "".join(options)


@pytest.mark.parametrize("target", [plain, awaited, streamed, Callable(), lambda question: question, str])
def test_any_callable_is_a_target(target):
    run = evaluate(target, pd.DataFrame(cases(2)))
    assert outcomes(run) == [("completed", 1)] * 2
    assert load_trace(run.trials[1].trace_id).output == "q1"


def test_evaluate_works_inside_a_running_loop():
    async def notebook():
        return evaluate(awaited, cases(1))

    assert outcomes(asyncio.run(notebook())) == [("completed", 1)]


def test_an_instrumented_clients_spans_land_under_their_case(model_server):
    python("""
        import openai
        from openinference.instrumentation.openai import OpenAIInstrumentor
        from checkrein.evals import evaluate
        from checkrein.tracing.store.service import load_trace

        OpenAIInstrumentor().instrument()
        client = openai.OpenAI()

        def ask(times):
            for _ in range(times):
                client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])

        for trial in evaluate(ask, [{"input": n} for n in (1, 2, 3)]).trials:
            assert load_trace(trial.trace_id).tokens("input_tokens") == 100 * trial.input and trial.cost_usd > 0
    """)
    assert len(model_server.requests) == 6


def test_a_function_gets_the_version_under_test():
    def target(question):
        prompt = get_prompt("echo@production")
        return f"{prompt.render()} {prompt.model} {prompt.params}"

    run = evaluate(target, cases(1), prompt=NEW, model="small", params={"seed": 1})
    assert run.trials[0].output == "Repeat. small {'seed': 1}"


@pytest.mark.parametrize("target", [plain, Agent("quick", instructions="Hi", model=ScriptedModel([]))])
@pytest.mark.parametrize("count", [2, 100])
def test_a_target_that_never_asks_for_the_prompt_is_an_error_and_leaves_no_run(target, count):
    with pytest.raises(CheckreinError, match=r"never ask\w+ for the prompt echo"):
        evaluate(target, cases(count), prompt=[OLD, NEW])
    assert use(RunLog).runs() == []


def test_a_missing_variable_is_found_before_any_call(model_server):
    given = [{"id": "a", "input": "Hi", "variables": {"shop": "Acme"}}, {"id": "b", "input": "Hi"}]
    with pytest.raises(CheckreinError, match=r"Case b: .*'shop' is undefined"):
        evaluate(Agent("a", instructions="For {{ shop }}", model=MODEL), given)
    assert model_server.requests == []


def test_write_tools_run_only_when_allowed_or_are_replaced_by_stand_ins():
    paid = []

    @tool(approval=True)
    def refund(order: str) -> str:
        paid.append(order)
        return "paid"

    def script(messages):
        return messages[-1]["content"] if messages[-1]["role"] == "tool" else ScriptedModel.call("refund", order="7")

    agent = Agent("a", model=ScriptedModel(script), tools=[refund])
    for target in (agent, lambda question: refund("7")):
        paid.clear()
        with pytest.raises(CheckreinError, match="refund"):
            evaluate(target, cases(1))
        faked = evaluate(target, cases(1), stand_ins={"refund": lambda order: f"pretended {order}"})
        assert (faked.trials[0].output, paid) == ("pretended 7", [])
        assert (evaluate(target, cases(1), allow=["refund"]).trials[0].output, paid) == ("paid", ["7"])


def test_setup_gives_each_trial_its_own_state_until_it_is_scored():
    closed, tenant = [], contextvars.ContextVar("tenant")

    def setup(case):
        db = sqlite3.connect(":memory:")  # bound to its thread, so it must be closed where it was opened
        tenant.set(case.id)
        yield []
        db.close()
        closed.append(case.id)

    @tool(effect="idempotent")
    def remember(ctx: Context) -> None:
        ctx.deps.append(tenant.get())

    model = ScriptedModel(lambda messages: "done" if messages[-1]["role"] == "tool" else ScriptedModel.call("remember"))
    agent = Agent("a", model=model, tools=[remember])
    run = evaluate(agent, cases(3), setup=setup, repeats=2, scorers=lambda deps, case: deps == [case.id])
    assert outcomes(run) == [("completed", 1)] * 6
    assert sorted(closed) == ["c0", "c0", "c1", "c1", "c2", "c2"]


def test_an_agents_own_deps_reach_its_scorers():
    agent = Agent("a", model=ScriptedModel(["hi"]), deps=lambda: "made")
    assert outcomes(evaluate(agent, cases(1), scorers=lambda deps: deps == "made")) == [("completed", 1)]


def test_a_failed_setup_is_missing():
    @asynccontextmanager
    async def setup(case):
        yield {"c0": "q0"}[case.id]

    run = evaluate(lambda question, deps: deps, cases(2), setup=setup)
    assert outcomes(run) == [("completed", 1), ("missing", None)]
    assert run.trials[1].error == "The setup failed: KeyError: 'c1'"


def test_a_crash_or_a_timeout_gets_the_worst_of_every_score():
    async def target(question):
        if question == "q1":
            raise SystemExit("bad")
        await asyncio.sleep(60 if question == "q2" else 0)

    scorers = [Scorer("stars", lambda: 4, range=(1, 5)), lambda: {"gain": -3, "fine": True}]
    run = evaluate(target, cases(3), scorers=scorers, timeout=1)
    worst = {"stars": 1, "gain": -3, "fine": 0}
    assert run.info.scores == list(worst)
    assert [trial.scores for trial in run.trials] == [{"stars": 4, "gain": -3, "fine": 1}, worst, worst]
    assert [trial.error for trial in run.trials[1:]] == [
        "SystemExit: bad",
        "TimeoutError: The trial exceeded the time limit of 1 s.",
    ]
    assert load_trace(run.trials[2].trace_id).scores == worst


def through_openai(question):
    import openai

    openai.OpenAI(max_retries=0).chat.completions.create(model="m", messages=[])


def through_anthropic_and_a_framework(question, url):
    import anthropic

    try:
        anthropic.Anthropic(base_url=url, api_key="k", max_retries=0).messages.create(
            model="m", messages=[], max_tokens=1
        )
    except anthropic.APIError as error:
        raise RuntimeError("the node failed") from error


@pytest.mark.parametrize("way", ["agent", "output", "openai", "anthropic"])
def test_an_outage_is_missing_and_a_bad_request_is_the_agents(model_server, way):
    agent = Agent("a", model=MODEL, retries=0)
    target = {
        "agent": agent,
        "output": lambda question: agent.run(question).output,
        "openai": through_openai,
        "anthropic": lambda question: through_anthropic_and_a_framework(question, model_server.url),
    }[way]
    model_server.script = [failure(status) for status in (429, 401, 503, 400)]
    run = evaluate(target, cases(4), concurrency=1)
    assert outcomes(run) == [("missing", None)] * 3 + [("completed" if way == "output" else "failed", 0)]


def test_a_functions_missing_key_is_an_error():
    with pytest.raises(CheckreinError, match="Set OPENAI_API_KEY"):
        evaluate(through_openai, cases(3))


TURNS = [{"input": "a", "expected": "1"}, {"input": "b"}, {"input": "c", "expected": "3"}]


def count_questions(messages):
    return str(sum(message["role"] == "user" for message in messages))


@pytest.mark.parametrize(
    "target",
    [Agent("a", model=ScriptedModel(count_questions)), lambda text, history: str(int(count_questions(history)) + 1)],
)
def test_a_conversation_is_one_trial_and_its_worst_turn_counts(target):
    wrong_first = [{"input": "a", "expected": "no"}, *TURNS[1:]]
    run = evaluate(target, [{"turns": TURNS}, {"id": "wrong", "turns": wrong_first}])
    assert outcomes(run) == [("completed", 1), ("completed", 0)]
    assert [turn["output"] for turn in run.trials[0].turns] == ["1", "2", "3"]
    assert run.trials[1].reasons == {"exact": "turn 1"}
    assert load_trace(run.trials[0].trace_id).input == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (plain, {"dataset": [{"turns": TURNS}]}, "parameter `history`"),
        (lambda question, other: 1, {}, "missing a required argument: 'other'"),
        (3, {}, "cannot be called"),
        (plain, {"model": "gpt-4o"}, "--model changed nothing"),
        (plain, {"repeats": 0}, "above 0"),
        (plain, {"max_cost": float("nan")}, "above 0"),
        (plain, {"setup": lambda: 1}, r"def setup\(case\)"),
        (plain, {"dataset": [{"input": "a"}], "scorers": ["contains"]}, "--map expected="),
        (plain, {"stop_on_harm": True}, "two versions"),
        (plain, {"resume": True}, "no run to resume"),
    ],
)
def test_bad_usage_says_how_to_fix_it(target, options, message):
    with pytest.raises(CheckreinError, match=message):
        evaluate(target, **{"dataset": cases(1)} | options)
    assert use(RunLog).runs() == []


def test_a_run_made_against_a_server_needs_no_workspace(project, model_server, monkeypatch):
    model_server.respond = echo
    with Server(project / "server") as server:
        server.connect(monkeypatch)
        old, new = evaluate(Agent("echo", prompt=OLD), cases(6), prompt=[OLD, NEW])
        assert compare(old, new).verdict == "better" and new.cost.total_usd > 0
        assert load_trace(score_run(new, "max_steps=1").trials[0].trace_id).scores == {"exact": 1, "max_steps": 1}
    assert not (project / ".checkrein").exists()
