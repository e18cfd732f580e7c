"""What each strategy decides. test_resume_and_replay.py tests what they all share."""

import json
import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, Prompt, ScriptedModel, control, replay, tool
from checkrein.harness.strategies import strategy
from checkrein.versions import PromptRegistry, resolve
from support import shop
from support.model_server import calls
from support.remembering import shown, stored
from support.shop import call, get_order, happened, note
from support.ways import ANSWER, STRATEGIES, TASK, clerk, refund, worker
from support.windows import GAP, assert_paired


def agent(strategy, script, **options):
    return Agent("a", strategy=strategy, model=ScriptedModel(script, name="gpt-4o-mini"), **options)


def asked(agent):
    return [request.messages[-1]["content"] for request in agent.model.requests]


def steps(*names):
    return json.dumps({"steps": names})


def review(passed, lesson=""):
    return json.dumps({"critique": "It is off by one.", "passed": passed, "lesson": lesson})


def test_a_plan_is_revised_when_a_step_fails():
    planner = agent(
        "plan",
        [steps("fly", "check in"), "No flights.", steps("take the train"), "On board.", steps(), "By train."],
        tools=[get_order],
    )
    streamed = []
    assert planner.run("Get to Rome", on_text=streamed.append).output == "".join(streamed) == "By train."
    first, *rest = asked(planner)
    assert "get_order: Look up an order." in first and not planner.model.requests[0].tools
    assert re.findall("came of it: (.*)", "\n".join(rest)) == ["fly", "take the train"]


def test_a_plan_that_never_ends_stops_at_its_step_limit():
    endless = agent("plan(steps=2)", lambda messages: steps("more") if "JSON" in messages[-1]["content"] else "Did.")
    assert endless.run("Go").status == "completed"
    assert sum("came of it" in each for each in asked(endless)) == 2


def test_a_plan_that_cannot_be_read_is_asked_for_again_and_then_fails_the_task():
    assert agent("plan", ["Sure!", f"```json\n{steps()}\n```", "Hi."]).run("Hi").output == "Hi."
    failed = agent("plan", ["Sure!"] * 3).run("Hi")
    assert failed.status == "failed" and "no valid Plan" in failed.reason


def test_reflection_tries_again_with_its_lesson_and_streams_only_the_last_answer():
    thinker, streamed = agent("reflect", ["41", review(False, "Count twice."), "42", review(True)]), []
    assert thinker.run("Count", on_text=streamed.append).output == "42"
    assert streamed == ["42"] and "Count twice." in asked(thinker)[2]
    assert agent("reflect(attempts=2)", ["1", review(False), "2", review(False)]).run("Count").output == "2"


@pytest.mark.usefixtures("embedder")
def test_the_lessons_of_reflection_go_to_memory_and_serve_the_next_task():
    model = ScriptedModel(["41", review(False, "Count twice."), "42", review(True), "7", review(True)])
    thinker = Agent("a", prompt=Prompt("a", "1.0.0", "Help.", strategy="reflect", memory=["lessons"]), model=model)
    thinker.run("Count sheep", user="ann")
    assert stored("ann") == ['On the task "Count sheep": Count twice.']
    thinker.run("Count goats", user="ann")
    assert shown(model.requests[4].messages) == stored("ann")


def test_a_majority_wins_a_vote_whatever_its_case_and_spacing():
    voter = agent("vote", ["Lyon", "Paris.", "Nice", " paris", "PARIS"])
    result = voter.run("Capital?")
    assert [message["content"] for message in result.messages] == ["Capital?", "Paris."]
    assert len(voter.model.requests) == 5


def test_without_a_majority_the_model_says_which_answers_agree():
    voter = agent("vote(samples=3)", ["Lyon", "It is Paris", "Paris, I think", '{"number": 4}', '{"number": 2}'])
    assert voter.run("Capital?").output == "It is Paris"
    assert "Response 3: Paris, I think" in asked(voter)[3]


def test_a_vote_makes_only_the_winning_write_once_and_asks_one_approval():
    twenty = [call("refund", order_id="7", amount=20), call("refund", amount=20, order_id="7")]
    script = [call("refund", order_id="7", amount=5), *twenty, "Done", "Done", "Done"]
    voter = agent("vote(samples=3)", script, tools=[shop.refund], tool_choice="refund")
    waiting = voter.run(TASK)
    assert (waiting.status, happened(), len(control.tasks()[0].waiting)) == ("suspended", [], 1)
    control.approve(waiting.trace_id)
    assert (voter.resume(waiting.trace_id).output, happened()) == ("Done", ["refund 20"])
    assert [request.tool_choice for request in voter.model.requests] == ["refund"] * 3 + [None] * 3


def test_a_vote_that_repeats_a_write_is_stopped_as_a_loop():
    result = agent("vote(samples=2)", lambda _: call("refund", order_id="7"), tools=[refund]).run(TASK)
    assert "in a loop" in result.reason and happened() == ["refund"] * 4


def searcher(strategy, scores, solved=()):
    """Proposal 1 is `a`, 2 is `b` and so on, and merged thoughts are `m`. It answers with the line that it is given."""

    def respond(messages):
        text = messages[-1]["content"]
        line = "".join(re.findall(r"^\d+\. (\w)$", text, re.MULTILINE))
        if text.startswith("Rate"):
            return json.dumps({"reason": "", "score": scores.get(line, 0), "solved": line in solved})
        if number := re.search(r"proposal (\d)", text):
            return "abc"[int(number[1]) - 1]
        return "m" if "Merge them" in text else line

    return agent(strategy, respond)


def test_a_beam_keeps_the_best_few_at_each_depth():
    scores = {"a": 9, "b": 6, "c": 1, "aa": 4, "bc": 8, "ca": 10}
    assert searcher("tree(depth=2)", scores).run("Go").output == "bc"
    assert searcher("tree(depth=2, keep=1)", scores).run("Go").output == "aa"
    early = searcher("tree", scores, solved=["a"])
    assert (early.run("Go").output, len(early.model.requests)) == ("a", 7)


def test_merged_thoughts_compete_with_their_parts():
    merger = searcher("graph(depth=2)", {"a": 5, "c": 6, "m": 8, "mb": 9}, solved=["mb"])
    assert merger.run("Go").output == "mb"
    assert "Line 1:\n1. c\nLine 2:\n1. a\n" in next(each for each in asked(merger) if "Merge" in each)
    assert searcher("graph(depth=1)", {"a": 5, "c": 6, "m": 2}).run("Go").output == "c"


def test_monte_carlo_goes_back_to_a_thought_that_looked_weak():
    scores = {"a": 8, "b": 4, "aa": 2, "ab": 1, "bb": 10}
    assert searcher("mcts(depth=2, rollouts=1)", scores, solved=["bb"]).run("Go").output == "aa"
    assert searcher("mcts(depth=2, rollouts=2)", scores, solved=["bb"]).run("Go").output == "bb"


@pytest.mark.parametrize(("name", "most"), [("tree", 31), ("graph", 37), ("mcts", 29), ("mcts(rollouts=100)", 29)])
def test_a_search_that_finds_nothing_ends_within_the_default_steps(name, most):
    lost = searcher(name, {})
    assert lost.run("Go").status == "completed" and len(lost.model.requests) == most


@pytest.mark.parametrize("name", ["tree", "graph", "mcts"])
def test_a_search_changes_nothing_until_it_concludes(name):
    mark = tool(effect="idempotent", name="mark")(lambda: note("mark"))
    peek = tool(effect="read", approval=True, name="peek")(lambda: note("peek"))
    reader = Agent("reader", model=ScriptedModel(lambda _: note("reader") or "Read."), tools=[get_order])
    boss = Agent("boss", model=ScriptedModel([]), tools=[worker()])

    def eager(messages):
        text = messages[-1]["content"]
        if "proposal" in text or "Merge them" in text:
            agents = [call(each, input=TASK) for each in ("boss", "reader")]
            return [call("refund", order_id="7"), call("mark"), call("peek"), *agents]
        if text.startswith("Rate"):
            return json.dumps({"reason": "", "score": 5, "solved": True})
        if "most promising" in text:
            assert set(happened()) == {"reader"}
            return call("refund", order_id="7")
        return f"idea {len(happened())}"

    searching = agent(name, eager, tools=[refund, mark, peek, boss, reader], detect_loops=False)
    assert searching.run(TASK).status == "completed"
    assert [event for event in happened() if event != "reader"] == ["refund"]
    assert [spec.name for spec in searching.model.requests[0].tools] == ["reader"]


class Reply(BaseModel):
    text: str


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_structured_answer_is_repaired_without_running_the_strategy_again(name):
    def respond(messages):
        return '{"text": "ok"}' if messages[-1]["content"].startswith("That answer is not") else clerk(messages)

    plain, typed = (agent(name, respond, tools=[get_order, refund], output=output) for output in (None, Reply))
    assert (plain.run(TASK).output, typed.run(TASK).output) == (ANSWER, Reply(text="ok"))
    assert len(typed.model.requests) == len(plain.model.requests) + 1
    drafts = [each for each in typed.model.requests if re.search("came of it|proposal", each.messages[-1]["content"])]
    assert not any(request.output_schema for request in drafts)


def test_the_task_stays_in_a_small_window_while_a_strategy_adds_its_own_words():
    def wordy(messages):
        return steps("more") if "JSON" in messages[-1]["content"] else "dust and boxes, " * 100

    narrow = agent(None, wordy, prompt=Prompt("a", "1.0.0", "Help.", strategy="plan", context={"window": 1500}))
    assert narrow.run(TASK, history=[{"role": "user", "content": "Hi"}] * 3).status == "completed"
    sent = [[message["content"] for message in request.messages] for request in narrow.model.requests]
    assert GAP in sent[-1] and all(TASK in contents for contents in sent)


@pytest.mark.parametrize("name", ["plan", "reflect", "graph(depth=1)"])
def test_a_provider_is_asked_to_enforce_each_schema(name, model_server):
    def respond(request):
        line = clerk(request["messages"])
        return line if isinstance(line, str) else calls((line.name, json.loads(line.arguments)))

    model_server.respond = respond
    assert Agent("a", model="openai:m", strategy=name, tools=[get_order, refund]).run(TASK).output == ANSWER
    forms = [request["response_format"] for request in model_server.requests if "tools" not in request]
    assert forms and all(form["json_schema"]["strict"] for form in forms)
    for request in model_server.requests:
        assert_paired(request["messages"])


@strategy
async def echo(scope, *, times=1):
    return scope.messages[-1]["content"] * times


def test_the_strategy_is_a_setting_of_the_version():
    for version, name in (("1.0.0", "react"), ("1.1.0", "echo(times=2)")):
        Path("a.md").write_text(f"---\nname: a\nversion: {version}\nstrategy: {name}\n---\nHelp.")
        prompt = resolve("a.md")
        use(PromptRegistry).add(Prompt("a", version, prompt.template, strategy=prompt.strategy))
    old, new = (Agent("a", prompt=f"a@{v}", model=ScriptedModel(["Hi."])) for v in ("1.0.0", "1.1.0"))
    first = old.run("ho")
    assert (first.output, new.run("ho").output) == ("Hi.", "hoho")
    assert tracing.flush()
    assert replay(first.trace_id, old, fork=1, prompt="a@1.1.0").output == "hoho"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vot", "no strategy vot. Name one of react, plan"),
        ("vote(sample=3)", "no setting sample. It takes: samples"),
        ("vote(samples=0)", "from 1 to 100"),
        ("vote(samples=101)", "from 1 to 100"),
        ("vote(3)", "is not a valid strategy"),
        ("planted", "no strategy planted"),
        ("planted:run", "is not a valid strategy"),
        ("planted.py:run", "is not a valid strategy"),
    ],
)
def test_a_version_can_only_choose_among_known_strategies(text, message, monkeypatch, project):
    Path("planted.py").write_text("open('imported', 'w')\nasync def run(scope): ...")
    monkeypatch.syspath_prepend(project)
    Path("a.md").write_text(f"---\nstrategy: {text}\n---\nHelp.")
    for prompt in ("a.md", Prompt("a", "1.0.0", "Help.", strategy=text)):
        confused = Agent("a", prompt=prompt, model=ScriptedModel([]))
        for attempt in (confused.check, lambda confused=confused: confused.run("Hi")):
            with pytest.raises(CheckreinError, match=re.escape(message)):
                attempt()
    assert not Path("imported").exists()


def test_mistakes_in_choosing_a_strategy_are_named():
    async def vote(scope): ...

    with pytest.raises(CheckreinError, match="built-in strategy named vote"):
        strategy(vote)
    with pytest.raises(CheckreinError, match="async def"):
        strategy(note)
    with pytest.raises(CheckreinError, match="Remove that argument"):
        agent("plan", [], prompt=Prompt("a", "1.0.0", "", strategy="vote")).run("Hi")
