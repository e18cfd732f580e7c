import json
import sys
from pathlib import Path

import pytest

from checkrein.cli.main import main
from support.outside import shared_file

AGENT = """
from checkrein.harness import Agent
print("loading")
agent = Agent("echo", prompt="echo@production")

def short(output):
    print("scoring")
    return len(output) < 9
"""
EVAL = ["eval", "echoing.py:agent", "--dataset", "cases.csv"]


@pytest.fixture
def run(monkeypatch, capsys):
    """The command line, in this process."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in {"good": "Repeat.", "bad": "Shout."}.items():
        Path(f"{name}.md").write_text(f"---\nname: echo\nmodel: openai:gpt-4o-mini\n---\n{text}")
    Path("echoing.py").write_text(AGENT)
    Path("cases.csv").write_text("input,expected\n" + "".join(f"q{number},q{number}\n" for number in range(8)))

    def command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["checkrein", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        said = capsys.readouterr()
        assert end.value.code == status, said
        return json.loads(said.out) if "--json" in arguments else said

    return command


@pytest.fixture
def echo(model_server):
    def respond(request):
        system, question = (message["content"] for message in request["messages"])
        return question.upper() if system == "Shout." else question

    model_server.respond = respond
    return model_server


@pytest.mark.both_engines
def test_a_worse_version_fails_the_gate(run, echo):
    versions = ["--prompt", "good.md", "--prompt", "bad.md", "--scorer", "exact", "--scorer", "echoing.py:short"]
    found = run(*EVAL, *versions, "--run", "a", "--run", "b", "--out", "out/run.json", "--gate", "--json", status=1)
    assert (found["baseline"], found["verdict"], len(found["regressed"])) == ("a", "worse", 8)
    assert [metric["name"] for metric in found["metrics"]] == ["exact", "short", "cost", "latency"]
    assert run("compare", "out/run-a.json", "out/run-b.json", "--json")["metrics"] == found["metrics"]


def test_a_saved_baseline_is_not_paid_for_again(run, echo):
    assert run(*EVAL, "--prompt", "bad.md", "--out", "main.json", "--json")["scores"]["exact"]["mean"] == 0
    said = run(
        *EVAL, "--prompt", "good.md", "--param", "seed=3", "--baseline", "main.json", "--out", "main.json", "--gate"
    )
    assert "Gate passed" in said.out and "rose from 0.0% to 100.0%" in said.out
    assert [request.get("seed") for request in echo.requests] == [None] * 8 + [3] * 8


@pytest.mark.parametrize(
    ("arguments", "mend"),
    [
        ([*EVAL, "--prompt", "good.md", "--prompt", "echo@9.9.9"], "checkrein prompts add FILE"),
        ([*EVAL[:3], "questions.csv", "--prompt", "good.md"], "--map input=question"),
        (["eval", "broken.py:agent", *EVAL[2:]], "broken.py, line 2). Install no_such_library"),
        (["eval", "nowhere.at_all:agent", *EVAL[2:]], "from your project's folder"),
        (["eval", "echoing.py:agnet", *EVAL[2:]], "such as agent"),
        (["eval", "echoing.py", *EVAL[2:]], "file.py:attribute"),
        ([*EVAL, "--prompt", "good.md", "--gate"], "--baseline RUN"),
        ([*EVAL, "--prompt", "good.md", "--prompt", "bad.md", "--margin", "5"], "give 0.05"),
        ([*EVAL, "--prompt", "good.md", "--out", "cases.csv/run.json"], "Choose a file in a writable folder"),
        ([*EVAL, "--prompt", "good.md", "--floor", "exat=0.9"], "or use: exact"),
        ([*EVAL, "--prompt", "good.md", "--floor", "exact=90"], "give 0.9"),
        ([*EVAL, "--prompt", "good.md", "--prompt", "bad.md", "--slice", "topic"], "no metadata 'topic'"),
        ([*EVAL, "--prompt", "good.md", "--param", "hot"], "--param temperature=0.7"),
        ([*EVAL, "--prompt", "good.md", "--model", "anthropic:claude-sonnet-4-5"], "Set ANTHROPIC_API_KEY"),
    ],
)
def test_bad_input_gives_one_message_with_its_fix_before_any_call(run, echo, arguments, mend):
    Path("questions.csv").write_text("question,expected\na,b\n")
    Path("broken.py").write_text("\nimport no_such_library\n")
    [message] = [line for line in run(*arguments, status=2).err.splitlines() if line != "loading"]
    assert mend in message
    assert echo.requests == [] and run("runs", "--json") == []


def test_a_missing_key_is_named_before_any_call(run, echo, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    for command in ([*EVAL, "--prompt", "good.md"], ["demo", "--model", "openai:gpt-4o-mini"]):
        assert "Set OPENAI_API_KEY" in run(*command, status=2).err
    assert echo.requests == []


@pytest.mark.both_engines
def test_an_imported_run_is_scored_from_its_traces(run):
    run("import", shared_file("runs/tau2/airline-base.json.gz"), "--run", "airline")
    scores = run("score", "airline", "--scorer", "max_steps=1", "--scorer", "max_steps=999", "--json")["scores"]
    assert list(scores) == ["reward", "max_steps=1", "max_steps=999"]
    assert (scores["max_steps=1"]["mean"], scores["max_steps=999"]["mean"]) == (0, 1)


def test_the_demo_finds_a_gain_with_real_regressions_and_its_advice_runs(run):
    said = run("demo", "--no-dashboard", "--no-traffic").out
    assert said.strip().startswith("demo-support@1.1.0 is better than demo-support@1.0.0: on 100 cases")
    assert "(simulated) for demo-support@1.1.0" in said and "large-refund-01: 100.0% → 0.0%" in said
    advice = [line.partition("#")[0].split()[1:] for line in said.partition("Try next:\n")[2].splitlines()]
    assert len(advice) >= 5
    for command in advice:
        assert run(*command).out


@pytest.mark.slow
def test_the_demo_runs_on_a_real_provider_and_replaces_the_last_demo(run, model_server, project):
    (last := project / ".checkrein" / "demo").mkdir(parents=True)
    (last / "checkrein-demo.txt").touch()
    for where in ([], ["demo"]):
        run(*where, "eval", "builtins:str", *EVAL[2:], "--run", "earlier")
    found = run("demo", "--model", "gpt-4o-mini", "--json")
    assert (len(model_server.requests), found["cost_notes"]) == (200, {"baseline": [], "candidate": []})
    own, simulated = run("runs").out, run("demo", "runs").out
    assert "earlier" in own and "demo-support" not in own
    assert "demo-support@1.0.0+gpt-4o-mini" in simulated and "earlier" not in simulated


def test_init_writes_a_project_that_runs_and_overwrites_nothing(run, monkeypatch):
    mine = Path("cases.csv").read_text()
    assert "Kept your own cases.csv" in run("init").out
    assert Path("cases.csv").read_text() == mine
    command = run("init", "new").out.splitlines()[-1].split()[1:]
    monkeypatch.chdir("new")
    assert run(*command, "--json")["verdict"] == "better"


def test_eval_takes_the_gates_and_reports_of_compare(run, echo):
    files = ["--markdown", "out/r.md", "--html", "out/r.html", "--junit", "out/r.xml"]
    said = run(*EVAL, "--prompt", "bad.md", "--run", "main", "--floor", "exact=0.5", *files, status=1)
    for text in (said.out, *(Path(file).read_text() for file in files[1::2])):
        assert "exact is 0.0%, under the floor of 50.0%" in text
    limits = ["--baseline", "main", "--floor", "exact=0.5", "--max-cost-ratio", 2, "--json"]
    gate = run(*EVAL, "--prompt", "good.md", "--run", "new", *limits, status=3)["gate"]
    assert [check["outcome"] for check in gate["checks"]] == ["pass", "pass", "undecided"]
    assert run("compare", "main", "new", *limits[2:], status=3)["gate"] == gate
    calls = len(echo.requests)
    for mistake in (["--floor", "0.9"], ["--html", "out"], ["--html", "cases.csv/r.html"], ["--max-cost-ratio", 2]):
        run(*EVAL, "--prompt", "good.md", *mistake, status=2)
    assert len(echo.requests) == calls


@pytest.mark.slow
def test_blame_needs_only_the_runs_names_and_permission_to_write(run, echo):
    writer = "def pay(): ...\nagent = Agent('echo', prompt='echo@production', tools=[pay])"
    Path("paying.py").write_text(AGENT + writer)
    versions = ["--prompt", "good.md", "--prompt", "bad.md", "--run", "a", "--run", "b"]
    run("eval", "paying.py:agent", "--dataset", "cases.csv", *versions, "--allow", "pay")
    assert "--allow pay" in run("blame", "a", "b", status=2).err
    (culprit,) = run("blame", "a", "b", "--allow", "pay", "--max-trials", 42, "--json")["culprits"]
    assert culprit["parts"] == [{"name": "paragraph 1", "before": "Repeat.", "after": "Shout."}]
    assert "cap of" in run("blame", "a", "b", "--allow", "pay", "--max-cost", 1e-9, status=3).out


@pytest.mark.parametrize("scorer", ["regex=q", "scoring.py:lower"])
@pytest.mark.slow
def test_blame_finds_the_scorer_that_eval_was_given(run, echo, scorer):
    Path("scoring.py").write_text("def lower(output): return output.islower()")
    run(*EVAL, "--prompt", "good.md", "--prompt", "bad.md", "--run", "a", "--run", "b", "--scorer", scorer)
    assert len(run("blame", "a", "b", "--json")["culprits"]) == 1


def test_a_floor_may_name_a_score_that_a_scorer_names_only_as_it_returns(run, echo):
    Path("several.py").write_text("def both(output): return {'short': len(output) < 9, 'long': len(output) > 9}")
    assert "Gate passed" in run(*EVAL, "--prompt", "good.md", "--scorer", "several.py:both", "--floor", "short=1").out


def test_the_cases_that_got_worse_come_before_the_slices(run, echo):
    Path("cases.csv").write_text("input,expected,topic\n" + "".join(f"q{n},q{n},t{n % 2}\n" for n in range(8)))
    said = run(*EVAL, "--prompt", "good.md", "--prompt", "bad.md", "--slice", "meta.topic").out
    assert said.index("is worse") < said.index("95% interval") < said.index("got worse") < said.index("by slice")


def test_few_cases_give_no_impossible_or_certain_interval(run):
    Path("old.csv").write_text("case,trial,ok\na,0,1\na,1,0\nb,0,1\nb,1,1\n")
    Path("new.csv").write_text("case,ok\na,1\nb,0\n")
    run("import", "old.csv", "new.csv")
    changed, same = (run("compare", "old", other, "--json")["metrics"][0] for other in ("new", "old"))
    assert (changed["low"], changed["high"], same["low"], same["high"]) == (-1, 1, None, None)


def test_a_negative_cost_in_a_result_table_is_refused(run):
    Path("results.csv").write_text("case,ok,cost_usd\na,1,0.2\nb,0,-1\n")
    assert "line 3: 'cost_usd' is below 0" in run("import", "results.csv", status=2).err


def test_help_has_sections_and_cuts_no_summary_short(run):
    listed = run("--help").out.partition("Get started:")[2]
    assert "\nTraces and cost:\n  import " in listed
    assert "..." not in listed + run("rollout", "--help").out.partition("Commands:")[2]
