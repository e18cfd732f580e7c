import csv
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.evals import evaluate
from checkrein.evals.datasets import Turn, add_traces, load_dataset, read_dataset_file
from checkrein.harness import Agent, ScriptedModel, replay
from support.commands import checkrein_json
from support.in_process import checkrein


def traced(input, resolved=1, **labels):
    with tracing.task("support", input=input, **labels) as task:
        task.output = "-5 left"
        tracing.score("resolved", resolved)
    tracing.flush()
    return task.trace_id


def test_the_command_adds_each_matching_trace_once():
    failed, _ = traced("Refund me", 0, user="u7", metadata={"tenant": "acme"}), traced("Thanks")
    arguments = ("dataset", "failures.jsonl", "--since", "7d", "--score", "resolved<1")
    nothing = {"added": [], "present": [], "without_input": [], "updated": [], "kept": []}
    assert checkrein_json(*arguments) == nothing | {"added": [failed]}
    assert checkrein_json(*arguments) == nothing | {"present": [failed]}
    [case] = load_dataset("failures.jsonl")
    assert (case.id, case.input, case.expected, case.user) == (failed, "Refund me", None, "u7")
    assert case.metadata == {"tenant": "acme", "from_trace": failed}


def test_a_csv_holds_no_formula_and_reads_back_the_same():
    inputs = ["=1+1", "@Ann, Größe?\n007", "'tis so"]
    ids = [traced(text, user="+4912", metadata={"tier": 2}) for text in inputs]
    for name in ("cases.csv", "cases.jsonl"):
        add_traces(Path(name), ids[:1], keep_output=True)
        add_traces(Path(name), ids, keep_output=True)
    with Path("cases.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "+", "-", "@"))]
    cases = load_dataset("cases.csv").cases
    assert [(case.input, case.expected) for case in cases] == [(text, "-5 left") for text in inputs]
    assert cases == load_dataset("cases.jsonl").cases


def test_an_apostrophe_in_anyone_elses_csv_is_kept():
    Path("own.csv").write_text("input\n'-5' is a number\n")
    assert load_dataset("own.csv").cases[0].input == "'-5' is a number"


def test_a_later_turn_brings_the_turns_before_it():
    ids = [traced(text, conversation="c1") for text in ("Hi", "Order 7", "Cancel it", "Bye")]
    traced("Elsewhere", conversation="c2")
    add_traces(Path("talk.csv"), [ids[2]], keep_output=True)
    assert load_dataset("talk.csv").cases[0].turns == [Turn("Hi"), Turn("Order 7"), Turn("Cancel it", "-5 left")]


def test_an_agents_variables_come_along():
    Path("support.md").write_text("---\nname: support\nversion: 1.0.0\n---\nYou work for {{ shop }}.")
    result = Agent("support", prompt="support.md", model=ScriptedModel(["Hello"])).run("Hi", variables={"shop": "Acme"})
    tracing.flush()
    add_traces(Path("cases.jsonl"), [result.trace_id])
    [case] = load_dataset("cases.jsonl")
    assert (case.input, case.variables) == ("Hi", {"shop": "Acme"})


def test_a_file_is_left_as_it_is_when_a_case_does_not_fit():
    structured, silent = traced({"order": 7}), traced(None)
    Path("own.csv").write_text("input\nHi\n")
    with pytest.raises(CheckreinError, match="does not have the columns"):
        add_traces(Path("own.csv"), [structured])
    with pytest.raises(CheckreinError, match=r"Write to a \.jsonl"):
        add_traces(Path("new.csv"), [structured])
    assert (Path("own.csv").read_text(), Path("new.csv").exists()) == ("input\nHi\n", False)

    Path("own.jsonl").write_text('{"input": "Hi"}')
    assert add_traces(Path("own.jsonl"), [structured, silent]).without_input == [silent]
    assert [case.input for case in load_dataset("own.jsonl")] == ["Hi", {"order": 7}]


def test_a_case_from_a_decorated_function_gives_it_its_arguments_again():
    seen = []

    @tracing.task("support")
    def answer(question, shop="Acme", user=None, conversation=None):
        seen.append((question, shop, user, conversation))
        return "ok"

    answer("Refund me", shop="Zenith", user="u7", conversation="live-9")
    tracing.flush()
    checkrein_json("dataset", "cases.jsonl")
    evaluate(answer, "cases.jsonl")
    evaluate(answer, [{"input": {"user": "is data", "shop": "too"}}])
    assert seen[1:] == [("Refund me", "Zenith", "u7", None), ({"user": "is data", "shop": "too"}, "Acme", None, None)]


def test_a_replay_of_a_task_gives_no_second_case():
    agent = Agent("support", model=ScriptedModel(lambda _: "Done."))
    source = agent.run("Refund me").trace_id
    tracing.flush()
    replay(source, agent)
    replay(source, agent, fork=1)
    tracing.flush()
    assert checkrein_json("dataset", "cases.jsonl")["added"] == [source]


@pytest.mark.parametrize("name", ["cases.jsonl", "cases.csv"])
def test_adding_again_saves_the_expected_value_and_keeps_what_a_person_edited(name):
    path, ids = Path(name).absolute(), [traced("Hi", conversation="c1"), traced("Cancel it", conversation="c1")]
    ids += [traced("Corrected"), traced("Reworded")]
    add_traces(path, ids)
    read_dataset_file(path).edit(ids[2], {"expected": "by hand"})
    read_dataset_file(path).edit(ids[3], {"input": "by hand"})
    new = traced("New")
    outcome = add_traces(path, [*ids, new], keep_output=True)
    assert (outcome.added, outcome.updated, outcome.kept) == ([new], ids[:2], ids[2:])
    cases = load_dataset(path).cases
    assert [case.expected for case in cases] == ["-5 left", "-5 left", "by hand", None, "-5 left"]
    assert cases[1].turns == [Turn("Hi"), Turn("Cancel it", "-5 left")]
    assert add_traces(path, ids[:3], keep_output=True, overwrite=True).updated == [ids[2]]


def test_the_command_says_which_expected_values_it_saved():
    add_traces(Path("cases.jsonl"), [traced("Hi"), edited := traced("Bye")])
    read_dataset_file(Path("cases.jsonl").absolute()).edit(edited, {"expected": "by hand"})
    done = checkrein("dataset", "cases.jsonl", "--keep-output")
    assert "Saved the expected value of 1 of them." in done.stdout and "Did not change 1 case" in done.stderr
