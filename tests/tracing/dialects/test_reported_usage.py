"""Inputs in the shape of public bug reports, against values that were worked out without checkrein."""

import json

import pytest

from checkrein.core.backend import use
from checkrein.core.files import read_bytes
from checkrein.evals import evaluate
from checkrein.tracing.ingest import read_trace_file
from checkrein.tracing.store import Store, load_trace
from support.outside import SHARED_DATA, shared_file
from support.spans import select

FILES = sorted(path.name for path in (SHARED_DATA / "reported").glob("*.json*") if path.name != "expected.json")


@pytest.mark.parametrize("name", FILES or ["expected.json"])
def test_each_reported_input_gives_its_right_value(name):
    path = shared_file(f"reported/{name}")
    wanted = json.loads(shared_file("reported/expected.json").read_text())[name]
    if "scorer" in wanted:
        run = evaluate(lambda given: given, path, scorers=[wanted["scorer"]])
        assert [trial.scores[wanted["scorer"]] for trial in run.trials] == wanted["scores"]
        return
    spans = read_trace_file(read_bytes(path), path).spans
    use(Store).add_new(spans)
    if "trace" in wanted:
        trace = load_trace(spans[0].trace_id)
        assert {"input": trace.input, "output": trace.output} == wanted["trace"]
        return
    calls = select("SELECT * FROM spans WHERE call = 'model'")
    sources = {call["cost_source"] for call in calls}
    if wanted.get("unpriced_is_right_too") and sources in ({"unpriced"}, {"inexact"}):
        return
    found = {key: len(calls) if key == "count" else sum(call[key] for call in calls) for key in wanted["calls"]}
    assert found == pytest.approx(wanted["calls"], abs=1e-9)
    assert sources <= {"list", "recorded", "billed"}
