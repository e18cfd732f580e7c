import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.evals import evaluate, judge_runs
from checkrein.evals.judges import JudgeLog, draw_sample
from checkrein.tracing.queries import CostQuery, Filter, PruneRequest
from checkrein.tracing.store import Store
from support.judging import choice, parts
from support.model_server import failure
from support.runs import make_run, store


def answers(name, outputs, **columns):
    return store(make_run(name, [1] * len(outputs), input=["Hi"] * len(outputs), output=outputs, **columns))


def prefers_good(request):
    shown = parts(request)
    if "odd" in shown.values():
        return "I cannot say."
    return choice("A" if shown["answer_A"] == "good" else "B" if shown["answer_B"] == "good" else "tie")


@pytest.fixture(autouse=True)
def judge_model(model_server, monkeypatch):
    monkeypatch.setenv("CHECKREIN_JUDGE__MODEL", "gpt-4o-mini")
    model_server.respond = prefers_good


def test_runs_are_judged_once_and_a_missing_verdict_is_no_tie(backend, model_server):
    answers("old", ["bad"] * 8)
    answers("new", ["good"] * 6 + ["poor", "odd"])

    found = judge_runs("old", "new")

    assert (found.wins, found.losses, found.ties, found.missing) == (6, 0, 1, 1)
    assert (found.verdict, found.p_value, found.fragile) == ("better", pytest.approx(2 / 64), True)
    assert "new is better than old" in repr(found) and "could change the verdict" in repr(found)
    (billed,) = use(Store).cost(CostQuery(filter=Filter(run="new"))).apart
    assert (billed.llm_calls, billed.cost_usd) == (7 * 2 + 2 * 3, pytest.approx(found.cost_usd))

    model_server.requests.clear()
    model_server.respond = lambda request: choice("tie")
    assert (judge_runs("old", "new").ties, len(model_server.requests)) == (2, 2)
    assert judge_runs("old", "new", model="gpt-4o").ties == 8


def test_a_crash_an_outage_or_identical_answers_need_no_judge(model_server):
    answers("old", ["good", None, None, "good", "hi"], outcome=["completed", "failed", "failed", *["completed"] * 2])
    answers("new", [None, "bad", None, None, "hi"], outcome=["failed", "completed", "failed", "missing", "completed"])
    found = judge_runs("old", "new")
    assert [pair.verdict.winner for pair in found.pairs] == ["baseline", "candidate", "tie", "tie"]
    assert (found.missing, found.position_bias.pairs, model_server.requests) == (1, 0, [])


def test_judging_stops_when_the_judge_never_answers(model_server):
    model_server.respond = lambda request: failure(401, "bad key")
    for name in ("old", "new"):
        answers(name, [name] * 25)
    found = judge_runs("old", "new", concurrency=1)
    assert (found.verdict, found.difference, found.missing, len(model_server.requests)) == (
        "inconclusive",
        None,
        25,
        40,
    )
    assert "bad key" in repr(found)


def test_the_cap_is_enforced_among_free_ties_and_the_rest_is_judged_later(project, model_server, capsys):
    (project / "checkrein.toml").write_text("[prices.judge]\ninput = 0\noutput = 25000")  # a dollar per pair
    answers("old", ["bad"] * 6 + ["same"] * 30)
    answers("new", ["good"] * 6 + ["same"] * 30)
    capped = judge_runs("old", "new", model="judge", max_cost=3.5)
    assert (capped.wins, capped.cost_usd, len(model_server.requests)) == (3, 3, 6)
    assert "one more pair would exceed the cap" in capsys.readouterr().err
    rest = judge_runs("old", "new", model="judge")
    assert (rest.wins, rest.ties, rest.cost_usd) == (6, 30, 3)
    with pytest.raises(CheckreinError, match="cap cannot be enforced"):
        judge_runs("old", "new", model="homemade", max_cost=1)


def test_another_judge_erases_no_verdict_by_failing_and_is_not_sampled_with_the_first(model_server):
    answers("old", ["bad"] * 2)
    answers("new", ["good"] * 2)
    judge_runs("old", "new")
    model_server.script = [failure(401, "bad key")] * 4
    assert judge_runs("old", "new", model="gpt-4o").missing == 2
    assert (judge_runs("old", "new").wins, len(model_server.requests)) == (2, 8)

    assert judge_runs("old", "new", model="gpt-4o", max_cost=1e-6).wins == 1
    with pytest.raises(CheckreinError, match="had different judges"):
        draw_sample("check", ["old", "new"], pairs=True)


def test_runs_with_no_text_are_refused():
    answers("old", ["good"])
    store(make_run("bare", [1]))
    with pytest.raises(CheckreinError, match="'bare' has no trial with an input and an output"):
        judge_runs("old", "bare")


def test_pruning_a_user_deletes_the_judges_reasons_about_them():
    for name in ("bad", "good"):
        evaluate(lambda input, name=name: name, [{"input": "Hi", "user": "u7"}], scorers=["completed"], name=name)
    judge_runs("bad", "good")

    pruned = use(Store).prune(PruneRequest(users=["u7"]))

    (pair,) = use(JudgeLog).pairs("bad", "good")["helpfulness"]
    assert (len(pruned.trace_ids), pair.verdict.winner, pair.verdict.reasons) == (4, "candidate", ("", ""))
