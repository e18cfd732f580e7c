from pathlib import Path

import pytest

from support.commands import checkrein, checkrein_json
from support.outside import expected, shared_file


def import_and_compare(domain):
    """Check a pair of tau2 runs against the published counts, and return the verdict."""
    files = {run: f"runs/tau2/{run}.json.gz" for run in (f"{domain}-base", f"{domain}-finetuned")}
    checkrein("import", *map(shared_file, files.values()))
    found, pair = checkrein_json("compare", *files), expected(files[f"{domain}-finetuned"])["pair"]
    reward = found["metrics"][0]
    assert (found["cases"], reward["name"]) == (pair["n"], "reward")
    assert (len(found["regressed"]), len(found["improved"])) == (pair["only_a"], pair["only_b"])
    assert (reward["baseline"], reward["candidate"]) == (pair["passes_a"] / pair["n"], pair["passes_b"] / pair["n"])
    assert reward["p_value"] == pytest.approx(pair["mcnemar_exact_p"])
    return found["verdict"]


@pytest.mark.slow
def test_the_tau2_airline_pair_is_inconclusive():
    assert import_and_compare("airline") == "inconclusive"


@pytest.mark.slow
def test_the_tau2_telecom_pair_is_a_gain_whose_cost_is_unknown():
    assert import_and_compare("telecom") == "better"
    for run, cost in (("telecom-base", (pytest.approx(3.11103), 0)), ("telecom-finetuned", (None, 1013))):
        report, wanted = checkrein_json("cost", "--run", run), expected(f"runs/tau2/{run}.json.gz")
        agent, [user] = report["total"], report["apart"]
        for figure in ("llm_calls", "tool_calls", "input_tokens", "output_tokens"):
            assert (agent[figure], user[figure]) == (wanted[f"agent_{figure}"], wanted[f"user_{figure}"])
        assert (agent["cost_usd"], agent["unpriced_calls"]) == cost
        assert (user["key"], user["cost_usd"]) == ("simulated_user", pytest.approx(wanted["recorded_user_cost_usd"]))


@pytest.mark.slow
def test_tau_bench_gives_pass_hat_k_and_a_second_import_changes_nothing():
    name = "runs/tau-bench/gpt-4o-airline.json.gz"
    first, again = (checkrein_json("import", shared_file(name), "--run", "tau") for _ in range(2))
    wanted = expected(name)
    spans = wanted["runs"] + wanted["assistant_messages"] + wanted["tool_calls"]
    assert (first["traces"], first["spans"], first["duplicates"], first["skipped"]) == (wanted["runs"], spans, 0, 0)
    assert (again["traces"], again["spans"], again["duplicates"]) == (0, 0, spans)

    run = checkrein_json("runs", "tau")
    assert (run["cases"], run["trials"]) == (wanted["tasks"], wanted["runs"])
    assert run["scores"]["reward"]["pass_hat_k"] == pytest.approx(list(wanted["pass_hat_k"].values()))


def test_trace_files_and_result_files_import_together():
    name = "traces/sideseat/crewai.jsonl.gz"
    Path("my results.csv").write_text("name,topic,ok\na,orders,true\n")
    done = checkrein_json("import", shared_file(name), "my results.csv", "--map", "case=name")
    wanted = expected(name)
    assert (done["traces"], done["spans"]) == (wanted["traces"], wanted["spans"])
    assert done["duplicates"] == wanted["span_records"] - wanted["spans"]
    assert [(run["name"], run["scores"]) for run in done["runs"]] == [("my results", ["ok"])]


def test_a_file_of_no_known_kind_is_bad_input():
    Path("cases.csv").write_text("input,expected\nHi,Hello\n")
    assert "cases.csv is not a trace file" in checkrein("import", "cases.csv", status=2).stderr
