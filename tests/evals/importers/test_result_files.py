import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.core.messages import message_text
from checkrein.evals import compare, load_run
from checkrein.evals.importers import import_files
from checkrein.evals.runs import RunLog
from checkrein.tracing.queries import CostQuery, Filter
from checkrein.tracing.store import Store, load_trace
from support.outside import expected, shared_file


def imported(name, content, run=None, mapping=None):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    [listed] = import_files([Path(name)], run, mapping).runs
    return load_run(listed.info.name)


def cost(run):
    return use(Store).cost(CostQuery(filter=Filter(run=run)))


FRAME = pd.DataFrame(
    {"case": ["007", "007", "b"], "trial": [0, 1, 0], "ok": [True, False, True], "f1": [0.5, None, 0.125]}
)
TABLES = {
    "plain.csv": FRAME.to_csv(index=False),
    "german.csv": "\ufeffMai;;;\r\n\r\nCase;Trial;OK;F1\r\n007;0;WAHR;0,5\r\n007;1;FALSCH;\r\nb;0;WAHR;0,125\r\n",
    "typed.tsv": "case\ttrial\tok\tf1\n007\t0\tpass\t50%\n007\t1\tFail\tn/a\nb\t0\tyes\t12.5 %\n",
    "numbered.csv": "#,Case ID,case,trial,ok,f1\n1,5,007,0,ИСТИНА,0.5\n2,5,007,1,✗,\n3,6,b,0,✓,0.125\n",
    "plain.jsonl": FRAME.to_json(orient="records", lines=True),
    "plain.parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_result_table_gives_the_same_run_however_it_was_saved(name):
    run = imported(name, TABLES[name])
    assert (run.name, run.info.scores) == (Path(name).stem, ["ok", "f1"])
    assert [(trial.case, trial.trial, trial.scores) for trial in run.trials] == [
        ("007", 0, {"ok": 1, "f1": 0.5}),
        ("007", 1, {"ok": 0, "f1": None}),
        ("b", 0, {"ok": 1, "f1": 0.125}),
    ]


def test_columns_that_are_not_scores_keep_their_meaning():
    table = "name,id,topic,expected,Latency (ms),cost_usd,meta.level,right\nq1,5,maths,42,900,0.01,3,1\n"
    run = imported("wide.csv", table, mapping={"case": "name"})
    [trial] = run.trials
    assert run.info.scores == ["right"]
    assert (trial.case, trial.expected, trial.latency_ms, trial.cost_usd) == ("q1", "42", 900, 0.01)
    assert trial.metadata == {"id": "5", "topic": "maths", "level": "3"}


def test_an_empty_column_is_pointed_out_and_is_never_the_primary_score():
    Path("a.csv").write_text("case,remarks,ok\na,,1\n")
    assert import_files([Path("a.csv")]).notes == [
        "a.csv: these columns are empty, so they were read as missing scores: 'remarks'. The primary score is 'ok'."
    ]
    assert load_run("a").info.scores == ["ok", "remarks"]


@pytest.mark.parametrize(("other", "number"), [("0,5", 1.234), ("0.5", 1234)])
def test_other_cells_decide_what_a_comma_means(other, number):
    assert imported("a.csv", f"case;score\na;1,234\nb;{other}\n").trials[0].scores == {"score": number}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("case;score\na;1,234\n", "line 2: 'score' is '1,234', which may mean 1.234 or 1234"),
        ("case;score\na;1.234\nb;0,5\n", "line 2: 'score' is '1.234', which may mean"),
        ("case;score\na;980\nb;1.200\n", "line 3: 'score' is '1.200', which may mean 1.2 or 1200"),
        ("case,score\na,80%\nb,75\n", "line 3: 'score' is '75', but the column has percentages"),
        ('{"case": "a", "ok": 1}\n{"case": "b", "OK": 0}', "'ok', 'OK' name the same score"),
        ('{"case": "a", "ok": 1}\n{"case": "b", "ok": Infinity}', "line 2: 'ok' is 'inf', not a number"),
        ("case,score\nGesamt,1\na,1\nb,0\n", "line 2: 'Gesamt' looks like a row of sums"),
        ("case,score\na,1\nb,0\nMean,0.5\nStd,0.7\n", "line 5: 'Std' looks like a row of sums"),
        ("case,score\na,0,5\n", "line 2: the header has 2 cells and this line has 3"),
        ("case,score\na,1\nb,O\nc,1\n", "line 3: 'score' is 'O', not a number"),
        ("case,score\na,1\na,0\n", "line 3: the case 'a' is in line 2 too"),
        ("case,score\na,1\n,0\n", "line 3: the row has no 'case'"),
        ("case,score\na,1\nb,0\nAverage,0.5\n", "line 4: 'Average' looks like a row of sums"),
        ("case,note\na,fine\n", "no column of scores"),
        ("case,note,cost_usd\na,,0.5\n", "no column of scores"),
        ("case,score\na,1\n".encode("utf-16-be"), "Is it UTF-16"),
        ("id,score\na,1\n", "--map case=COLUMN"),
        ('{"hello": "world"}', "`import` takes a trace file"),
        ('[{"task_id": 1, "traj": []}]', "result 1: this cannot be read .it has no 'reward'"),
        (json.dumps([{"task_id": 1, "traj": [], "reward": 1, "trial": 10**30}]), "Number trials from 0"),
        ('{"eval": {"task": "t", "model": "m"}}', "Inspect log with no samples"),
    ],
)
def test_a_bad_file_is_refused_and_stores_nothing(content, message):
    with pytest.raises(CheckreinError, match=message):
        imported("bad", content)
    assert use(RunLog).runs() == []


def test_odd_names_in_a_benchmarks_log_leave_the_runs_readable():
    said = {"role": "assistant", "content": "Hi", "usage": {"prompt_tokens": 5}}
    times = {"start_time": "2026-09-15T12:00", "end_time": "2026-09-15T12:01"}
    simulation = {"id": 1, "task_id": "a\ud83d", "messages": [said], **times}
    info = {"agent_info": {"llm": 5}, "environment_info": {"domain_name": "b\ud83d"}}
    run = imported("odd.json", json.dumps({"simulations": [simulation], "info": info}))
    assert (list(run.cases), run.info.version, run.info.dataset) == (["a?"], "5", "b?")
    assert (len(use(RunLog).runs()), cost("odd").total.input_tokens) == (1, 5)


def test_a_name_takes_the_same_results_again_and_more_of_them_but_no_others():
    first = imported("a.csv", "case,ok\na,1\n")
    assert imported("a.csv", "case,ok\na,1\n") == first
    grown = imported("a.csv", "case,ok\na,1\nb,0\n")
    with pytest.raises(CheckreinError, match=r"exists already, with other results.*--run a-2"):
        imported("a.csv", "case,ok\na,0\nb,0\n")
    assert list(grown.cases) == ["a", "b"]
    assert load_run("a") == grown


def test_several_files_make_one_run_unless_they_overlap():
    paths = [Path("one.csv"), Path("two.csv")]
    for path in paths:
        path.write_text(f"case,ok\n{path.stem},1\n")
    import_files(paths, "both")
    assert list(load_run("both").cases) == ["one", "two"]
    with pytest.raises(CheckreinError, match="the case 'one' appears 2 times"):
        import_files([paths[0], paths[0]], "twice")


def test_a_saved_run_comes_back_under_any_name():
    run = imported("plain.csv", TABLES["plain.csv"])
    run.save("saved.json")
    assert imported("copy.json.gz", gzip.compress(Path("saved.json").read_bytes()), "copy").trials == run.trials


def test_gsm8k_as_plain_tables_gives_the_published_figures():
    name = "runs/gsm8k/example_model_solutions.jsonl.gz"
    problems, wanted = pd.read_json(shared_file(name), lines=True), expected(name)
    runs = {}
    for model, correct in wanted["correct"].items():
        table = pd.DataFrame({"case": problems.index, "correct": [cell["is_correct"] for cell in problems[model]]})
        runs[model] = imported(f"{model}.csv", table.to_csv(index=False))
        assert runs[model].scores["correct"].mean == pytest.approx(correct / wanted["problems"])
    for pair in wanted["pairs"]:
        found = compare(runs[pair["a"]], runs[pair["b"]]).to_dict()
        assert (len(found["regressed"]), len(found["improved"])) == (pair["only_a"], pair["only_b"])
        assert found["metrics"][0]["p_value"] == pytest.approx(pair["mcnemar_exact_p"], rel=1e-9, abs=0)
        assert found["metrics"][0]["difference"] == pytest.approx(pair["mean_diff_b_minus_a"])


@pytest.mark.parametrize("name", ["browser", "popularity"])
def test_inspect_logs_give_their_scores_and_tokens(name):
    import_files([shared_file(f"runs/inspect/{name}.json")])
    run, total, wanted = load_run(name), cost(name).total, expected(f"runs/inspect/{name}.json")
    assert (run.info.version, len(run.cases)) == (wanted["model"], wanted["samples"])
    assert sum(trial.score(run.info.scores[0]) for trial in run.trials) == wanted["correct"]
    for figure in ("llm_calls", "tool_calls", "input_tokens", "output_tokens", "cache_read_tokens"):
        assert getattr(total, figure) == wanted[figure]
    first = load_trace(run.trials[0].trace_id).model_calls[0]
    assert message_text(first.input_messages[-1]) == run.trials[0].input  # the log holds it as an attachment


def test_inspect_epochs_graders_errors_and_cache_tokens():
    def call(span, **usage):
        output = {"choices": [{"message": {"role": "assistant", "content": "Yes"}}], "usage": usage}
        event = {"event": "model", "model": "anthropic/claude-sonnet-4-5", "input": [], "tools": [], "output": output}
        return event | {"span_id": span, "timestamp": "2025-11-01T10:00:00+01:00"}

    events = [
        call("solver", input_tokens=500, output_tokens=5, input_tokens_cache_read=100, total_tokens=605),
        call("solver", input_tokens=9, output_tokens=9) | {"cache": "read"},
        {"event": "span_begin", "id": "grader", "type": "scorer"},
        call("grader", input_tokens=70, output_tokens=1, total_tokens=71),
    ]
    scores = {"graded": {"value": "P"}, "parts": {"value": {"style": True, "words": "many"}}}
    samples = [
        {"id": "a", "epoch": 1, "input": "Hi", "events": events, "scores": scores},
        {"id": "a", "epoch": 2, "input": "Hi", "error": {"message": "The sandbox did not start"}},
    ]
    log = {"eval": {"task": "t", "model": "m", "created": "2025-11-01T10:00:00+01:00"}, "samples": samples}
    scored, broken = imported("log.json", json.dumps(log)).trials
    assert scored.scores == {"graded": 0.5, "parts.style": 1, "parts.words": None}
    assert (broken.trial, broken.outcome, broken.score("graded")) == (1, "missing", None)
    report = cost("log")
    assert (report.total.llm_calls, report.total.input_tokens) == (1, 600)
    assert [(group.key, group.input_tokens) for group in report.apart] == [("judge", 70)]


def test_each_assistant_message_of_tau_bench_is_a_call_with_all_that_came_before():
    results = json.loads(gzip.decompress(shared_file("runs/tau-bench/gpt-4o-airline.json.gz").read_bytes()))[:3]

    def gist(message):
        calls = [call["function"] | {"id": call["id"]} for call in message.get("tool_calls") or ()]
        parsed = [call | {"arguments": json.loads(call["arguments"])} for call in calls]
        return message["role"], message_text(message), message.get("tool_call_id"), parsed

    for result, trial in zip(results, imported("tau.json", json.dumps(results)).trials, strict=True):
        trace, said = load_trace(trial.trace_id), [gist(message) for message in result["traj"]]
        assert [list(map(gist, call.input_messages + call.output_messages)) for call in trace.model_calls] == [
            said[: index + 1] for index, message in enumerate(said) if message[0] == "assistant"
        ]
        assert (trace.scores, trace.tokens("input_tokens")) == ({"reward": result["reward"]}, None)


def test_a_tau2_agent_is_never_shown_the_users_own_tool_calls():
    document = json.loads(gzip.decompress(shared_file("runs/tau2/telecom-base.json.gz").read_bytes()))
    [simulation] = document["simulations"] = document["simulations"][:1]
    trace = load_trace(imported("tau2.json", json.dumps(document)).trials[0].trace_id)
    sent = trace.model_calls[-1].input_messages
    by_requestor = {"assistant": set(), "user": set()}
    for message in simulation["messages"]:
        if message["role"] == "tool":
            by_requestor[message["requestor"]].add(message["id"])
    assert by_requestor["user"]
    assert {message["tool_call_id"] for message in sent if message["role"] == "tool"} == by_requestor["assistant"]
    assert [message["role"] for message in sent[:3]] == ["system", "assistant", "user"]
    assert trace.cost_usd == pytest.approx(simulation["agent_cost"])
