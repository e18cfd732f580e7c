"""A click on a page that has gone out of date acts on what the page showed, or says why it did not."""

import time

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.keys import Keys
from checkrein.dashboard import KEYS_VARIABLE
from checkrein.evals import Run
from checkrein.evals.judges import SampleLog, draw_sample
from checkrein.evals.runs import RunInfo, Trial
from checkrein.harness import control
from checkrein.harness.durable import TaskAdmin
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing.store import load_trace
from support.pages import View
from support.runs import store
from support.shop import happened, shop
from support.traffic import register


def sample():
    trials = [Trial(f"c{n}", 0, {"accuracy": 1}, input=f"Q{n}?", output=f"A{n}.") for n in range(2)]
    store(Run(RunInfo("run", ["accuracy"], time.time_ns()), trials))
    draw_sample("check", ["run"])


def labels():
    return [slot.label for slot in use(SampleLog).load("check")[1]]


def failure(page):
    """The text of the notice that a click failed."""
    return page.html.partition('class="notice problem"')[2].partition("</details>")[0]


def test_a_reject_after_a_colleagues_approval_says_so_and_touches_no_other_call(backend):
    first, second = (shop().run("Refund order 7").trace_id for _ in range(2))
    page = View(page="review")
    control.approve(first, by="bob")
    said = failure(page.fill("Reason for rejecting", "Fraud.").press("Reject"))
    assert "bob" in said and "already approved refund" in said
    assert [task.trace_id for task in control.tasks() if task.waiting] == [second]


def test_a_decided_call_keeps_its_place_until_it_is_cleared():
    agent = shop()
    first, _ = (agent.run("Refund order 7").trace_id for _ in range(2))
    page = View(page="review")
    control.approve(first, by="bob")
    page.app.run()
    agent.resume(first)
    page.app.run()
    assert "bob approved refund" in page.text
    assert [button.disabled for button in page.app.button if button.label == "Approve"] == [True, False]
    assert "bob" not in page.press("Clear the decided calls").text


def test_an_edit_that_the_tool_cannot_take_is_refused_and_stays_to_be_corrected():
    agent = shop()
    waiting, edit = agent.run("Refund order 7"), '{"order_id": "7", "amount": "five"}'
    page = View(page="review").fill("Arguments", edit).press("Approve")
    assert "amount" in failure(page)
    assert page.app.text_area[0].value == edit
    page.fill("Arguments", edit.replace('"five"', "5")).press("Approve")
    agent.resume(waiting.trace_id)
    assert "refund 5" in happened()


def test_a_stop_that_comes_after_the_end_says_so():
    agent = shop()
    waiting, page = agent.run("Refund order 7"), View(page="review")
    control.approve(waiting.trace_id)
    agent.resume(waiting.trace_id)
    assert "completed" in failure(page.press("Yes, stop it"))


def test_a_second_persons_label_is_refused_by_name_and_can_be_given_again(backend):
    sample()
    mine, theirs = View(page="label"), View(page="label")
    theirs.press("Pass")
    name = use(Keys).caller().name
    assert f"{name} labelled that item first, as pass. Your label, fail, was not" in failure(mine.press("Fail"))
    assert labels() == [1, None]
    mine.follow("Look at it again").press("Fail")
    assert labels() == [0, None]


@pytest.mark.parametrize("button", ["Promote without evidence", "Yes, roll back"])
def test_a_decision_on_a_rollout_that_has_ended_says_so(button):
    register()
    rollout = use(Rollouts).start("support@1.1.0", RolloutPlan()).rollout
    page = View(page="rollouts")
    use(Rollouts).rollback(rollout.id, "bob")
    assert "changed nothing. bob rolled it back" in failure(page.press(button))


def test_a_score_is_saved_although_another_came_while_it_was_typed(failed_task):
    page = View(page="trace", id=failed_task).fill("Value", 0)
    tracing.score("safety", 1, trace_id=failed_task)
    tracing.flush()
    page.press("Save score")
    assert {score.name: score.value for score in load_trace(failed_task).all_scores} == {"safety": 1, "correct": 0}
    assert page.app.number_input[0].value is None


def test_a_datasets_name_with_no_ending_means_the_file_that_is_there(failed_task, project):
    (project / "datasets").mkdir()
    (project / "datasets/parcels.csv").touch()
    page = View(page="trace", id=failed_task).fill("Dataset", "parcels").press("Add to dataset")
    assert "Added this task to datasets/parcels.csv" in page.text


@pytest.mark.parametrize("dashboard", ["remote", "the server's own"])
def test_every_decision_is_logged_under_the_keys_name(dashboard, request, monkeypatch):
    if dashboard == "remote":
        request.getfixturevalue("server").connect(monkeypatch)
    name = f"ann-{time.time_ns()}"  # the shared server keeps its keys
    secret = use(Keys).create(name, ["admin"])[1]
    register()
    sample()
    waiting = shop().run("Refund order 7")
    monkeypatch.setenv(*(("CHECKREIN_API_KEY", secret) if dashboard == "remote" else (KEYS_VARIABLE, "yes")))

    def press(page, button):
        view = View(page=page)
        (view if dashboard == "remote" else view.fill("API key", secret).press("Sign in")).press(button)

    for button in ("Yes, roll back", "Promote without evidence"):
        rollout = use(Rollouts).start("support@1.1.0", RolloutPlan()).rollout
        press("rollouts", button)
        assert use(Rollouts).status(rollout.id).decisions[-1].by == name
    press("review", "Approve")
    assert use(TaskAdmin).task(waiting.trace_id).decided[0].decision.by == name
    press("label", "Pass")
    assert use(SampleLog).load("check")[1][0].labelled_by == name
