"""Prompts made of blocks, and the examples and tools that are chosen for a task."""

from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.core.jsontext import to_json
from checkrein.harness import Agent, Prompt, ScriptedModel, get_prompt, replay, tool
from checkrein.harness.context import count_tokens
from checkrein.versions import Example, read_prompt_file, resolve
from support import commands
from support.in_process import checkrein
from support.model_server import failure

TOPICS = ["refund", "parcel", "invoice", "password", "voucher"]
EXAMPLES = [Example(f"about {topic}", topic) for topic in TOPICS]


def write(name, version, body, front=""):
    (path := Path(f"{name}.md")).write_text(f"---\nname: {name}\nversion: {version}\n{front}---\n{body}\n")
    return path


def add(name, version, body, status=0):
    return checkrein("prompts", "add", write(name, version, body), "--label", "production", status=status)


def test_blocks_are_pinned_when_the_version_is_added(backend):
    add("sign", "1.0.0", "Sign as {{ shop }}.")
    add("tone", "1.0.0", 'Be warm. {% include "sign" %}')
    add("sign", "2.0.0", "Never sign.")
    body = '{% include "tone@production" %}\n{% include "sign" %}\nHelp.'
    add("support", "1.0.0", body)
    draft = resolve("support.md")
    add("tone", "2.0.0", "Be cold.")
    assert get_prompt("support").render(shop="Acme") == "Be warm. Sign as Acme.\nNever sign.\nHelp."
    assert "other content" in add("support", "1.0.0", body + "!", status=2).stderr
    assert "already registered" in add("support", "1.0.0", body).stdout
    assert resolve("support.md").render() == "Be cold.\nNever sign.\nHelp." and resolve("support.md").ref != draft.ref

    add("support", "1.1.0", body)
    difference = checkrein("prompts", "diff", "support@1.0.0", "support@1.1.0").stdout
    assert "-# tone@production is tone@1.0.0" in difference and "+# tone@production is tone@2.0.0" in difference
    Path("shown.md").write_text(checkrein("prompts", "show", "support@1.0.0").stdout)
    assert read_prompt_file(Path("shown.md")).template == body


@pytest.mark.slow
def test_a_prompt_is_shown_and_compared_in_an_ascii_locale(monkeypatch):
    add("tone", "1.0.0", "Say hello.")
    add("tone", "2.0.0", "Say grüß dich.")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Say grüß dich." in commands.checkrein("prompts", "show", "tone").stdout
    assert r"+Say gr\xfc\xdf dich." in commands.checkrein("prompts", "diff", "tone@1.0.0", "tone@2.0.0").stdout


def test_a_saved_trace_carries_its_blocks(monkeypatch):
    add("tone", "1.0.0", "Be warm.")
    add("support", "1.0.0", '{% include "tone" %}')
    agent = Agent("a", prompt="support", model=ScriptedModel(lambda messages: messages[0]["content"]))
    result = agent.run("Hi")
    assert tracing.flush()
    checkrein("trace", result.trace_id, "--save", "saved.json")
    monkeypatch.setenv("CHECKREIN_HOME", "elsewhere")
    again = replay("saved.json", agent)
    assert (again.output, again.diverged_at) == ("Be warm.", None)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{% include "tone" %}', 'includes "tone". There is no prompt tone'),
        ('{% include "support@1.0.0" %}', "There is no prompt support@1.0.0"),
        ('{% include "./support.md" %}', "There is no prompt ./support.md"),
        ("{% include name %}", "by a variable"),
    ],
)
def test_a_block_that_cannot_be_pinned_is_refused(body, cause):
    assert cause in add("support", "1.0.0", body, status=2).stderr


def test_instructions_cannot_include():
    with pytest.raises(CheckreinError, match="includes work only in prompt files"):
        Agent("a", instructions='{% include "tone" %}', model=ScriptedModel([])).run("Hi")


def test_the_front_matter_turns_memory_and_choice_on():
    def read(front):
        return read_prompt_file(write("a", "1.0.0", "Help.", front))

    prompt = read("memory: true\nchoose: {examples: 2, tools: 8}\n")
    assert (prompt.memory, prompt.choose) == (["facts", "lessons", "notes"], {"examples": 2, "tools": 8})
    assert read("memory: notes\n").memory == ["notes"] and read("memory: false\n").content == read("").content
    for wrong in ("memory: [diary]\n", "choose: {tools: 0}\n", "choose: {models: 1}\n"):
        with pytest.raises(CheckreinError, match="front matter is invalid"):
            read(wrong)


def desk(given=EXAMPLES, context=None, forced=None, **choose):
    def make(topic):
        def function() -> str:
            return "done"

        function.__doc__ = f"Handle a {topic}." + " Take care." * 10
        return tool(effect="read", name=topic)(function)

    def respond(messages):
        return "Done." if messages[-1]["role"] == "tool" else ScriptedModel.call("parcel")

    prompt = Prompt("desk", "1.0.0", "Help.", examples=given, choose=choose, context=context or {})
    model = ScriptedModel(respond)
    return Agent("desk", prompt=prompt, model=model, tools=map(make, TOPICS), tool_choice=forced), model.requests


def offered(request):
    return [m["content"] for m in request.messages if m["role"] == "assistant"], [each.name for each in request.tools]


def test_the_most_similar_examples_and_tools_serve_the_whole_task_and_replay(embedder):
    agent, requests = desk(examples=2, tools=2)
    result = agent.run("voucher voucher parcel")
    first, second = requests
    assert offered(first) == (["parcel", "voucher"], ["parcel", "voucher"])
    assert (second.messages[: len(first.messages)], second.tools) == (first.messages, first.tools)
    agent.run("refund refund invoice")
    assert offered(requests[2]) == (["invoice", "refund"], ["refund", "invoice"])
    assert [len(request["input"]) for request in embedder.requests] == [6, 5, 1]  # then only the input is new
    assert tracing.flush()
    again = replay(result.trace_id, agent)
    assert (again.diverged_at, again.live_calls) == (None, 0)


def test_examples_and_tools_stay_under_their_shares(embedder):
    examples = [Example(each.input, f"{each.output} " + "word " * 60) for each in EXAMPLES]
    context = {"window": 2000, "shares": {"system": 10, "memory": 0, "tools": 10}}
    agent, requests = desk(examples, context, examples=5, tools=5)
    agent.run("voucher")
    (answers, names), request = offered(requests[0]), requests[0]
    assert len(answers) == 2 and answers[-1].startswith("voucher") and "voucher" in names and len(names) < 5
    system = sum(count_tokens(request.model, message["content"]) for message in request.messages[:-1])
    assert system <= 200 and system + count_tokens(request.model, to_json(request.tools)) <= 400


def test_a_tool_that_is_forced_or_in_use_is_always_offered(embedder):
    agent, requests = desk([], forced="invoice", tools=1)
    agent.run("voucher", history=agent.run("refund").messages)
    assert offered(requests[-1])[1] == ["parcel", "invoice", "voucher"]


def test_nothing_is_embedded_when_all_fit_and_an_outage_takes_the_first(embedder):
    agent, requests = desk(examples=5, tools=5)
    agent.run("voucher")
    assert (offered(requests[0]), embedder.requests) == ((TOPICS, TOPICS), [])
    embedder.respond = lambda request: failure(401)
    agent, requests = desk([], tools=2)
    assert agent.run("voucher").output == "Done." and offered(requests[0])[1] == TOPICS[:2]
