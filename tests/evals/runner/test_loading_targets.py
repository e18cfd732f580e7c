"""Nothing that a module does while it is imported as a target is production."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from checkrein.core import CheckreinError
from checkrein.core.targets import load_target
from checkrein.evals import evaluate
from support.commands import checkrein, python
from support.in_process import checkrein_json

HEAD = '''"""A script."""
from __future__ import annotations
from checkrein import harness, tracing
calls = []

@tracing.task("support")
def answer(question: Unknown):
    calls.append(question)
    return question.upper()
'''


def purposes():
    rows = checkrein_json("sql", "SELECT purpose, count(*) AS n FROM traces GROUP BY ALL")
    return {row["purpose"]: row["n"] for row in rows}


@pytest.fixture
def load(monkeypatch):
    def load(rest, target="script.py:answer"):
        Path("script.py").write_text(HEAD + rest)
        load_target(target)
        return sys.modules["script"]

    monkeypatch.setattr(sys, "path", list(sys.path))
    yield load
    sys.modules.pop("script", None)


@pytest.mark.parametrize("target", ["script.py:answer", "script:answer"])
@pytest.mark.parametrize(
    "example",
    [
        "print(answer('a'))",
        "result = answer('a')\nshort = result[:1]\nprint(short)",
        "for question in 'ab':\n    print(answer(question))",
        "with tracing.task('support'):\n    calls.clear()",
        "try:\n    answer('a')\nexcept Exception:\n    raise SystemExit",
        "import concurrent.futures as f\nprint([each for each in f.ThreadPoolExecutor().map(answer, 'ab')])",
    ],
)
def test_an_example_call_is_skipped_and_the_rest_of_the_file_runs(load, example, target, capsys):
    module = load(f"{example}\nlater = 1\n", target)
    assert (module.calls, module.later, module.__doc__) == ([], 1, "A script.")
    assert "of script.py, which would run a task on import" in capsys.readouterr().err
    assert module.answer("b") == "B"


def test_a_mistake_in_the_file_is_still_reported_with_its_line(load):
    with pytest.raises(CheckreinError, match=r"NameError.*mistyped.*line 11"):
        load("print(answer('a'))\nprint(mistyped)\n")


def test_a_task_whose_result_the_agent_needs_runs_and_is_not_production(load):
    module = load(
        "GREETING = answer('hi')\nnotes = []\nnotes.append(answer('a'))\ndef greet(name): return GREETING + notes[0]\n"
    )
    assert module.greet("") == "HIA"
    module.answer("live")
    module.tracing.flush()
    assert purposes() == {"loading": 2, "production": 1}


def test_a_task_that_runs_on_import_may_not_write(load):
    writes = "@harness.tool\ndef refund(): calls.append('refund')\n"
    with pytest.raises(CheckreinError, match="runs on import called the write tool refund"):
        load(writes + "with tracing.task('support'):\n    done = refund()\ndef report(): return done\n")


def test_a_servers_requests_stay_production_while_another_thread_loads_a_module(load):
    module = load("import threading\nbegun, go_on = threading.Event(), threading.Event()\n")
    Path("slow_module.py").write_text("import script\nscript.begun.set()\nscript.go_on.wait()\nready = True\n")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(load_target, "slow_module:ready")
        module.begun.wait()
        second = pool.submit(load_target, "slow_module:ready")
        try:
            assert pool.submit(module.answer, "live").result() == "LIVE"
        finally:
            module.go_on.set()
        assert first.result() and second.result()
    del sys.modules["slow_module"]
    module.tracing.flush()
    assert purposes() == {"production": 1}


def test_a_task_in_a_setup_is_not_production(load):
    module = load("")
    evaluate(module.answer, [{"input": "a"}], setup=lambda case: module.answer("prepare"))
    assert purposes() == {"eval": 2}


def test_a_task_on_a_thread_of_the_targets_own_is_not_production(load):
    load(
        "from concurrent.futures import ThreadPoolExecutor\ndef aside(q): return [*ThreadPoolExecutor().map(answer, q)]"
    )
    Path("cases.csv").write_text("input\nHi\n")
    checkrein("eval", "script.py:aside", "--dataset", "cases.csv")
    assert purposes() == {"eval": 3}


@pytest.mark.slow
def test_spans_outside_any_task_and_a_scorers_module_are_not_production(model_server):
    asks = "OpenAI().chat.completions.create(model='m', messages=[{'role': 'user', 'content': 'Hi'}])"
    head = "from openai import OpenAI\nfrom checkrein import tracing\ntracing.init(instrument='openai')\n"
    Path("helper.py").write_text(HEAD + "answer('a')\n")
    Path("checks.py").write_text(f"{head}import helper\n{asks}\ndef asked(output): return bool({asks})\n")
    Path("agent.py").write_text(HEAD + "print(answer('a'))\n")
    Path("cases.csv").write_text("input\nHi\n")
    checkrein("eval", "agent.py:answer", "--dataset", "cases.csv", "--scorer", "checks.py:asked")
    assert purposes() == {"loading": 2, "eval": 1, "judge": 1}
    python("import agent")
    assert purposes()["production"] == 1
