import json
from pathlib import Path

import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError, NotFoundError
from checkrein.evals import compare, load_run
from checkrein.evals.runs import RunLog
from checkrein.tracing import names
from checkrein.tracing.span import Span
from checkrein.tracing.store import SpanWriter
from support.commands import python
from support.runs import make_run, pass_fail_runs, store


def test_a_stored_run_comes_back_the_same():
    run = store(make_run("first", [[1, 0], None], input=["007", {"a": [1]}], limits=(0, 1)))
    use(RunLog).add("first", run.trials[:1])
    assert load_run("first") == run
    assert [(listed.cases, listed.trials) for listed in use(RunLog).runs()] == [(2, 3)]


def test_a_used_name_is_refused_until_its_run_is_deleted():
    run = store(make_run("first", [1]))
    with pytest.raises(CheckreinError, match="such as 'first-2'"):
        store(run)
    assert use(RunLog).free_name("first") == "first-2"
    use(RunLog).delete("first")
    use(RunLog).create(run.info)
    assert load_run("first").trials == []
    assert "0 cases" in repr(load_run("first"))


def test_an_unknown_name_lists_near_ones():
    store(make_run("support-v1", [1]))
    with pytest.raises(NotFoundError, match="Did you mean 'support-v1'"):
        load_run("suport-v1")


def test_summaries_weigh_cases_equally_and_leave_missing_scores_out():
    run = make_run("run", [[1, 1, 1, 1], [1, 0], [0, 0, None], float("nan")])
    score = run.to_dict()["scores"]["ok"]
    assert (score["mean"], score["missing"], score["low"], score["high"]) == (0.5, 2, 0, 1)
    assert score["pass_hat_k"] == pytest.approx([1 / 2, 1 / 3])
    assert score["pass_at_k"] == pytest.approx([1 / 2, 2 / 3])
    assert run.to_pandas()["ok"].isna().sum() == 2


def test_a_run_that_always_passes_is_still_uncertain():
    assert make_run("run", [[1, 1]] * 20).scores["ok"].low == pytest.approx(0.8316, abs=0.0005)


def test_a_saved_run_needs_no_workspace():
    old, new = pass_fail_runs(8, 0, 20)
    old.save("runs/main.json")
    assert load_run("runs/main.json") == old
    assert compare("runs/main.json", new).verdict == "better"
    assert not Path(".checkrein").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("case,ok\n1,1\n", "checkrein import"),
        (json.dumps({"checkrein_run": 3}), "Upgrade checkrein"),
        (json.dumps({"checkrein_run": 1, "trials": []}), "info: Field required"),
    ],
)
def test_a_file_that_is_not_a_run_is_refused(content, cause):
    Path("file").write_text(content)
    with pytest.raises(CheckreinError, match=cause):
        load_run("file")


def test_importing_the_package_loads_nothing_heavy():
    loaded = python("import sys, checkrein.evals; print(*sys.modules)").stdout.split()
    assert not {"scipy", "pandas", "duckdb"} & set(loaded)


def test_cost_comes_from_the_traces_and_is_never_a_partial_sum():
    def call(trace, number, **attributes):
        usage = {names.OPERATION: "chat", names.REQUEST_MODEL: "unheard-of", names.INPUT_TOKENS: 9, names.RUN: "run"}
        return Span(trace, f"{number:016x}", None, "chat", number, number + 1, usage | attributes)

    whole, partial = "a" * 32, "b" * 32
    billed = {names.BILLED_USD: 0.25}
    estimated = billed | {names.USAGE_ESTIMATED: True}
    use(SpanWriter).append(
        [call(whole, 1, **billed), call(whole, 2, **estimated), call(partial, 3, **billed), call(partial, 4)]
    )
    store(make_run("run", [1, 1], trace_id=[whole, partial]))
    run = load_run("run")
    assert [(trial.cost_usd, trial.cost_notes) for trial in run.trials] == [(0.5, ["estimated"]), (None, ["unpriced"])]
    assert "(estimated, partly unpriced)" in repr(run)
    run.save("run.json")
    assert load_run("run.json").cost == run.cost
