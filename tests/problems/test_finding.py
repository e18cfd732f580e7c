"""`checkrein problems` on planted and public traces, and what can be done with a problem's id."""

import random
import time

import pytest

from checkrein.core.audit import AuditLog
from checkrein.core.backend import use
from checkrein.evals import evaluate
from checkrein.evals.datasets import load_dataset
from checkrein.problems import ProblemQuery, Problems, with_problem
from checkrein.tracing import names
from checkrein.tracing.queries import Filter, ScoreBound, TraceQuery
from checkrein.tracing.scores import Score
from checkrein.tracing.store import SpanWriter, Store
from support.in_process import checkrein, checkrein_json
from support.outside import shared_file
from support.planted import Task, plant
from support.spans import NOON, SECOND, call, keep

BAD = ScoreBound.parse("resolved<1")


def find(**query):
    return use(Problems).find(ProblemQuery(**query))


def score(values):
    use(SpanWriter).add_scores([Score("resolved", float(value), trace_id) for trace_id, value in values.items()])


def assert_top_three(problems, planted):
    for problem, kind in zip(problems[:3], ("invoice", "loop", "refund"), strict=True):
        found = set(use(Problems).trace_ids(problem.id, Filter()))
        assert len(found) == problem.tasks
        assert len(found & planted[kind]) >= 0.9 * max(len(planted[kind]), len(found)), problem.title


@pytest.mark.parametrize("external", [False, True])
def test_the_planted_problems_are_the_top_three_with_a_score_and_without(external):
    planted = plant(external=external)
    plain, scored = find().problems, find(bad=BAD).problems
    assert [problem.title for problem in plain] == [
        'support declines, or says that it does not know, mostly when asked about "invoice"',
        "get_order is called again and again with the same arguments",
        "refund fails: PaymentError: charge <id> of <number> was declined",
    ]
    assert [problem.id for problem in scored] == [problem.id for problem in plain]
    assert_top_three(scored, planted)
    assert 'resolved < 1 goes with the word "invoice" in the input' in [each.title for each in scored[0].findings]
    assert [each.kind for each in plain[2].findings] == ["error", "refused"]


@pytest.mark.parametrize("users", [10**9, 15])
def test_a_score_reveals_a_topic_that_no_rule_sees(users):
    planted = plant(unanswered="Have a look at our website.", users=users)
    assert [problem.kind for problem in find().problems] == ["loop", "error"]
    problems = find(bad=BAD).problems
    assert [problem.kind for problem in problems] == ["topic", "loop", "error"]
    assert problems[0].title == 'resolved < 1 goes with the word "invoice" in the input'
    assert_top_three(problems, planted)


@pytest.mark.slow
def test_shuffled_scores_rarely_give_a_pattern():
    trace_ids, rng, reported = sorted(set().union(*plant(250).values())), random.Random(1), 0
    for _ in range(60):
        bad = set(rng.sample(trace_ids, 100))
        score({trace_id: trace_id not in bad for trace_id in trace_ids})
        findings = (finding for problem in find(bad=BAD).problems for finding in problem.findings)
        reported += any("goes with" in finding.title for finding in findings)
    assert reported <= 3


@pytest.mark.parametrize(("label", "found"), [(names.USER, []), (names.CASE, []), ("unrelated", ["topic"])])
def test_repeats_of_one_user_or_case_count_once(label, found):
    repeats = [Task(number, "About zebras", labels={label: "same"}) for number in range(1, 41)]
    others = [Task(number, "About horses") for number in range(41, 141)]
    keep(*(span for task in repeats + others for span in task.ends("Yes.")))
    score({task.trace_id: 0 for task in repeats} | {task.trace_id: task.number % 4 > 0 for task in others})
    assert [problem.kind for problem in find(bad=BAD).problems] == found


@pytest.mark.parametrize(
    ("labels", "title"),
    [
        ({names.METADATA_PREFIX + "plan": "free"}, "plan = free"),
        ({names.RELEASE: "v2"}, "release v2"),
        ({names.AGENT: "billing"}, "agent billing"),
    ],
)
def test_a_label_or_metadata_can_go_with_a_score(labels, title):
    tasks = [Task(number, labels=labels if number % 3 == 0 else {}) for number in range(1, 61)]
    keep(*(span for task in tasks for span in task.ends("Yes.")))
    score({task.trace_id: task.number % 3 > 0 for task in tasks})
    assert [(each.title, each.tasks) for each in find(bad=BAD).problems] == [(f"resolved < 1 goes with {title}", 20)]


def test_the_order_of_two_calls_can_go_with_a_score():
    tasks = [Task(number) for number in range(1, 61)]
    for task in tasks:
        for name in ("pay", "check") if task.number % 3 == 0 else ("check", "pay"):
            task.tool(name, {}, "ok")
    keep(*(span for task in tasks for span in task.ends("Yes.")))
    score({task.trace_id: task.number % 3 > 0 for task in tasks})
    assert [each.title for each in find(bad=BAD).problems] == ["resolved < 1 goes with calling pay and then check"]


def test_tau_bench_fails_around_book_reservation_and_not_around_transfers():
    checkrein("import", shared_file("runs/tau-bench/gpt-4o-airline.json.gz"))
    printed = checkrein("problems", "--run", "gpt-4o-airline", "--limit", "100").stdout
    first = printed.split("\n\n")[1]
    assert "reward < 1 goes with calling book_reservation" in first
    assert "reward < 1 in 23 of 24 such tasks, against 53% of the rest" in first
    assert "payment amount does not add up, total price is <number>, but paid <number> (13 tasks" in first
    assert "transfer_to_human_agents" not in printed and "cause" not in printed


def test_bad_tasks_that_are_in_no_problem_are_counted():
    keep(*Task(1).ends(""), *Task(2).ends("Yes."), *Task(3).ends("Yes."))
    score({Task(number).trace_id: number == 3 for number in (1, 2, 3)})
    assert "No problem accounts for 1 of the tasks" in checkrein("problems", "--score", "resolved<1").stderr


def test_a_problem_has_its_figures():
    def task(number):
        labels = {names.USER: f"u{number % 50}", names.RELEASE: f"v{number // 25}"}
        built = Task(number, start=NOON + number * SECOND, labels=labels).model("Hi.")
        return built.tool("pay", {}, "ok", f"Timeout after {number} s" if number > 80 else None).ends("Hi.")

    keep(*(span for number in range(1, 101) for span in task(number)))
    (problem,) = checkrein_json("problems")["problems"]
    assert (problem["title"], problem["tasks"], problem["users"]) == ("pay fails: Timeout after <number> s", 20, 20)
    assert (problem["first_release"], problem["trend"]["direction"]) == ("v3", "rising")
    assert (sum(problem["trend"]["tasks"]), sum(problem["trend"]["all_tasks"])) == (20, 100)
    assert problem["cost_usd"] == pytest.approx(20 * 0.000162)
    assert problem["examples"] == [Task(number).trace_id for number in range(100, 95, -1)]
    assert problem["id"] == "7337edd9"  # stored decisions refer to it


def test_only_a_problem_with_an_inexact_call_has_an_inexact_cost():
    keep(*Task(1).ends(""), call(1, tokens=(1000, None)), *Task(2).model("I don't know.").ends("I don't know."))
    assert {each.kind: each.cost_caveats for each in find().problems} == {"empty": ["inexact"], "refused": []}
    assert checkrein("problems").stdout.count("(inexact)") == 1


@pytest.mark.both_engines
def test_a_problem_selects_its_traces():
    keep(*Task(1).ends(""), *Task(2).ends("Yes."))
    (problem,) = find().problems
    assert [each.trace_id for each in use(Store).traces(TraceQuery(with_problem(Filter(), problem.id))).traces] == [
        Task(1).trace_id
    ]


def test_a_problem_filters_traces_cost_and_dataset(backend):
    planted = plant(100)
    loop = checkrein_json("problems")["problems"][1]
    assert {each["trace_id"] for each in checkrein_json("traces", "--problem", loop["id"])} == planted["loop"]
    assert checkrein_json("cost", "--problem", loop["id"][:6])["total"]["cost_usd"] == pytest.approx(loop["cost_usd"])
    checkrein("dataset", "loops.jsonl", "--problem", loop["id"])
    assert {case.id for case in load_dataset("loops.jsonl")} == planted["loop"]
    assert checkrein_json("traces", "--problem", loop["id"], "--user", "nobody") == []
    assert "No problem has the id" in checkrein("traces", "--problem", "0" * 8, status=2).stderr


def test_a_dismissed_problem_stays_away_and_a_fixed_one_returns(backend):
    plant(50)
    declined, loop, refund = (problem.id for problem in find().problems)
    checkrein("problems", "dismiss", declined)
    checkrein("problems", "fixed", loop)
    assert ([problem.id for problem in find().problems], find().closed) == ([refund], 2)
    assert [problem.state for problem in find(with_closed=True).problems] == ["dismissed", "fixed", "open"]
    plant(50, start=time.time_ns(), first=1000)
    assert [(problem.id, problem.state) for problem in find().problems] == [(loop, "returned"), (refund, "open")]
    checkrein("problems", "reopen", declined)
    assert [event.kind for event in use(AuditLog).events(declined)] == ["problem.dismissed", "problem.reopened"]
    assert find().total == 3


def test_batches_and_compaction_change_nothing(monkeypatch):
    plant(100)
    whole = find(bad=BAD)
    monkeypatch.setattr("checkrein.problems.scan.BATCH_TASKS", 40)
    assert find(bad=BAD) == whole
    use(Store).compact()
    assert find(bad=BAD) == whole


def test_replays_and_evaluations_are_not_mixed_with_production():
    for number, purpose in enumerate(("production", "eval", "eval", "replay", "shadow", "judge"), 1):
        keep(*Task(number, labels={names.PURPOSE: purpose}).ends(""))
    assert (find().tasks, find(filter=Filter(where={"purpose": ["eval"]})).tasks) == (1, 2)


@pytest.mark.parametrize("scale", [0.1, 10])
def test_a_runs_graded_score_divides_its_tasks(scale):
    def grade(output):
        return scale * ((1 if "invoice" in output else 7) + int(output.split()[-1]) / 100)

    cases = [{"input": f"My {'invoice' if number % 2 else 'parcel'} {number}"} for number in range(40)]
    evaluate(lambda text: text, cases, scorers=[grade], name="graded")
    report = find(filter=Filter(run="graded"))
    assert report.bad_tasks == 20
    assert report.problems[0].title.endswith('goes with the word "invoice" in the input')


def test_bad_input_is_explained():
    assert checkrein_json("problems")["problems"] == []
    plant(10)
    assert "has a score named 'solved'" in checkrein("problems", "--score", "solved<1", status=2).stderr
    assert "needs a condition" in checkrein("problems", "--score", "resolved", status=2).stderr
    assert "not a problem's id" in checkrein("problems", "dismiss", "*", status=2).stderr
    assert "nothing" in checkrein("problems", "--run", "nothing", status=2).stderr
