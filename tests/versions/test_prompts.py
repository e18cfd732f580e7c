from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, ScriptedModel, get_prompt
from checkrein.tracing.store import load_trace
from checkrein.versions import PromptRegistry, read_prompt_file
from support.commands import checkrein, checkrein_json

FILE = """---
name: support
version: {version}
model: openai:gpt-4o-mini
params: {{temperature: 0}}
tools: {{lookup: Find an order by its number.}}
examples: [{{input: 007, output: no}}]
---
You work at {{{{ shop }}}}.
{rule}
"""


def write(version="1.0.0", rule="Be brief.", name="support.md"):
    Path(name).write_text(FILE.format(version=version, rule=rule))
    return Path(name)


def add(**given):
    return use(PromptRegistry).add(read_prompt_file(write(**given)))


def test_versions_are_immutable_and_labels_move(backend):
    assert add() and not add()
    with pytest.raises(CheckreinError, match=r"never changes.*1\.1\.0"):
        add(rule="Be kind.")
    add(version="1.10.0"), add(version="1.9.0")
    assert get_prompt("support@latest").version == "1.10.0"
    with pytest.raises(CheckreinError, match=r"prompts label support@1\.10\.0 production"):
        get_prompt("support@production")
    assert use(PromptRegistry).label("support@1.9.0", "production") is None
    assert get_prompt("support").version == "1.9.0"


def test_a_version_shapes_the_request_and_is_recorded_on_the_trace():
    def lookup(number: int) -> str:
        """Its own words."""

    add()
    model = ScriptedModel(["Hi"])
    result = Agent("a", prompt="support@1.0.0", model=model, tools=[lookup]).run("Hello", variables={"shop": "Acme"})
    (request,) = model.requests
    assert [message["content"] for message in request.messages] == [
        "You work at Acme.\nBe brief.",
        "007",
        "no",
        "Hello",
    ]
    assert (request.params, request.tools[0].description) == ({"temperature": 0}, "Find an order by its number.")
    tracing.flush()
    assert {span.facts["version"] for span in load_trace(result.trace_id).spans} == {"support@1.0.0"}


def test_a_draft_is_known_by_its_content():
    first = get_prompt(write()).version
    assert first.startswith("draft-")
    assert get_prompt(write(version="9.9.9")).version == first != get_prompt(write(rule="Other.")).version


def test_a_file_saved_on_windows_is_the_same_version():
    add()
    Path("copy.md").write_bytes(b"\xef\xbb\xbf" + write().read_bytes().replace(b"\n", b"\r\n"))
    assert not use(PromptRegistry).add(read_prompt_file(Path("copy.md")))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n", "is empty"),
        ("---\nname: a\nBody", "never ends"),
        ("---\nname: a: b\n---\nBody", "line 2.*not valid YAML"),
        ("---\nnmae: a\n---\nBody", "nmae: not a known name"),
        ("\n---\nmodel: a\nmodel: b\n---\nBody", "line 4.*the key 'model' twice"),
        ("---\ntools: {find: Find it, by number.}\n---\nBody", "line 2.*'by number.' has no value"),
        ("---\nexamples:\n- input: Order #12?\n  output: Sent.\n---\nBody", "line 3.*lost as a comment"),
        ("---\nparams:\n  temperature: 0,7\n---\nBody", "temperature is '0,7', which YAML reads as text"),
        ("---\nparams:\n  max_tokens: 1.000\n---\nBody", "line 3: max_tokens is 1.000, which may mean 1 or 1000"),
        ("---\nparams: {thinking: {budget_tokens: 2.048}}\n---\nBody", "budget_tokens is 2.048, which may mean"),
        ("---\ncontext: {window: 128.000}\n---\nBody", "window is 128.000, which may mean"),
        ("---\nparams: {max_tokens: 16 000}\n---\nBody", "max_tokens is '16 000', which YAML reads as text"),
        ("{\\rtf1\\ansi\\ansicpg1252\n\\f0\\fs24 Be brief.}", "rich text .RTF.. Save it as plain text"),
        ("---\nversion: 2026-13-01\n---\nBody", "Put quotes around that value"),
        ("---\nmodel:a\n---\nBody", "a space after each colon"),
        ("# Support\n\n---\nmodel: a\n---\nBody", "`model` would be sent to the model as text"),
        ("—\nname: a\nstrategy: plan\n—\nBody", "`name` would be sent to the model as text"),
        ("---\nname: a\n---\nOne\n{% if %}", "line 5.*not valid Jinja"),
    ],
)
def test_a_bad_file_is_refused_at_its_place(text, words):
    Path("bad.md").write_text(text)
    with pytest.raises(CheckreinError, match=words):
        get_prompt("bad.md")


def test_three_decimals_are_kept_where_they_cannot_be_thousands():
    Path("a.md").write_text(
        "---\nparams: {temperature: 1.000, min_p: 0.125, scale: 1.1250, user: '1.000'}\n"
        "examples: [{input: Price, output: 1.500}]\n---\nBody"
    )
    assert get_prompt("a.md").params == {"temperature": 1, "min_p": 0.125, "scale": 1.125, "user": "1.000"}


def test_text_that_looks_like_front_matter_stays_text_after_an_empty_one():
    Path("form.md").write_text("---\n---\nAnswer so:\nname: yours\n---\n")
    assert get_prompt("form.md").template == "Answer so:\nname: yours\n---"


def test_a_template_cannot_reach_python():
    with pytest.raises(CheckreinError, match="unsafe"):
        get_prompt(write(rule="{{ shop.__class__.__mro__ }}")).render(shop="Acme")


def test_the_fallback_file_serves_when_the_registry_is_out_of_reach(monkeypatch):
    monkeypatch.setenv("CHECKREIN_URL", "http://127.0.0.1:9")
    assert "Be brief." in get_prompt("support@production", fallback=write()).template


def test_the_prompt_commands():
    checkrein("prompts", "add", write(), write("1.1.0", "Be kind.", "new.md"))
    checkrein("prompts", "label", "support@1.1.0", "production")
    assert [each["labels"] for each in checkrein_json("prompts", "list")] == [[], ["production"]]
    assert "-Be brief.\n+Be kind." in checkrein("prompts", "diff", "support@1.0.0", "support").stdout
    Path("shown.md").write_text(checkrein("prompts", "show", "support").stdout)
    assert read_prompt_file(Path("shown.md")) == read_prompt_file(Path("new.md"))
    (moved,) = checkrein_json("audit", "list")
    assert (moved["kind"], moved["detail"]["to"]) == ("label.moved", "1.1.0")
