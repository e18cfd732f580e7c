import functools
import json
import os
import shlex
import sys
from collections import Counter
from pathlib import Path

import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.evals import Scorer, compare, evaluate, load_run, score_run
from checkrein.evals.runs import RunLog
from checkrein.harness import Agent, Prompt, get_prompt, tool
from checkrein.tracing.queries import CostQuery, Filter, PruneRequest
from checkrein.tracing.store import Store
from checkrein.versions import PromptRegistry
from support.in_process import checkrein, checkrein_json
from support.model_server import failure
from support.repositories import commit, write

OLD, NEW, NEWER = (Prompt("p", f"{n}.0.0", text, "gpt-4o-mini") for n, text in enumerate(["no", "yes", "yes "]))


def cases(count):
    return [{"id": f"c{n}", "input": f"q{n}", "expected": "yes", "user": f"u{n}"} for n in range(count)]


@pytest.fixture
def calls(model_server):
    """The model answers with its instructions. Calling this returns the calls since the last time, by instructions."""
    model_server.respond = lambda request: request["messages"][0]["content"]

    def since():
        made = Counter(request["messages"][0]["content"].strip() for request in model_server.requests)
        model_server.requests.clear()
        return made

    return since


def run(candidate=NEWER, dataset=None, **options):
    return evaluate(Agent("a", prompt=OLD), dataset or cases(12), prompt=[OLD, candidate], **options)


def reused(result):
    return sum(trial.reused_from is not None for trial in result.trials)


def test_a_second_candidate_costs_no_baseline_call_and_nothing_counts_twice(backend, calls, capsys):
    first, _ = run(NEW)
    assert calls() == {"no": 12, "yes": 12} and "--reuse" not in capsys.readouterr().err

    old, new = run(reuse=True)

    assert calls() == {"yes": 12}
    found = compare(old, new)
    assert (found.verdict, found.cases, found.gate(max_cost_ratio=1.1).outcome) == ("better", 12, "pass")
    assert [metric.name for metric in found.metrics] == ["exact", "cost"]
    assert f"reused 12 of its 12 trials from {first.name}. They were" in repr(found)
    assert found.to_dict()["reused"]["baseline"] == {
        "trials": 12,
        "runs": [first.name],
        "oldest_ns": first.info.created_ns,
    }
    assert (old.cost.total_usd, old.cost.reused_usd) == (0, first.cost.total_usd)
    assert old.cost.per_trial_usd == first.cost.per_trial_usd > 0
    spent = sum(load_run(listing.info.name).cost.total_usd for listing in use(RunLog).runs())
    billed = use(Store).cost_groups(CostQuery(by=["model"], filter=Filter(where={"purpose": ["eval"]})))
    assert spent == pytest.approx(sum(group.cost_usd for group in billed))


def test_reuse_is_offered_and_is_no_default(calls, capsys):
    first, _ = run(NEW)
    calls()
    old, _ = run()
    assert calls()["no"] == 12 and not reused(old)
    said = capsys.readouterr().err
    assert "--reuse would save 12 of the 12 trials" in said and f"cost ${first.cost.total_usd:.6f}" in said


def test_only_new_and_changed_cases_and_further_repeats_are_run(calls):
    run(NEW)
    calls()
    dataset = cases(14)
    dataset[0]["input"] = "changed"

    old, new = run(dataset=dataset, reuse=True)
    assert calls() == {"no": 3, "yes": 14}
    latency = compare(old, new).metrics[-1]
    assert (latency.name, latency.cases, latency.missing_baseline) == ("latency", 3, 0)
    assert all((trial.latency_ms is None) == bool(trial.reused_from) for trial in old.trials)

    old, _ = run(dataset=dataset, repeats=2, reuse=True)
    assert calls() == {"no": 14, "yes": 28}
    assert len({trial.trace_id for trial in old.trials}) == 28


def test_a_failure_is_reused_and_a_missing_result_is_not(calls, model_server):
    answer = model_server.respond
    errors = {"q0": failure(400), "q1": failure(429, code="insufficient_quota")}
    model_server.respond = lambda request: errors.get(request["messages"][-1]["content"]) or answer(request)
    first, _ = run(NEW)
    assert [trial.outcome for trial in first.trials[:2]] == ["failed", "missing"]
    errors.clear()
    calls()

    old, _ = run(reuse=True)
    assert calls()["no"] == 1 and [trial.outcome for trial in old.trials[:2]] == ["failed", "completed"]


@tool(effect="read")
def look_up() -> str:
    return ""


def relabel():
    use(PromptRegistry).add(Prompt("other", "1.0.0", "Hi"))
    use(PromptRegistry).label("other@1.0.0", "production")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (lambda: Path("tools.py").write_text("LIMIT = 2"), {}, "the code has changed since"),
        (relabel, {}, "no earlier run"),
        (None, {"params": {"temperature": 0.5}}, "no earlier run"),
        (None, {"model": "gpt-4o"}, "no earlier run"),
        (None, {"prompt": Prompt("p", "0.0.0", "edited", "gpt-4o-mini")}, "no earlier run"),
        (None, {"timeout": 60}, "no earlier run"),
        (None, {"setup": lambda case: 1}, "no earlier run"),
        (None, {"target": Agent("a", prompt=OLD, max_steps=3)}, "no earlier run"),
        (None, {"target": Agent("a", prompt=OLD, tools=[look_up])}, "no earlier run"),
        (None, {"scorers": "contains"}, "other scorers"),
    ],
)
def test_any_other_change_prevents_reuse(calls, capsys, change, options, reason):
    arguments = {"target": Agent("a", prompt=OLD), "dataset": cases(1), "prompt": OLD}
    evaluate(**arguments)
    if change:
        change()
    assert not reused(evaluate(**arguments | options, reuse=True))
    assert calls().total() == 2 and reason in capsys.readouterr().err


def test_reused_trials_outlive_their_run_and_follow_their_traces_when_pruned(calls):
    first, _ = run(NEW)
    second, _ = run(reuse=True)
    use(RunLog).delete(first.name)
    assert load_run(second.name).cost == second.cost

    use(Store).prune(PruneRequest(users=["u3"]))
    pruned = load_run(second.name).cases["c3"][0]
    assert (pruned.input, pruned.output, pruned.cost_usd, pruned.score("exact")) == (None, None, None, 0)

    calls()
    third, _ = run(reuse=True)
    assert calls()["no"] == 1
    assert {(t.reused_from, t.reused_ns) for t in third.trials} == {(first.name, first.info.created_ns), (None, None)}


def test_a_scorer_with_several_scores_keeps_them_and_later_scores_stay_behind(calls):
    def scorer():
        return Scorer("both", lambda output: {"size": len(output), "none": 0}, (0, 5))

    first = evaluate(Agent("a", prompt=OLD), cases(3), scorers=scorer())
    score_run(first, "contains")
    again = evaluate(Agent("a", prompt=OLD), cases(3), scorers=scorer(), reuse=True)
    assert reused(again) == 3 and again.scores == first.scores and again.info.ranges == first.info.ranges


def test_a_baseline_never_takes_the_trials_of_its_own_candidate(calls, model_server):
    answer, outage = model_server.respond, [failure(429, code="insufficient_quota")]
    model_server.respond = lambda request: outage.pop() if outage else answer(request)
    assert [each.trials[0].outcome for each in run(OLD, cases(1), concurrency=1, name=["a", "b"])] == [
        "missing",
        "completed",
    ]
    assert not reused(run(OLD, cases(1), name=["a", "b"], resume=True, reuse=True)[0])


def test_a_target_that_cannot_be_described_still_runs(capsys):
    endless = []
    endless.append(endless)
    target = functools.partial(lambda question, state: "yes", state=endless)
    assert evaluate(target, cases(1), reuse=True).scores["exact"].mean == 1
    assert "cannot tell whether" in capsys.readouterr().err


def test_a_stopped_baseline_is_reused_and_extended_as_far_as_needed():
    async def target(question):
        return get_prompt("p").template if get_prompt("p").version < "2" or int(question[1:]) % 2 else "no"

    options = {"dataset": cases(60), "until_decided": True, "concurrency": 1, "reuse": True}
    first, _ = evaluate(target, prompt=[OLD, NEW], **options)
    old, new = evaluate(target, prompt=[OLD, NEWER], **options)
    found = compare(old, new)
    assert found.verdict == "better" and reused(old) == len(first.counted_trials) < found.cases < 60


def test_the_command_reuses_across_an_edited_candidate_and_a_longer_dataset(calls):
    Path("agent.py").write_text("from checkrein.harness import Agent\nagent = Agent('a', prompt='p')")
    command = [
        "eval",
        "agent.py:agent",
        "--dataset",
        "cases.json",
        "--prompt",
        "prompt-1.md",
        "--prompt",
        "prompt-2.md",
    ]

    def edit(candidate, count):
        Path("cases.json").write_text(json.dumps(cases(count)))
        for number, text in enumerate(["no", candidate], 1):
            Path(f"prompt-{number}.md").write_text(f"---\nname: p\nmodel: gpt-4o-mini\n---\n{text}")

    edit("maybe", 4)
    checkrein(*command)
    edit("yes", 5)
    calls()
    assert checkrein_json(*command, "--reuse")["reused"]["baseline"]["trials"] == 4
    assert calls() == {"no": 1, "yes": 5}
    assert "Latency is never" in checkrein(*command, "--reuse", "--max-latency-ratio", 2, status=2).stderr


def test_what_cannot_be_reused_is_refused_before_any_call(calls, model_server):
    earlier, _ = run(NEW, cases(1))
    calls()
    with pytest.raises(CheckreinError, match="Latency is never reused"):
        run(scorers="max_latency=5", reuse=True)
    with pytest.raises(CheckreinError, match="already costs no baseline call"):
        run(baseline=earlier, reuse=True)
    with pytest.raises(CheckreinError, match="behind an HTTP address"):
        evaluate(model_server.url, cases(1), reuse=True)
    assert not model_server.requests


@pytest.mark.slow
@pytest.mark.parametrize("target", ["agent.py:answer", f"cmd:{shlex.quote(sys.executable)} -S agent.py"])
def test_a_revision_is_reused_and_stopped_while_the_working_tree_changes(monkeypatch, target):
    monkeypatch.setenv("CHECKREIN_SPAN_WAIT_SECONDS", "0")

    def agent(word):
        return {"agent.py": f"def answer(text): return {word!r}\nif __name__ == '__main__': print({word!r})"}

    commit(agent("yes"))
    options = {"rev": ["main", "."], "until_decided": True, "concurrency": 1, "reuse": True}
    for word, from_earlier in (("no", 0), ("never", 9)):
        write(agent(word))
        old, new = evaluate(target, cases(30), **options)
        found = compare(old, new)
        assert (found.verdict, found.cases, reused(old)) == ("worse", 9, from_earlier)


def test_a_case_that_asserts_latency_runs_again(calls, capsys):
    timed = {"type": "assert-set", "assert": [{"type": "latency", "threshold": 60_000}]}
    dataset = [{"id": "timed", "input": "q", "assert": [timed]}, {"id": "plain", "input": "q", "assert": "contains: n"}]
    run(NEW, dataset)
    old, _ = run(dataset=dataset, reuse=True)
    assert [trial.case for trial in old.trials if trial.reused_from] == ["plain"]
    assert not reused(run(dataset=dataset[:1], reuse=True)[0])
    assert "assertions on latency" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "text", "target", "options"),
    [
        ("dist/agent.sh", "echo yes", "cmd:sh dist/agent.sh", {}),
        ("dist/agent", "#!/bin/sh\necho yes", "cmd:dist/agent", {}),
        ("dist/own.py", "def answer(text): return 'yes'", "dist/own.py:answer", {"python": sys.executable}),
        ("dist/built.py", "from checkrein.harness import Agent\nit = Agent('a', prompt='p')", "dist/built.py:it", {}),
    ],
)
def test_a_change_to_a_target_that_git_ignores_prevents_reuse(calls, file, text, target, options):
    commit({".gitignore": "dist\n.checkrein\n__pycache__\n"})
    write({file: text})
    Path(file).chmod(0o755)
    options = options | {"prompt": OLD if "Agent" in text else None, "reuse": True}
    assert [reused(evaluate(target, cases(1), **options)) for _ in range(2)] == [0, 1]
    write({file: f"{text}\n# changed"})
    assert not reused(evaluate(target, cases(1), **options))


@pytest.mark.slow
def test_a_changed_setup_prevents_reuse_of_a_command_at_a_revision():
    commit({"agent.sh": "echo yes", "seeding.py": "def seed(case): return 1"})
    options = {"rev": "main", "setup": "seeding.py:seed", "reuse": True}
    assert [reused(evaluate("cmd:sh agent.sh", cases(1), **options)) for _ in range(2)] == [0, 1]
    write({"seeding.py": "def seed(case): return 1_000"})
    del sys.modules["seeding"]
    assert not reused(evaluate("cmd:sh agent.sh", cases(1), **options))


@pytest.mark.parametrize("name", ["system.txt", "ignored/faq", ".data/answers.json"])
@pytest.mark.parametrize("has_git", [True, False])
def test_a_change_to_an_untracked_file_with_a_plain_name_prevents_reuse(capsys, name, has_git):
    (commit if has_git else write)({".gitignore": "ignored\n"})
    write({name: "yes"})
    options = {"target": lambda _: Path(name).read_text(), "dataset": cases(1)}
    assert [reused(evaluate(**options, reuse=True)) for _ in range(2)] == [0, 1]
    write({name: "no"})
    capsys.readouterr()
    assert evaluate(**options, reuse=True).scores["exact"].mean == 0
    assert "has changed since" in capsys.readouterr().err
    write({name: "never"})
    evaluate(**options)
    assert "--reuse" not in capsys.readouterr().err


def test_logs_and_the_commands_own_reports_do_not_prevent_reuse(capsys):
    write({"plain.py": "def answer(text): return 'yes'", "cases.json": json.dumps(cases(1))})
    command = ["eval", "plain.py:answer", "--dataset", "cases.json", "--floor", "exact=0.5", "--reuse"]
    checkrein(*command, "--out", "run.json", "--junit", "tests.xml", "--html", "report.html")
    write({"agent.log": "one call", "logs/calls.txt": "one call", "redirected.json": ""})
    assert "Reusing 1 of" in checkrein(*command).stderr
    write({"notes": "Say no."})
    assert "because notes has changed since" in checkrein(*command).stderr


@pytest.mark.parametrize("how", ["editable", "PYTHONPATH"])
def test_a_change_to_code_outside_the_project_prevents_reuse(monkeypatch, tmp_path_factory, how):
    library, installed = tmp_path_factory.mktemp("library"), tmp_path_factory.mktemp("installed")
    if how == "editable":
        origin = {"url": library.as_uri(), "dir_info": {"editable": True}}
        (installed / "shared-1.0.dist-info").mkdir()
        (installed / "shared-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
        monkeypatch.syspath_prepend(installed)
    else:
        monkeypatch.setenv("PYTHONPATH", str(library))
    for text, expected in (("LIMIT = 1", 0), ("LIMIT = 1", 1), ("LIMIT = 2", 0)):
        (library / "shared.py").write_text(text)
        assert reused(evaluate(lambda _: "yes", cases(1), reuse=True)) == expected


@pytest.mark.parametrize(
    "command", ["docker run image", "docker run image python agent.py", "sh start.sh", "./start", "sh -c 'echo yes'"]
)
def test_reuse_is_neither_offered_nor_allowed_for_a_command_whose_code_is_elsewhere(monkeypatch, capsys, command):
    start = "#!/bin/sh\nexec docker run image"
    write({"bin/docker": "#!/bin/sh\necho yes", "agent.py": "print('no')", "start.sh": start, "start": start})
    for name in ("bin/docker", "start"):
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    monkeypatch.setenv("CHECKREIN_SPAN_WAIT_SECONDS", "0")
    assert [evaluate(f"cmd:{command}", cases(1)).scores["exact"].mean for _ in range(2)] == [1, 1]
    assert "--reuse" not in capsys.readouterr().err
    with pytest.raises(CheckreinError, match="code behind this command"):
        evaluate(f"cmd:{command}", cases(1), reuse=True)


def test_a_command_that_runs_the_projects_own_module_is_reused():
    write({"own/__main__.py": "print('yes')"})
    target = f"cmd:{shlex.quote(sys.executable)} -S -m own"
    assert [reused(evaluate(target, cases(1), reuse=True)) for _ in range(2)] == [0, 1]
