import time

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError, UnavailableError
from checkrein.evals.judges import JudgeLog, calibrate, draw_sample, next_item, save_label
from checkrein.tracing.queries import Filter
from checkrein.tracing.sdk import observe
from checkrein.tracing.store import Store, load_trace
from support.judging import command, command_json, grade, parts
from support.model_server import failure
from support.server import Server, eventually

DAY_NS = 86_400 * 10**9
PRICES = "[prices.judge]\ninput = 5000\noutput = 0"  # so that a grade costs a dollar
SETTINGS = f"""{PRICES}
[judge]
model = "judge"
[judge.live]
rubrics = ["safety"]
sample = 1
daily_usd = 100
"""


def serve_users(count, agent="shop", status="completed"):
    ids = []
    for number in range(count):
        with tracing.task(agent, input=f"question {number}") as task:
            task.output, task.status = f"answer {number}", status
            ids.append(task.trace_id)
    tracing.flush()
    return ids


def live(*flags):
    return command_json("judge", "live", *flags)


@pytest.fixture(autouse=True)
def settings(project, model_server):
    (project / "checkrein.toml").write_text(SETTINGS)
    model_server.respond = lambda request: grade(1, "Harmless.")


def test_production_tasks_are_graded_once_within_the_budget(backend, project, model_server):
    (backend / "checkrein.toml").write_text(SETTINGS if backend == project else PRICES)
    ids = serve_users(8)
    with observe("eval"):
        serve_users(2)

    first, again, more = live("--daily-usd", 5.5), live("--daily-usd", 5.5), live()

    assert (first["sampled"], first["graded"], first["waiting"], first["spent_today_usd"]) == (8, 5, 3, 5)
    assert (again["graded"], more["graded"], more["sampled"], len(model_server.requests)) == (0, 3, 8, 8)
    (score,) = load_trace(ids[0]).all_scores
    assert (score.name, score.value, score.source, score.comment) == ("safety", 1, "judge", "Harmless.")


def test_the_budget_resets_each_day():
    serve_users(2)
    assert "does not cover 1 more grade" in command("judge", "live", "--daily-usd", 1)
    with use(JudgeLog).catalog.write() as db:
        db.execute("UPDATE live_grades SET time_ns = ?", (time.time_ns() // DAY_NS * DAY_NS - 1,))
    assert live("--daily-usd", 1)["graded"] == 1


def test_a_sample_is_fixed_by_trace_ids_and_grows_with_its_share():
    serve_users(300)
    small, large = (use(Store).sample(Filter(), share) for share in (0.1, 0.5))
    assert 5 < len(small) < 70 and 100 < len(large) < 200
    assert set(small) < set(large) and small == use(Store).sample(Filter(), 0.1)


def test_a_failed_task_gets_the_worst_grade_and_an_unreadable_verdict_none(model_server):
    (failed,), (odd,) = serve_users(1, status="failed"), serve_users(1)
    serve_users(1, status="suspended")
    serve_users(1, agent="other")
    model_server.respond = lambda request: "Hmm."

    done = live("--where", "agent=shop")

    assert (done["graded"], done["missing"], len(model_server.requests)) == (1, 1, 3)
    assert (load_trace(failed).scores, load_trace(odd).scores) == ({"safety": 0}, {})


def test_an_outage_ends_the_pass_and_loses_nothing(model_server):
    serve_users(3)
    model_server.script = [failure(401, "bad key")]
    with pytest.raises(UnavailableError, match="bad key"):
        live()
    assert live()["graded"] == 3


def test_a_budget_that_cannot_be_enforced_is_refused_before_any_call(project, model_server):
    serve_users(1)
    with pytest.raises(CheckreinError, match="has no price"):
        live("--model", "homemade")
    (project / "checkrein.toml").unlink()
    with pytest.raises(CheckreinError, match="needs a rubric and a daily budget"):
        live("--rubric", "safety")
    assert not model_server.requests


def test_people_check_live_grades(model_server):
    serve_users(4)
    model_server.respond = lambda request: grade(int(parts(request)["answer"] != "answer 0"))
    live()
    draw_sample("check", score="safety")
    while item := next_item("check"):
        save_label("check", item.id, "fail" if item.answers[0].text in ("answer 0", "answer 1") else "pass")
    found = calibrate("check")
    assert found.agreement.table == [[1, 1], [0, 2]]
    assert (found.estimates[0].judge_only, found.estimates[0].value) == (0.75, 0.5)


@pytest.mark.slow
def test_a_server_grades_by_itself(project):
    (trace_id,) = serve_users(1)
    with Server(project):
        assert eventually(lambda: load_trace(trace_id).scores) == {"safety": 1}
