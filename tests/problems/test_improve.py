"""`checkrein improve`, with the real gepa package and a scripted proposer."""

import copy
import re
import sys
from pathlib import Path

import pytest

from checkrein.cli.demo import SimulatedModel, shop
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, ScriptedModel, get_prompt, tool
from checkrein.problems.improvement import ImprovementLog, improve
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.store import Store, load_trace
from checkrein.versions import PromptRegistry, read_prompt_file, resolve
from support.in_process import checkrein, checkrein_json
from support.judging import write_csv
from support.model_server import Raw, failure

FRONT = "---\nname: quiz\nversion: 1.0.0\n# Chosen for its price.\nmodel: openai:pupil\nparams: {temperature: 0}\n---\n"
CASES = [{"id": f"q{number}", "input": f"Question {number}?", "expected": "yes"} for number in range(24)]
APP = """
import openai
from checkrein.harness import get_prompt

client = openai.OpenAI(max_retries=0)

def answer(question):
    prompt = get_prompt("quiz.md")
    messages = [{"role": "system", "content": prompt.render(shop="Acme")}, {"role": "user", "content": question}]
    reply = client.chat.completions.create(model=prompt.model_name, messages=messages, **prompt.params)
    return reply.choices[0].message.content
"""
PRICES = "[prices.pupil]\ninput = 50\noutput = 0\n[prices.teacher]\ninput = 100\noutput = 0\n"  # 1 and 2 cents a call
COMMAND = ("improve", "app.py:answer", "--prompt=quiz.md", "--dataset=cases.csv", "--proposer=openai:teacher")
GOOD = "Help at {{ shop }}. Say yes."


def part(name, request):
    return re.findall(rf"<(?:trial_\d+_)?{name} \w+>\n(.*?)\n</", request, re.DOTALL)


def scripted(rewrite):
    """Return a proposer that answers with `rewrite(current prompt, whole request)`."""

    def respond(messages):
        request = messages[-1]["content"]
        return f"Here it is.\n<new_prompt>\n{rewrite(part('current_prompt', request)[0], request)}\n</new_prompt>"

    return ScriptedModel(respond)


def improve_demo(proposer):
    checkrein("prompts", "add", shop.PROMPT_FILES[0], "--label", "production")
    agent = copy.copy(shop.agent)
    agent.model = SimulatedModel()  # its mistakes depend on what it was asked before
    return improve(
        agent,
        shop.CASES,
        prompt="demo-support@production",
        scorers=[shop.resolved],
        proposer=proposer,
        setup=shop.fresh_database,
        allow=agent.write_tools(),
        max_proposals=6,
    )


@pytest.mark.slow
def test_rules_learnt_from_the_demos_failures_win_on_unseen_cases():
    rules = {
        "the answer lacks 'order number'": "If the customer gives no order number, ask for it.",
        '"belongs_to_this_customer":false': "If the order belongs to someone else, say nothing and change nothing.",
        '"final_sale":true': "Do not refund an item that was a final sale.",
    }

    def add_rules(prompt, request):
        return "\n\n".join([prompt, *(rule for sign, rule in rules.items() if sign in request and rule not in prompt)])

    result = improve_demo(proposer := scripted(add_rules))

    assert (result.verdict, result.comparison.cases) == ("better", len(result.held_out))
    read = {text for request in proposer.requests for text in part("input", request.messages[-1]["content"])}
    assert read and read.isdisjoint(trial.input for trial in result.comparison.candidate.trials)
    assert resolve(result.draft).ref == result.comparison.candidate.info.version
    assert [(v.prompt.version, v.labels) for v in use(PromptRegistry).versions()] == [("1.0.0", ["production"])]
    assert "Added demo-support@1.1.0" in checkrein("prompts", "add", result.draft).stdout


def memorise(prompt, request):
    answers = zip(part("input", request), part("expected", request), strict=True)
    return "\n\n".join([prompt, *(f"For order {re.findall('[0-9]{4}|$', text)[0]}: {then}." for text, then in answers)])


@pytest.mark.slow
def test_memorising_the_demos_training_cases_is_not_better():
    result = improve_demo(scripted(memorise))

    assert result.proposals and result.verdict in ("no_candidate", "inconclusive")
    assert str(result).startswith("Nothing better than demo-support@1.0.0 was found.")


def test_a_prompt_that_wins_the_search_by_memorising_gains_nothing_on_unseen_cases():
    Path("quiz.md").write_text("Answer.")
    result = improve(
        lambda question: "yes" if question in get_prompt("quiz.md").render() else "no",
        CASES,
        prompt="quiz.md",
        proposer=scripted(lambda prompt, request: "\n".join([prompt, *part("input", request)])),
    )

    assert read_prompt_file(result.draft).template.count("Question") == result.searched == 12
    assert (result.verdict, result.comparison.metrics[0].candidate) == ("inconclusive", 0)
    assert result.stopped == "no training case was left that fails"
    assert result.cost_usd is None


def test_a_win_that_missing_scores_could_overturn_is_not_better():
    def passed(input, output):  # it has no score for every second answer of the draft
        return None if output == "yes" and int(input.split()[1]) % 2 else output == "yes" or int(input.split()[1]) % 2

    Path("quiz.md").write_text("no")
    cases = [{"input": f"Question {number}"} for number in range(36)]
    result = improve(
        lambda question: get_prompt("quiz.md").render(),
        cases,
        prompt="quiz.md",
        scorers=passed,
        proposer=scripted(lambda prompt, request: "yes"),
    )

    assert (result.comparison.verdict, result.verdict) == ("better", "inconclusive")


def test_an_agent_that_stops_at_its_limit_in_every_trial_can_be_improved():
    @tool(effect="read")
    def wait() -> str:
        """Wait."""
        return "Nothing yet."

    Path("quiz.md").write_text("Wait.")
    model = ScriptedModel(lambda messages: "yes" if "Stop" in messages[0]["content"] else ScriptedModel.call("wait"))
    agent = Agent("quiz", prompt="quiz.md", model=model, tools=[wait], max_steps=2)
    proposer = scripted(lambda prompt, request: "Stop." if "limit" in part("error", request)[0] else prompt)

    assert improve(agent, CASES[:15], prompt="quiz.md", proposer=proposer).verdict == "better"


@pytest.fixture
def quiz(model_server, project):
    """An agent on the OpenAI SDK that passes only if its prompt says "Say yes". Set `replies` for the proposer."""
    Path("quiz.md").write_text(FRONT + "Help at {{ shop }}.\n")
    Path("app.py").write_text(APP)
    Path("checkrein.toml").write_text(PRICES)
    write_csv("cases.csv", CASES)
    model_server.replies = [GOOD]

    def respond(request):
        if request["model"] == "teacher":
            return model_server.replies.pop(0) if len(model_server.replies) > 1 else model_server.replies[0]
        return "yes" if "Say yes" in request["messages"][0]["content"] else "no"

    model_server.respond = respond
    yield model_server
    sys.modules.pop("app", None)


def spent(server):
    return sum(0.02 if request["model"] == "teacher" else 0.01 for request in server.requests)


def test_the_draft_keeps_the_front_matter_and_every_call_is_paid_for_once(quiz, backend):
    (backend / "checkrein.toml").write_text(PRICES)
    result = checkrein_json(*COMMAND, "--out=new.md")

    assert result["verdict"] == "better"
    assert Path("new.md").read_text() == FRONT.replace("1.0.0", "1.1.0") + GOOD + "\n"
    assert f"\n+{GOOD}\n" in result["diff"] == Path("new.md.diff").read_text()
    assert result["cost_usd"] == pytest.approx(spent(quiz))
    assert checkrein_json("cost", "--where=purpose=proposer")["total"]["cost_usd"] == pytest.approx(0.02)

    calls = len(quiz.requests)
    assert checkrein_json(*COMMAND, "--out=new.md", "--resume") == result
    assert "new.md exists already" in checkrein(*COMMAND, "--out=new.md", status=2).stderr
    assert len(quiz.requests) == calls


def test_pruning_any_quoted_trial_removes_the_proposers_trace_and_its_proposals(quiz):
    checkrein(*COMMAND, "--out=new.md")
    assert GOOD in str(use(ImprovementLog).records("quiz"))
    (asked,) = checkrein_json("traces", "--where=purpose=proposer")
    request = str(load_trace(asked["trace_id"]).input)
    trials = checkrein_json("traces", "--where=purpose=eval", "--limit=999")
    last = part("input", request)[-1]
    quoted = [trial["trace_id"] for trial in trials if trial["input"] == last]
    assert len(set(part("input", request))) > 1 and quoted
    use(Store).prune(PruneRequest(trace_ids=quoted))
    assert checkrein_json("traces", "--where=purpose=proposer") == []
    assert "Say yes" not in str(use(ImprovementLog).records("quiz"))
    arguments = {"prompt": "quiz.md", "proposer": "openai:teacher"}
    with pytest.raises(CheckreinError, match="proposals were deleted"):
        improve("app.py:answer", "cases.csv", resume=True, **arguments)
    with pytest.raises(CheckreinError, match="--retest"):  # the held-out cases still count as used
        improve("app.py:answer", "cases.csv", **arguments)


@pytest.mark.slow
def test_a_resume_repeats_no_work_and_no_held_out_input_reaches_the_search(quiz):
    copies = [case | {"id": case["id"] + "-copy", "input": f" {case['input'].upper()[:-1]} "} for case in CASES]
    write_csv("cases.csv", CASES + copies)
    quiz.replies = ["Be kind at {{ shop }}.", failure(401, "The key has expired."), GOOD]
    assert "--resume" in checkrein(*COMMAND, status=2).stderr
    before = len(quiz.requests)

    result = checkrein_json(*COMMAND, "--resume")

    assert (result["verdict"], result["proposals"], result["left_out"]) == ("better", 2, 12)
    assert not any("Be kind" in str(request) for request in quiz.requests[before:])
    search, final = quiz.requests[:-24], quiz.requests[-24:]
    numbers = [set(re.findall(r"(?i)question (\d+)", str(requests))) for requests in (search, final)]
    assert numbers[0].isdisjoint(numbers[1])
    assert {f"q{number}" for number in numbers[1]} == set(result["held_out"])


@pytest.mark.slow
def test_a_second_improvement_holds_out_only_unseen_cases_unless_it_retests(quiz):
    first = checkrein_json(*COMMAND)
    assert "has used these cases, and 0 are still unseen" in checkrein(*COMMAND, status=2).stderr

    new = [{"id": f"new{number}", "input": f"New {number}", "expected": "yes"} for number in range(10)]
    write_csv("cases.csv", CASES + new)
    second = checkrein_json(*COMMAND)
    assert set(second["held_out"]) == {case["id"] for case in new}
    assert (second["searched"], second["left_out"], second["earlier_tests"]) == (12, 12, 0)

    respond, answers = quiz.respond, {f"Question {id[1:]}?": "no" for id in first["held_out"][6:]}
    quiz.respond = lambda request: answers.get(request["messages"][-1]["content"]) or respond(request)
    write_csv("cases.csv", CASES)
    third = checkrein_json(*COMMAND, "--retest")  # six wins and no loss: p is 0.03
    assert (third["held_out"], third["earlier_tests"]) == (first["held_out"], 1)
    assert (third["comparison"]["verdict"], third["verdict"]) == ("better", "inconclusive")


@pytest.mark.slow
def test_max_cost_ends_the_search_with_room_for_the_comparison(quiz):
    assert "leaves no room for a search" in checkrein(*COMMAND, "--max-cost=0.3", status=2).stderr
    assert spent(quiz) <= 0.3
    respond, hard = quiz.respond, re.compile(r"Question \d*[05]\?")
    quiz.respond = lambda request: "no" if hard.fullmatch(request["messages"][-1]["content"]) else respond(request)
    quiz.replies = [f"{GOOD} Try {number}." for number in range(20)]

    result = checkrein_json(*COMMAND, "--max-cost=0.9", "--resume")

    assert (result["verdict"], result["comparison"]["cases"]) == ("better", 12)
    assert "kept for the final comparison" in result["stopped"]
    assert result["cost_usd"] == pytest.approx(spent(quiz)) and spent(quiz) <= 0.9


def test_a_proposer_without_a_price_cannot_run_under_a_cap(quiz):
    failed = checkrein(*COMMAND, "--proposer=openai:nameless", "--max-cost=5", status=2)
    assert "cap cannot be enforced" in failed.stderr and not quiz.requests


@pytest.mark.slow
def test_a_comparison_that_an_outage_cut_short_has_no_verdict_until_it_is_resumed(quiz):
    respond = quiz.respond
    quiz.respond = lambda request: failure(503) if len(quiz.requests) > 35 else respond(request)
    result = checkrein_json(*COMMAND, status=3)
    assert (result["verdict"], result["comparison"]) == ("unfinished", None)

    quiz.respond = respond
    assert checkrein_json(*COMMAND, "--resume")["verdict"] == "better"


def test_a_proposal_may_change_only_the_text_of_the_template(quiz):
    template = "{% if tier is defined %}{{ tier }}{% endif %} Help at {{ shop }}."
    Path("quiz.md").write_text(FRONT + template)
    cut = {"choices": [{"message": {"role": "assistant", "content": template + " Say yes"}, "finish_reason": "length"}]}
    refused = {
        "adds the tag {{ shop . upper": template + " Say yes {{ shop.upper() }}",
        "adds the tag {% include": template + ' Say yes {% include "other" %}',
        "drops the tag {{ shop }}": template.replace("{{ shop }}", "{% raw %}{{ shop }}{% endraw %}"),
        "moves or repeats": template + " Say yes {{ tier }}",
        "not a valid": template + " Say yes {{",
        "is empty": "<new_prompt></new_prompt>",
        "cut off": f"<new_prompt>{template} Say yes",
        "was cut off": Raw(200, cut),
    }
    good = "{% if tier is defined %}{{tier}}{% endif %} {{shop}}: Say yes, not {% raw %}{{ no }}{% endraw %}."
    quiz.replies = [*refused.values(), f"```\n{good}\n```"]

    result = checkrein_json(*COMMAND)

    assert [reason in given for reason, given in zip(refused, result["refusals"], strict=True)] == [True] * 8
    assert resolve(result["draft"]).render(shop="Acme") == " Acme: Say yes, not {{ no }}."


@pytest.mark.slow
def test_nothing_better_writes_no_draft_and_keeps_the_held_out_cases_unseen(quiz):
    quiz.replies = ["Be kind at {{ shop }}."]
    shown = checkrein(*COMMAND, "--max-proposals=2").stdout
    assert shown.startswith("Nothing better than quiz@draft-") and "held-out cases were not used" in shown
    assert not list(Path().glob("*draft*"))

    quiz.replies = [GOOD]
    assert checkrein_json(*COMMAND)["verdict"] == "better"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dataset": CASES[:12]}, "The verdict needs 10, and the search needs 5"),
        ({"held_out": 50}, "between 0 and 1"),
        ({"resume": True}, "no improvement to resume"),
        ({"proposer": None}, "--proposer"),
        ({}, "never used the prompt"),
        ({"target": lambda question: 1 / 0}, "completed with a score. ZeroDivisionError"),
    ],
)
def test_a_search_that_cannot_work_is_refused(changes, message):
    Path("quiz.md").write_text("Answer.")
    usual = {"target": lambda question: "no", "dataset": CASES, "prompt": "quiz.md", "proposer": ScriptedModel([])}
    with pytest.raises(CheckreinError, match=message):
        improve(**usual | changes)


def test_the_missing_extra_is_named(quiz, monkeypatch):
    monkeypatch.setitem(sys.modules, "gepa.api", None)
    assert "checkrein[improve]" in checkrein(*COMMAND, status=2).stderr


@pytest.mark.slow
def test_it_runs_to_its_end_on_a_real_model(local_model):
    Path("quiz.md").write_text(
        f"---\nname: quiz\nmodel: {local_model}\nparams: {{max_tokens: 10, temperature: 0}}\n---\nAnswer."
    )
    Path("app.py").write_text("from checkrein.harness import Agent\nagent = Agent('quiz', prompt='quiz.md')")
    write_csv("cases.csv", [{"input": f"{number} + 1?", "expected": number + 1} for number in range(15)])

    result = checkrein_json(
        *("improve", "app.py:agent", "--prompt=quiz.md", "--dataset=cases.csv", "--concurrency=1"),
        *("--max-proposals=1", "--proposer-param=max_tokens=64"),
    )

    assert (result["proposals"], result["cost_usd"]) == (1, None)
    assert result["verdict"] != "unfinished"
