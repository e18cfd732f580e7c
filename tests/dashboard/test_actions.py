"""The pages that change things, with no browser."""

import asyncio
import json
import re
import time
from html import unescape
from urllib.parse import parse_qs

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.keys import Keys
from checkrein.dashboard import KEYS_VARIABLE
from checkrein.evals import Run, judge_runs
from checkrein.evals.judges import calibrate, draw_sample, next_item, save_label
from checkrein.evals.runs import RunInfo, Trial
from checkrein.harness import Agent, ModelError, ScriptedModel, control, tool
from checkrein.harness.shadow import ShadowLog
from checkrein.harness.workers import Submission, TaskQueue
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.rollouts.alerts import Alerts
from checkrein.tracing.span import STATUS_ERROR
from checkrein.tracing.store import load_trace
from checkrein.versions import PromptRegistry
from support.judging import choice
from support.pages import View
from support.runs import store
from support.server import eventually
from support.shop import happened, shop
from support.spans import keep, task
from support.traffic import Simulation, register

call = ScriptedModel.call


def test_a_replay_steps_through_each_steps_input_and_output(failed_task):
    first = View(page="trace", id=failed_task).follow("Step through")
    assert "Step 1 of 3" in first.text and "???" not in first.text
    assert 'Input{"parcel":7}Output???' in first.follow("Next").text
    assert "The reply is garbled." in first.follow("Next").follow("Next").text
    assert "Its steps are 1 to 3" in View(page="replay", id=failed_task, step="4").text


def test_a_fork_runs_the_named_target_from_its_own_folder_and_leads_to_the_diff(failed_task, project, monkeypatch):
    (project / "below").mkdir()
    monkeypatch.chdir(project / "below")
    page = View(page="replay", id=failed_task, step="2").fill("Replace", "--save=in Leeds").press("Fork")
    assert "They diverge at step 2. This one failed, and the other completed." in page.text
    assert "It is --save=in Leeds." in page.text
    assert "They diverge at step 2" in page.follow("Open trace", nth=1).follow("follows").text


def test_a_fork_says_what_is_wrong_with_its_target(failed_task, project):
    (project / "parcels.py").unlink()
    assert (
        "The fork did not run. parcels.py: there is no such" in View(page="replay", id=failed_task).press("Fork").text
    )
    (project / "checkrein.toml").unlink()
    page = View(page="replay", id=failed_task)
    assert not page.app.button and "[targets]" in page.app.code[0].value


def test_a_regressed_case_leads_to_its_diff_and_any_trace_to_the_others_of_its_case(two_runs):
    old, new = (run.cases["c3"][0].trace_id for run in two_runs)
    assert "They diverge at step 1" in View(page="compare", open="c3").follow("step by step").text
    page = View(page="diff", id=old)
    assert [option[:8] for option in page.app.selectbox[0].options[1:]] == [new[:8]]
    assert "They diverge at step 1" in page.follow(new[:8]).text
    page.app.selectbox[0].select(new).run()
    assert '+get_order({"order_id":-3})' in page.text


def test_a_trace_is_added_to_a_dataset_once_and_only_in_the_datasets_folder(failed_task, project):
    page = View(page="trace", id=failed_task)
    assert "Added this task to datasets/cases.jsonl" in page.press("Add to dataset").text
    assert "has this task already" in page.press("Add to dataset").text
    assert json.loads((project / "datasets/cases.jsonl").read_text())["input"] == "Where is parcel 7?"

    (project / "datasets/linked.jsonl").symlink_to(project / "outside.jsonl")
    for name in ("../outside.jsonl", "linked.jsonl", "outside.py"):
        page = View(page="trace", id=failed_task)
        assert "is not a file of the folder" in page.fill("Dataset", name).press("Add to dataset").text
    assert not list(project.rglob("outside.*"))


def test_a_score_carries_the_range_that_is_given_with_it(failed_task):
    page = View(page="trace", id=failed_task).fill("Value", 5)
    assert "outside its range of 0 to 1" in page.press("Save score").text
    page.fill("Value", 1).fill("Lowest", 1).fill("Highest", 5).press("Save score")
    assert [(score.value, score.range) for score in load_trace(failed_task).all_scores] == [(1, (1, 5))]


def test_a_waiting_call_is_edited_approved_or_rejected():
    agent = shop()
    edited, rejected = (agent.run("Refund order 7").trace_id for _ in range(2))
    tracing.flush()
    page = View().follow("2 tool calls wait")
    assert "must be a JSON object" in page.fill("Arguments", "[").press("Approve").text
    assert "1 tool call waits" in page.fill("Arguments", '{"order_id": "7", "amount": 5}').press("Approve").text
    assert "No tool call waits" in page.fill("Reason for rejecting", "Too late.").press("Reject").text
    assert "Too late." in agent.resume(rejected).output
    assert agent.resume(edited).status == "completed"
    assert [event for event in happened() if event.startswith("refund")] == ["refund 5"]


def test_a_person_reports_the_outcome_of_a_write():
    async def pay() -> str:
        await asyncio.Event().wait()

    agent = Agent("a", model=ScriptedModel([call("pay"), "Done"]), tools=[pay], max_step_seconds=0.2)
    waiting, page = agent.run("Go"), View(page="review")
    assert "Enter what pay returned" in page.press("It took effect").text
    page.fill("If it took effect", "paid").press("It took effect")
    assert agent.resume(waiting.trace_id).messages[-2]["content"] == "paid"


def test_a_task_is_paused_instructed_and_stopped():
    @tool(effect="read")
    def work() -> str:
        return "worked"

    def reply(sent):
        if len(sent) > 1:
            return f"I heard: {sent[-1]['content']}"
        View(page="review").press("Pause")
        return call("work")

    agent = Agent("worker", model=ScriptedModel(reply), tools=[work])
    paused = agent.run("Go")
    View(page="review").fill("A message", "In French.").press("Send")
    assert agent.resume(paused.trace_id).output == "I heard: In French."
    agent.run("Go")
    View(page="review").press("Yes, stop it")
    assert {record.status for record in control.tasks()} == {"completed", "stopped"}


def test_a_sample_is_drawn_labelled_blind_and_calibrates_the_judge():
    for name in ("first-version", "second-version"):
        trials = [
            Trial(f"case-{n}", 0, {"accuracy": 1}, input=f"Q{n}?", output=f"A{n}.", reasons={"accuracy": "Looks fine"})
            for n in range(2)
        ]
        store(Run(RunInfo(name, ["accuracy"], time.time_ns()), trials))
    page = View(page="label").fill("And a candidate", "first-version").press("Draw")
    assert "0 of 4 items" in page.text
    assert not re.search("-version|case-|Looks fine", page.html)
    assert "1 of 4 items" in page.press("Pass").follow("Change it").press("Fail").text
    page.press("Pass").press("Pass").press("Pass")
    assert calibrate("sample-1").agreement.agreed == 3
    calibration = page.follow("See how the judge did").text
    assert "agrees with people on 3 of 4 answers" in calibration and "Looks fine" in calibration


@pytest.mark.both_engines
def test_a_count_of_the_calibration_leads_to_its_traces(two_runs):
    draw_sample("check", ["new"], score="ok")
    while item := next_item("check"):
        save_label("check", item.id, "pass")
    page = View(page="judge")
    assert "12 labelled items" in page.text
    missed = View(**parse_qs(unescape(re.search(r'href="\?([^"]*)">2</a>', page.html)[1])))
    assert sorted(re.findall(r"(c\d+)people: pass, judge: fail", missed.text)) == ["c3", "c7"]
    assert "2 labelled items" in missed.text and "I cannot find it." in missed.follow("Open trace").text


def test_a_pairs_label_goes_to_the_answer_on_that_side():
    for name, output in (("old", "Poor."), ("new", "Good.")):
        store(Run(RunInfo(name, ["ok"], time.time_ns()), [Trial("c", 0, {"ok": 1}, input="Q?", output=output)]))
    judge_runs("old", "new", model=ScriptedModel(lambda _: choice("tie")))
    page = View(page="label").fill("From", "old")
    page.app.run()
    page.fill("And a candidate", "new").app.run()
    page.fill("The judge's score", "helpfulness, in pairs").press("Draw")
    page.press(re.search(r"(Answer \d)Good", page.text)[1] + " is better")
    assert [each.human for each in calibrate("sample-1").disagreements] == ["candidate"]


def test_a_canarys_guard_is_drawn_over_time_against_its_margin(monkeypatch):
    traffic = Simulation(monkeypatch).start(shares=[0.25, 0.5], ramp_after=10)
    status = traffic.run(lambda canary, _: traffic.task(success=0.7 if canary else 0.9), batch=100)
    page, guard = View(page="rollouts"), status.latest.guards[0]
    assert "rolled back" in page.text
    assert all(decision.reason.replace("`", "") in page.text for decision in status.decisions)
    (high, low, *_), (_, margin) = page.charts[0]["data"], page.charts[0]["layout"]["shapes"]
    assert len(low["y"]) > 1
    assert (low["y"][-1], high["y"][-1], margin["y0"]) == (100 * guard.low, 100 * guard.high, 5)
    assert page.charts[-1]["data"][0]["y"] == [0.25, 0.5, 0, 0]
    assert not page.app.button


@pytest.mark.slow
@pytest.mark.both_engines
def test_a_canary_that_fails_real_tasks_is_rolled_back_and_leads_to_them():
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan(shares=[0.5], window_seconds=2))
    model = ScriptedModel(lambda sent: ModelError("No.") if sent[0]["content"] == "New." else "Done.")
    agent = Agent("support", prompt="support@production", model=model, retries=0)
    failed = sum(agent.run("Hello", user=f"u{number}").status == "failed" for number in range(80))
    assert tracing.flush()
    eventually(lambda: use(Rollouts).check("support").rollout.state == "rolled_back")
    page = View(page="rollouts")
    assert "the share of failed tasks rose from" in page.text
    assert f"{failed} tasks match, and {failed} failed" in page.follow("the candidate").text


@pytest.mark.both_engines
def test_a_shadows_pairs_lead_to_their_diff():
    register()
    rollout = use(Rollouts).start("support@1.1.0", RolloutPlan(mode="shadow", sample=1)).rollout
    model = ScriptedModel(lambda sent: f"I am {sent[0]['content']}", name="gpt-4o-mini")
    Agent("support", prompt="support@production", model=model).run("Who are you?")
    eventually(lambda: use(ShadowLog).pairs(rollout.id))
    tracing.flush()
    use(Rollouts).check("support")
    page = View().follow("a shadow against")
    assert "Compared: 1 pair" in page.text
    high, low, *_ = page.charts[0]["data"]
    assert (low["y"][-1], high["y"][-1]) == (-100, 100)
    assert "-I am Old.+I am New." in page.follow("Diff").text


def test_an_open_alert_heads_the_overview_and_leads_to_its_traces(project):
    (project / "checkrein.toml").write_text("[alerts]\nerror_rate = 0.1\nmin_tasks = 1\n")
    keep(task(1, start=time.time_ns() - 60 * 10**9, status_code=STATUS_ERROR))
    assert "No alert, rollout or approval is open" in View().text
    use(Alerts).watch_limits()
    page = View()
    assert "1 alert is open" in page.text
    assert "1 task matches" in page.follow("The limit is 10%").text


def test_with_keys_only_an_admin_changes_things(failed_task, monkeypatch):
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan())
    shop().run("Refund order 7")
    monkeypatch.setenv(KEYS_VARIABLE, "yes")
    secret = use(Keys).create("ann", ["read", "ingest"])[1]
    buttons = {
        "trace": ["Save score", "Add to dataset"],
        "replay": ["Fork"],
        "review": ["Approve", "Yes, stop it"],
        "rollouts": ["Promote without evidence", "Yes, roll back"],
        "label": ["Draw"],
    }
    for name, labels in buttons.items():
        page = View(page=name, id=failed_task).fill("API key", secret).press("Sign in")
        for label in labels:
            assert "needs a key with the scope admin" in page.press(label).text


def test_a_decision_is_recorded_under_its_keys_name(monkeypatch):
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan())
    monkeypatch.setenv(KEYS_VARIABLE, "yes")
    page = View(page="rollouts").fill("API key", use(Keys).create("ann", ["admin"])[1]).press("Sign in")
    assert "ann promoted it, without evidence" in page.press("Promote without evidence").text
    assert use(PromptRegistry).get("support@production").version == "1.1.0"


@pytest.fixture
def connected(server, monkeypatch):
    server.connect(monkeypatch)


@pytest.mark.usefixtures("connected")
def test_every_page_works_over_a_servers_url(marked_up_views, server, project, monkeypatch):
    for query in [*marked_up_views, {"page": "judge"}]:
        assert 'class="problem"' not in View(**query).html, query
    server.connect(monkeypatch, "read")
    assert "has only read" in View(page="review").press("Approve").text
    server.connect(monkeypatch, "admin")
    assert "No tool call waits" in View(page="review").press("Approve").text
    assert not (project / ".checkrein").exists()


def test_a_queued_task_is_not_said_to_need_a_resume(project):
    (project / "checkrein.toml").write_text('[targets]\nshop = "shop.py:agent"')
    use(TaskQueue).submit(Submission(agent="shop", input="Hi"))
    page = View(page="review")
    assert "No task is running, 1 is queued." in page.text and "checkrein resume" not in page.text
