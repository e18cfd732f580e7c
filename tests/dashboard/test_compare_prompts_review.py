"""What the Compare, Prompts and Review pages say about scores, rollouts, decisions and labels."""

import asyncio
import re
import time

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.dashboard import run_dashboard
from checkrein.evals import Run, compare, evaluate, judge_runs
from checkrein.evals.judges import SampleLog, draw_sample, next_item, save_label
from checkrein.evals.runs import NOT_RUN, RunInfo, RunLog, Trial
from checkrein.harness import Agent, ScriptedModel, control
from checkrein.rollouts import RolloutPlan, Rollouts
from support.browser import browser
from support.in_process import checkrein, checkrein_json
from support.judging import choice
from support.pages import View
from support.runs import make_run, store
from support.shop import shop
from support.traffic import register

ASKED, EDITED = '{"order_id":"7","amount":20}', '{"order_id":"7","amount":5}'


def run_of(name, version, cases, passes=lambda case, repeat: True, repeats=1, content="", **info):
    """Store a run whose judge gives a reason for every grade."""
    trials = [
        Trial(
            f"c{case}",
            repeat,
            {"accuracy": float(passes(case, repeat))},
            input=f"Question {case}?",
            output=f"Answer {case}.",
            case_hash=f"{case}{content}",
            reasons={"accuracy": f"{name} is {'right' if passes(case, repeat) else 'wrong'} on {case}."},
        )
        for case in cases
        for repeat in range(repeats)
    ]
    return store(Run(RunInfo(name, ["accuracy"], time.time_ns(), version and f"support@{version}", **info), trials))


def test_a_card_shows_each_scorers_reason_on_its_side():
    def polite(output):
        return "please" in output, "It says please." if "please" in output else "It is <b>curt</b>."

    cases = [{"id": "greeting", "input": "Hi", "assert": ["contains: Hello"]}]
    evaluate(lambda _: "Hello, please wait.", cases, scorers=[polite], name="old")
    evaluate(lambda _: "Wait.", cases, scorers=[polite], name="new")
    judge_runs("old", "new", model=ScriptedModel(lambda _: choice("tie")))
    before, after = View(page="compare").text.partition("Case greeting")[2].split("Wait.")
    assert "polite: It says please." in before and "curt" not in before
    assert "polite: It is <b>curt</b>." in after and re.search("assertions: .*Hello", after)
    assert "helpfulness, in pairs: a tie." in after
    assert "It is <b>curt</b>." in View(page="run", name="new").text


def test_a_report_gives_the_reason_why_the_baseline_failed_a_case_that_got_better():
    run_of("old", None, range(2), lambda case, _: case)
    run_of("new", None, range(2))
    assert "old is wrong on 0." in repr(compare("old", "new").full_report())


def test_the_page_has_pass_at_k_as_the_command_does():
    store(make_run("old", [[1, 1, 0]] * 6 + [[1, 1, 1]] * 6))
    store(make_run("new", [[1, 0, 0]] * 8 + [[0, 0, 0]] * 4))
    rows = [row for row in compare("old", "new").full_report()[1].rows if row[0].startswith("pass")]
    page = View(page="compare", baseline="old", candidate="new")
    assert [row[0] for row in rows] == ["pass@2", "pass^2", "pass@3", "pass^3"]
    assert all("".join(row) in page.text for row in rows)
    assert "pass@k: at least one of k trials passes." in page.text
    store(make_run("once", [1] * 12))
    assert "pass@" not in View(page="compare", baseline="old", candidate="once").text


def test_prompts_shows_a_running_canary_and_one_that_was_rolled_back(backend):
    register()
    assert "canary" not in View(page="prompts").text
    rollout = use(Rollouts).start("support@1.1.0", RolloutPlan(shares=[0.25])).rollout
    page = View(page="prompts")
    assert "support@1.0.0 is in production. support@1.1.0: canary running at 25%." in page.text
    assert "a canary against 1.0.0: running at 25%" in page.follow("canary running at 25%", nth=1).text
    assert "canary running at 25%" in checkrein("prompts", "list").stdout

    use(Rollouts).rollback(rollout.id, "bob", "Too rude.")
    page = View(page="prompts")
    assert "support@1.1.0: canary rolled back." in page.text and "Too rude." in page.text and "25%" not in page.text
    listed = {each["version"]: each["rollout"] for each in checkrein_json("prompts", "list")}
    assert listed == {
        "1.0.0": None,
        "1.1.0": {"id": rollout.id, "mode": "canary", "state": "rolled_back", "share": 0},
    }


def test_prompts_links_to_runs_that_share_cases(backend):
    def linked():
        return re.findall(r"baseline=([\w-]+)&amp;candidate=([\w-]+)", View(page="prompts").html)

    register()
    run_of("old-smoke", "1.0.0", range(50, 53))
    run_of("new-edited", "1.1.0", range(50, 53), content="edited")
    assert not linked() and "No two of their runs share a case" in View(page="prompts").text
    run_of("old-full", "1.0.0", range(12), dataset_hash="full")
    run_of("new-most", "1.1.0", range(10))
    run_of("new-few", "1.1.0", range(2))
    run_of("old-other", "1.0.0", range(90, 99))
    planned = [Trial(f"c{case}", 0, {}, "missing", error=NOT_RUN, case_hash=str(case)) for case in range(12)]
    store(Run(RunInfo("new-unrun", ["accuracy"], time.time_ns(), "support@1.1.0", dataset_hash="full"), planned))
    assert linked() == [("old-full", "new-most")]
    assert "on 10 cases" in View(page="prompts").follow("Compare their runs").text


def test_the_default_baseline_is_a_run_on_the_same_file_after_a_case_was_removed():
    run_of("before", None, range(3), dataset="cases.csv", dataset_hash="a")
    run_of("unrelated", None, range(50, 53), dataset="other.csv", dataset_hash="b")
    run_of("after", None, range(2), dataset="cases.csv", dataset_hash="c")
    assert "between after and before" in View(page="compare").text


@pytest.mark.both_engines
def test_a_decided_call_says_what_was_decided_by_whom_and_with_which_arguments(backend):
    agent = shop()
    edited, rejected, approved = (agent.run("Refund order 7").trace_id for _ in range(3))
    stayed_open = View(page="review")
    control.approve(edited, arguments=EDITED, by="ann")
    control.reject(rejected, "Too late.", by="bob")
    control.approve(approved, by="cy")
    said = [
        rf"ann.* edited and approved refund {re.escape(EDITED)}",
        rf"bob.* rejected refund {re.escape(ASKED)}",
        rf"cy.* approved refund {re.escape(ASKED)}",
    ]
    for text in (View(page="review").text, View(page="decisions").text, checkrein("tasks").stdout):
        assert all(re.search(each, " ".join(text.split())) for each in said), text

    for trace_id in (edited, rejected, approved):
        agent.resume(trace_id)
    tracing.flush()
    stayed_open.app.run()  # it never saw the tasks between the decisions and their ends
    listed = View(page="review").follow("Decided calls")
    for text in (stayed_open.text, listed.text):
        assert all(re.search(each, text) for each in said), text
    assert '"amount": 5' in stayed_open.app.text_area[0].value
    assert re.search(r'The model asked for{[^}]*"amount": ?20', listed.text) and "ReasonToo late." in listed.text


def test_arguments_that_were_not_kept_are_not_guessed():
    waiting, page = shop().run("Refund order 7"), View(page="review")
    control.approve(waiting.trace_id, arguments=EDITED, by="ann")
    control.stop(waiting.trace_id)
    tracing.flush()
    page.app.run()
    for text in (page.text, View(page="decisions").text):
        assert "ann edited and approved refund, with arguments that are not recorded." in text
    assert not page.app.text_area[0].value


@pytest.mark.parametrize(("answer", "words"), [({"result": "paid"}, "took effect"), ({"again": True}, "had no effect")])
def test_a_decision_on_a_writes_outcome_says_which_outcome(answer, words):
    async def pay(amount: int) -> str:
        await asyncio.Event().wait()

    model = ScriptedModel([ScriptedModel.call("pay", amount=3), "Done"])
    waiting = Agent("a", model=model, tools=[pay], max_step_seconds=0.05).run("Go")
    control.approve(waiting.trace_id, by="ann", **answer)
    for name in ("review", "decisions"):
        assert f'ann said that pay {{"amount":3}} {words}' in View(page=name).text


def test_a_label_can_be_changed_later(backend):
    run_of("first-version", None, range(2))
    draw_sample("check", ["first-version"])
    while item := next_item("check"):
        save_label("check", item.id, "pass")
    page = View(page="label")
    assert not re.search("first-version|is right", page.html)  # the list stays blind
    question = re.search(r"Question \d\?", page.text)[0]
    again = page.follow("Change")
    assert f"Request{question}" in again.text and "labelled this item as pass" in again.text
    again.press("Fail")
    judged = View(page="judge")
    assert f"c{question[-2]}people: fail, judge: pass" in judged.text
    judged.follow("Change the label").press("Pass")
    assert [slot.label for slot in use(SampleLog).load("check")[1]] == [1, 1]


@pytest.mark.parametrize("name", ["label", "judge"])
def test_a_sample_whose_run_is_gone_leaves_the_chooser_and_the_form(name):
    for run in ("kept", "gone"):
        run_of(run, None, range(2))
        draw_sample(f"of-{run}", [run])
    use(RunLog).delete("gone")
    page = View(page=name)
    assert "The run 'gone' was deleted after the sample 'of-gone' was drawn from it" in page.text
    page.fill("Sample", "of-kept").app.run()
    assert "deleted" not in page.text
    assert "0 of 2 items in sample-3" in View(page=name, sample="of-gone").press("Draw").text

    run_of("gone", None, range(2))
    for sample, cause in (("of-gone", "was replaced"), ("never", "no sample named 'never'")):
        page = View(page=name, sample=sample)
        assert cause in page.text and page.app.selectbox[0].label == "Sample" and page.app.button[0].label == "Draw"


@pytest.mark.slow
def test_from_a_canary_to_its_comparison_a_decision_and_a_changed_label():
    register()
    run_of("old", "1.0.0", range(12), repeats=2)
    run_of("new", "1.1.0", range(12), lambda case, _: case > 2, repeats=2)
    run_of("unrelated", "1.1.0", range(50, 52))
    draw_sample("check", ["new"], size=1)
    save_label("check", next_item("check").id, "pass")
    draw_sample("orphan", [run_of("gone", None, range(2)).name])
    use(RunLog).delete("gone")
    rollout = use(Rollouts).start("support@1.1.0", RolloutPlan()).rollout
    agent = shop()
    waiting = agent.run("Refund order 7")
    tracing.flush()
    with run_dashboard(0) as dashboard, browser() as tab:
        page = tab.page
        tab.open(dashboard.url(page="prompts"))
        tab.sees("canary running at 5%")
        use(Rollouts).rollback(rollout.id, "bob")
        page.reload()
        tab.sees("canary rolled back")
        page.get_by_role("link", name="Compare their runs").click()
        tab.sees("on 12 cases")
        tab.sees("pass@2", within=".cr table")
        tab.sees("accuracy: new is wrong on 0.", within=".cr .card")

        page.get_by_role("link", name="Review", exact=True).click()
        page.get_by_label("Arguments").fill(EDITED)
        page.get_by_role("button", name="Approve", exact=True).click()
        tab.sees(f"edited and approved refund {EDITED}", within=f".st-key-task-{waiting.trace_id}")
        agent.resume(waiting.trace_id)
        tracing.flush()
        page.get_by_role("link", name="Decided calls").click()
        tab.sees(f"edited and approved refund {EDITED}", within=".st-key-page-decisions .card")

        page.get_by_role("link", name="Label a sample").click()
        tab.sees("The run 'gone' was deleted", within=".cr .problem")
        page.get_by_role("button", name="Draw", exact=True).wait_for()
        page.get_by_role("combobox", name="Sample").click()
        page.get_by_role("option", name="check").click()
        tab.sees("1 of 1 item")
        page.get_by_role("link", name="Change", exact=True).click()
        page.get_by_role("button", name="Fail", exact=True).click()
        tab.sees("Saved: fail", within=".st-key-notice")
    assert [slot.label for slot in use(SampleLog).load("check")[1]] == [0]
