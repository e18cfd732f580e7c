"""When a canary's share rises, and what it knows about a returning user."""

import itertools
import json

import pytest

from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.rollouts import GuardedScore, Rollouts
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.store import Store
from support.traffic import Simulation


@pytest.fixture
def sim(monkeypatch):
    return Simulation(monkeypatch)


def ramps(status):
    return [decision for decision in status.decisions if decision.action == "ramped"]


def sql(query, *parameters):
    with current_workspace().catalog.write() as db:
        return [tuple(row) for row in db.execute(query, parameters)]


def test_a_share_rises_once_gross_harm_is_ruled_out(sim):
    sim.start().send(100, lambda *_: sim.task(1))
    assert "The next share, 25%, comes once harm of 4 times the margin is ruled out on: failures" in sim.check().reason
    first, second = ramps(sim.run(lambda *_: sim.task(1, seconds=1), batch=100))
    assert "ruled out harm of 4 times the margin at 5%, so the share rose to 25%" in first.reason
    assert "ruled out harm of 2 times the margin at 25%" in second.reason
    assert first.evidence.candidate_units < 50


def test_a_share_stays_while_one_guard_is_in_doubt_however_many_units_were_tested(sim):
    def behave(*_):
        return sim.task(1, scores={"resolved": 1} if sim.random.random() < 0.05 else {})

    status = sim.start(metrics=[GuardedScore("resolved")]).run(behave, limit=3000)
    assert (status.rollout.share, status.latest.candidate_units > 100) == (0.05, True)
    assert "is ruled out on: resolved." in status.reason


def test_a_share_stays_for_a_whole_window(sim):
    sim.start(window_seconds=3000).send(1000, lambda *_: sim.task(1, seconds=1))
    assert "comes after a whole window" in sim.check().reason
    assert sim.check(after=2000).rollout.share == 0.25


@pytest.mark.parametrize("count", [5, 40])
def test_ramp_after_counts_canary_units_whatever_the_evidence(sim, count):
    first, second = ramps(sim.start(ramp_after=count).run(lambda *_: sim.task(1), batch=40, limit=40 * count + 200))
    assert count <= first.evidence.candidate_units < count + 6
    assert 3 * count <= second.evidence.candidate_units - first.evidence.candidate_units < 3 * count + 16
    assert "gave no evidence of harm" in first.reason


def test_a_canary_that_format_1_stored_goes_on_with_its_count(sim):
    sim.start().run(lambda *_: sim.task(), batch=200, limit=200)
    sql("UPDATE rollouts SET plan = json_set(plan, '$.ramp_after', 100)")
    sql("UPDATE rollouts SET latest = json_remove(latest, '$.seconds_needed')")
    sql("UPDATE rollout_units SET losses = json_remove(losses, '$[3]', '$[2]')")
    status = sim.run(lambda *_: sim.task(), batch=1000)
    assert (status.rollout.state, status.latest.units) == ("promoted", sim.sent)
    assert ramps(status)[0].evidence.candidate_units >= 100


def one_in_three_always_fails(sim):
    return lambda _, user: sim.task(int(user[1:]) % 3 > 0)


def everyone(count):
    return itertools.cycle(f"u{number}" for number in range(count)).__next__


@pytest.mark.parametrize(("earlier_tasks", "state"), [(0, "running"), (3000, "promoted")])
def test_the_users_results_before_the_canary_shorten_it(sim, earlier_tasks, state):
    behave = one_in_three_always_fails(sim)
    sim.serve(earlier_tasks, behave, everyone(500))
    sim.start(shares=[0.5], skip=["latency", "cost"]).send(500, behave, everyone(500))
    assert sim.check(after=30).rollout.state == state


@pytest.mark.parametrize(("is_final_first", "earlier"), [(True, [1, 1]), (False, None)])
def test_a_control_result_predicts_its_user_only_if_it_was_final_before_the_assignment(sim, is_final_first, earlier):
    sim.start(shares=[0.25, 0.5], ramp_after=1).send(40, lambda *_: sim.task())
    before_ramp = sim.status
    after_ramp = sim.check()
    sim.status = before_ramp  # as in an agent that has not heard of the ramp yet
    sim.send(40, lambda *_: sim.task(0), everyone(40))
    sim.status = sim.check() if is_final_first else after_ramp
    sim.send(40, lambda *_: sim.task(1), everyone(40))
    sim.check(after=30)
    again = [json.loads(text)[2] for (text,) in sql("SELECT losses FROM rollout_units WHERE share = 0.5")]
    assert len(again) > 20 and all(each.get("failures") == earlier for each in again)


def test_earlier_results_are_deleted_with_their_user_and_when_the_canary_ends(sim):
    sim.serve(30, lambda *_: sim.task(), everyone(3))
    sim.start()
    kept = "SELECT count(*) FROM rollout_earlier_results"
    assert sql(kept) == [(30,)]
    use(Store).prune(PruneRequest(users=["u1"]))
    assert sql(kept) == [(20,)]
    use(Rollouts).rollback("support")
    assert sql(kept) == [(0,)]
