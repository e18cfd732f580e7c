"""The controller's rules, on simulated traffic."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkrein.core.audit import AuditLog
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.core.workspace import current_workspace
from checkrein.rollouts import GuardedScore, Rollouts
from checkrein.rollouts.canary import step
from checkrein.versions import PromptRegistry
from support.in_process import checkrein
from support.traffic import Simulation

RESOLVED = [GuardedScore("resolved")]


@pytest.fixture
def sim(monkeypatch):
    return Simulation(monkeypatch)


def production():
    return use(PromptRegistry).get("support").version


def actions(status):
    return [decision.action for decision in status.decisions]


def guard(status, name):
    return next(each for each in status.latest.guards if each.name == name)


def test_an_equal_version_is_ramped_and_promoted_with_a_record_of_why(monkeypatch):
    sim = Simulation(monkeypatch, seed=1)  # a rollout of about the median length, which the forecast is for
    status = sim.start().run(lambda *_: sim.task())
    assert actions(status) == ["started", "ramped", "ramped", "promoted"]
    assert [decision.share for decision in status.decisions] == [0.05, 0.25, 0.5, 1]
    assert production() == "1.1.0"
    assert [(g.name, g.safety >= 20) for g in status.decisions[-1].evidence.guards] == [
        (name, True) for name in ("failures", "latency", "cost")
    ]
    events = use(AuditLog).events("support")
    assert [event.kind for event in events[-3:]] == ["rollout.ramped", "rollout.promoted", "label.moved"]
    assert events[-2].detail["reason"] == status.reason
    history = use(Rollouts).history("support")
    assert [check.units for check in history] == list(range(0, sim.sent + 1, 500))
    assert history[1].tasks_needed == pytest.approx(sim.sent - 500, rel=0.5)


@pytest.mark.parametrize(
    ("reason", "bad"),
    [
        (r"the share of failed tasks rose from [\d.]+% to [\d.]+%", {"success": 0.6}),
        (r"the share of failed tasks rose from [\d.]+% to 100%", {"status": "stopped"}),
        (r"the share of tasks over [\d.]+ s rose from [\d.]+% to [\d.]+%", {"slower": 2}),
        (r"cost per task rose from [\d.]+x to [\d.]+x the usual cost", {"costlier": 2}),
        ("resolved fell from 90% to 20%", {"scores": {"resolved": 0.2}, "score_after": 25}),
    ],
)
def test_each_guard_rolls_back(sim, reason, bad):
    usual = {"scores": {"resolved": 0.9}, "score_after": 25}
    status = sim.start(metrics=RESOLVED).run(lambda canary, _: sim.task(**usual | (bad if canary else {})))
    assert (status.rollout.state, status.rollout.share, production()) == ("rolled_back", 0, "1.0.0")
    assert re.match(f"The candidate is worse: {reason}", status.reason)


def test_a_more_expensive_version_is_caught_where_every_task_costs_the_same(sim):
    status = sim.start().run(lambda canary, _: sim.task(cost_usd=0.05 if canary else 0.01))
    assert "cost per task rose from 1.00x to 2.00x the usual cost" in status.reason


def test_a_tiny_delay_is_not_slow_where_every_task_takes_the_same_time(sim):
    status = sim.start().run(lambda canary, _: sim.task(seconds=2.01 if canary else 2))
    assert status.rollout.state == "promoted"


def test_a_score_where_lower_is_better(sim):
    sim.start(metrics=[GuardedScore.parse("rudeness=5..1")])
    status = sim.run(lambda canary, _: sim.task(scores={"rudeness": 4 if canary else 1}))
    assert "rudeness rose from 1.00 to 4.00" in status.reason


def test_the_report_shows_each_guard_in_its_own_unit_and_direction(sim):
    sim.start(shares=[0.5], metrics=[GuardedScore("resolved"), GuardedScore.parse("rating=1..5")])
    sim.send(400, lambda canary, _: sim.task(1, scores={"resolved": 0.95, "rating": 3 if canary else 4.5}))
    sim.check()
    rows = {
        row.split()[0]: " ".join(row.split())
        for row in checkrein("rollout", "status", "support").stdout.splitlines()
        if row
    }
    assert re.fullmatch(r"rating 4.50 3.00 -1.\d\d to -1.\d\d -0.20 harmful", rows["rating"])
    assert re.fullmatch(r"resolved 95% 95% -\S+ to \+\S+ pts -5.0 pts (safe|undec.*)", rows["resolved"])
    assert re.fullmatch(r"failed tasks 0% 0% -\S+ to \+\S+ pts \+5.0 pts (safe|undec.*)", rows["failed"])


@pytest.mark.parametrize("end", [None, {"status": "incomplete"}, {"seconds": 31}])
def test_a_task_that_dies_or_hangs_is_a_failure_once_its_window_has_passed(sim, end):
    sim.start(shares=[0.5], skip=["latency"]).send(
        60, lambda canary, _: (end and sim.task(**end)) if canary else sim.task(1)
    )
    assert sim.check(after=29).rollout.state == "running"
    assert "the share of failed tasks rose from 0% to 100%" in sim.check(after=1).reason


def test_a_task_that_waits_for_a_person_is_not_a_failure(sim):
    status = sim.start().run(lambda canary, _: sim.task(status="suspended" if canary else "completed"))
    assert status.rollout.state == "promoted"


@pytest.mark.parametrize(
    ("name", "task", "words", "share"),
    [
        ("cost", {"cost_usd": None, "unpriced_calls": 1, "scores": {"resolved": 1}}, "a call with no price", 0.5),
        ("resolved", {}, "no task was given that score", 0.05),
        ("resolved", {"scores": {"resolved": 4}}, "outside 0..1", 0.05),
        ("failures", {"status": "incomplete", "scores": {"resolved": 1}}, "no finished trace", 0.05),
    ],
)
def test_a_guard_that_cannot_be_known_blocks_promotion_and_the_rollout_ends_undecided(sim, name, task, words, share):
    status = sim.start(metrics=RESOLVED, ramp_after=10).run(lambda *_: sim.task(1, **task), limit=2000)
    assert (status.rollout.state, status.rollout.share, status.latest.tasks_needed) == ("running", share, None)
    assert f"because {name} is unknown" in status.reason
    assert words in status.reason
    status = sim.check(after=7 * 86_400)
    assert (status.rollout.state, production()) == ("finished", "1.0.0")
    assert "undecided" in status.reason


def test_an_unpriced_model_can_be_promoted_without_the_guard_on_cost(sim):
    status = sim.start(skip=["cost"]).run(lambda *_: sim.task(cost_usd=None, unpriced_calls=1))
    assert (status.rollout.state, status.latest.spent_usd) == ("promoted", None)


def test_the_spending_limit_counts_tasks_that_still_run(sim):
    sim.start(shares=[0.5], max_usd=1).send(10, lambda *_: sim.task(status="incomplete", cost_usd=0.6))
    assert "reached the limit of $1.0000" in sim.check().reason
    assert sim.status.rollout.state == "rolled_back"


def test_canary_tasks_that_never_report_roll_it_back(sim):
    status = sim.start().run(lambda *_: sim.task(), reports=lambda canary: not canary)
    assert status.rollout.state == "rolled_back"
    assert "has 0 of" in status.reason


def test_scores_that_one_arm_loses_raise_one_alarm_and_block_promotion(sim):
    def behave(canary, _):
        return sim.task(1, scores={} if canary and sim.random.random() < 0.6 else {"resolved": 1})

    status = sim.start(shares=[0.5], metrics=RESOLVED).run(behave, limit=3000)
    assert actions(status) == ["started", "alarm"]
    assert {each.verdict for each in status.latest.guards} == {"safe"}
    assert "with the score resolved" in status.reason


def test_a_manual_rollout_waits_for_a_person_who_needs_evidence_or_force(sim):
    sim.start(shares=[0.5], manual=True)
    with pytest.raises(CheckreinError, match="not shown to be safe"):
        use(Rollouts).promote("support", "ana")
    assert actions(sim.run(lambda *_: sim.task(1), limit=3000)) == ["started", "ready"]
    assert production() == "1.0.0"
    assert use(Rollouts).promote("support", "ana").reason == "ana promoted it, on evidence of safety."
    assert production() == "1.1.0"
    sim.start()
    assert "without evidence" in use(Rollouts).promote("support", "ana", force=True).reason


def test_one_users_many_failures_count_once(sim):
    users = itertools.cycle(f"u{number}" for number in range(4))
    sim.start(shares=[0.5]).run(lambda canary, _: sim.task(0 if canary else 1), user=lambda: next(users), limit=1000)
    status = sim.check(after=60)
    assert (status.rollout.state, status.latest.units, status.latest.tasks) == ("running", 4, 1000)


def test_control_users_enter_again_after_a_ramp_and_canary_users_do_not(sim):
    users = itertools.cycle(f"u{number}" for number in range(1000))
    sim.start(shares=[0.25, 0.5], manual=True).send(1000, lambda *_: sim.task(), lambda: next(users))
    before = sim.check(after=30).latest
    sim.send(1000, lambda *_: sim.task(), lambda: next(users))
    after = sim.check(after=30).latest
    assert after.units == 2000 - before.candidate_units
    assert (after.alarm, after.candidate_units) == (None, pytest.approx(500, abs=50))


def test_units_are_tested_in_the_order_of_assignment(sim):
    sim.start().send(1, lambda *_: None)
    sim.send(20, lambda *_: sim.task())
    assert sim.check().latest.units == 0
    assert sim.check(after=30).latest.units == 21


def test_two_controllers_never_both_act(sim):
    sim.start(ramp_after=10).send(600, lambda *_: sim.task())
    stale = sim.status
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: step(current_workspace(), stale, sim.now + 1), range(4)))
    status = sim.check()
    assert (actions(status), status.latest.units) == (["started", "ramped"], 600)
    use(Rollouts).rollback("support", "ana")
    step(current_workspace(), status, sim.now + 10**15)
    assert actions(sim.check()) == ["started", "ramped", "rolled_back"]


def test_moving_the_label_by_hand_ends_the_rollout(sim):
    sim.start()
    use(PromptRegistry).label("support@1.1.0", "production")
    assert sim.check().rollout.state == "finished"
    assert "moved from 1.0.0 to 1.1.0" in sim.status.reason
