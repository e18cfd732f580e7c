"""Reading promptfoo's files. tests/promptfoo compares the results with promptfoo's own."""

from pathlib import Path

import pytest

from checkrein.core import CheckreinError
from checkrein.evals.datasets import load_dataset
from support.in_process import checkrein

CONTAINS = {"type": "contains", "value": "Paris"}


def cases(text, file="tests.yaml", **mapping):
    Path(file).write_text(text)
    return load_dataset(file, mapping).cases


def test_a_configuration_gives_rendered_prompts_and_reads_the_files_that_it_names():
    Path("suite/more").mkdir(parents=True)
    Path("suite/prompt.txt").write_text("{{ policy }} Capital of {{country}}?\n")
    Path("suite/policy.md").write_text("Be brief.\n")
    Path("suite/schema.json").write_text('{"type": "object"}')
    Path("suite/more/a.csv").write_text("country,note\nPeru,\n")
    Path("suite/more/b.csv").write_text("country\nChile\n")
    france, peru, chile = cases(
        """
prompts: [file://prompt.txt]
providers: [{id: "openai:gpt-4o"}]
defaultTest: {vars: {policy: file://policy.md}, assert: [{type: not-is-json, value: file://schema.json}]}
tests:
  - {description: France, vars: {country: France, city: Paris}, assert: [{type: contains, value: "{{city}}"}]}
  - file://more/*.csv
""",
        "suite/promptfooconfig.yaml",
    )
    assert (france.id, france.input) == ("France", "Be brief. Capital of France?")
    assert france.assertions == [{"type": "not-is-json", "value": {"type": "object"}}, CONTAINS]
    assert peru.variables == {"policy": "Be brief.", "country": "Peru", "note": ""}
    assert (chile.input, len(chile.assertions)) == ("Be brief. Capital of Chile?", 1)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.yaml", "- vars: {q: Capital?}\n  assert: [{type: contains, value: Paris}]"),
        ("a.json", '[{"vars": {"q": "Capital?"}, "assert": [{"type": "contains", "value": "Paris"}]}]'),
        ("a.jsonl", '{"vars": {"q": "Capital?"}, "assert": [{"type": "contains", "value": "Paris"}]}\n'),
        ("a.csv", "q,__expected\nCapital?,contains: Paris\n"),
        ("a.csv", "q;__expected2\r\nCapital?;contains:Paris\r\n"),
    ],
)
def test_without_a_prompt_the_only_variable_is_the_input(file, text):
    (case,) = cases(text, file)
    assert (case.input, case.variables, case.assertions) == ("Capital?", {"q": "Capital?"}, [CONTAINS])


def test_map_chooses_among_variables_in_place_of_the_prompts():
    text = "prompts: [A, B]\ntests: [{vars: {q: Capital?, n: 7}, assert: [{type: is-json}]}]"
    with pytest.raises(CheckreinError, match=r"2 prompts.*--map input=NAME"):
        cases(text)
    assert [(case.id, case.input) for case in cases(text, input="q", id="vars.n")] == [("7", "Capital?")]
    with pytest.raises(CheckreinError, match=r"line 2: there is no prompt, and the variables are 'q', 'n'"):
        cases("q,n,__expected\nCapital?,7,Paris\n", "a.csv")


def test_every_other_kind_is_refused_by_name_and_nothing_runs(model_server):
    Path("agent.py").write_text("from checkrein.harness import Agent\nagent = Agent('a', model='openai:gpt-4o')")
    Path("a.csv").write_text("q,__expected\nA,Paris\nB,python: True\nC,fn: true\nD,not-similar(0.8): x\nE,is-xml\n")
    done = checkrein("eval", "agent.py:agent", "--dataset", "a.csv", status=2)
    said = " ".join(done.stderr.split())
    assert "python (line 3), javascript (line 4), not-similar (line 5), is-xml (line 6)." in said
    assert not model_server.requests


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("assert: [{type: assert-set, assert: [{type: webhook, value: x}]}]", r"webhook \(test 1\)"),
        ("assert: [{type: contains, value: x, transform: output.trim()}]", "contains has 'transform'"),
        ("assert: [{type: equals, value: 'file://check.py'}]", "does not run or fetch file://check.py"),
        ("assert: [{type: contains, value: '{{absent}}'}]", "absent}}' of contains is empty"),
        ("assert: [{type: contains, value: '{{env.KEY}}'}]", "checkrein has no `env`"),
        ("assert: [{type: contains, value: '{{q.toUpperCase()}}'}]", "cannot be rendered"),
        ("assert: [{type: contains, value: '{{q.__class__}}'}]", "cannot be rendered"),
        ("assert: [{type: regex, value: '('}]", "not a regular expression"),
        ("assert: [{type: latency}]", "latency needs a number"),
        ("assert: [{type: llm-rubric, value: Polite, threshold: 0.8}]", "llm-rubric has 'threshold'"),
        ("assert: [{$ref: '#/absent/x'}]", "is not an assertion"),
        ("assert: {type: is-json}", "a list `assert`"),
        ("options: {transform: output.trim()}", "`options` has 'transform'"),
        ("providerOutput: canned", "the test has 'providerOutput'"),
    ],
)
def test_what_would_change_a_result_is_refused(test, message):
    with pytest.raises(CheckreinError, match=message):
        cases(f"prompts: ['{{{{q}}}}']\ntests:\n  - vars: {{q: Hi}}\n    {test}\n")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("prompts: [A]\nscenarios: [{config: []}]", "'scenarios'"),
        ("prompts: [A]\ntests: file://make.py:tests", "does not run or fetch"),
        ("prompts: [A]\ntests: huggingface://datasets/a/b", "does not run or fetch"),
        ("prompts: [A]\ntests: file://typo.csv", "'_expected' needs two underscores"),
        ("prompts: [A]\ntests: file://loop.yaml", "itself|themselves"),
        ("prompts: [prompt.js]\ntests: [{vars: {q: Hi}}]", "--map input=NAME"),
        ("""prompts: ['[{"role": "user", "content": "{{q}}"}]']\ntests: [{vars: {q: Hi}}]""", "chat messages"),
    ],
)
def test_a_configuration_that_needs_promptfoo_is_refused(config, message):
    Path("typo.csv").write_text("q,_expected\nHi,Hello\n")
    Path("loop.yaml").write_text("- file://loop.yaml")
    with pytest.raises(CheckreinError, match=message):
        cases(config)


def test_files_that_loaded_before_keep_their_cases():
    (case,) = cases("prompts: [A]\ntests: [{vars: {q: Hi}}]", input="vars.q")
    assert (case.variables, case.metadata) == ({}, {"vars": {"q": "Hi"}})
    (case,) = cases("goal: Test the shop\ncases: [{input: Hi, assert: []}]")
    assert (case.input, case.goal, case.metadata) == ("Hi", None, {"assert": []})


def test_a_table_may_have_only_goals():
    assert [case.goal for case in cases("Goal;persona\nGet a refund, fast;terse\n", "a.csv")] == ["Get a refund, fast"]
    assert [case.goal for case in cases("wish\nGet a refund\n", "a.csv", goal="wish")] == ["Get a refund"]
    assert [case.goal for case in cases("tests: [{goal: Get a refund}]")] == ["Get a refund"]
