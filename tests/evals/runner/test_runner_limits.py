import asyncio
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from checkrein.core.errors import CheckreinError
from checkrein.evals import compare, evaluate, load_run
from checkrein.evals.statistics import EProcess
from checkrein.harness import Agent, ModelError, Prompt, ScriptedModel, get_prompt
from support.commands import CHECKREIN, checkrein, checkrein_json

GOOD, BAD = Prompt("p", "1.0.0", "yes"), Prompt("p", "2.0.0", "no")


def cases(count):
    return [{"id": f"c{number}", "input": f"q{number:03}", "expected": "yes"} for number in range(count)]


def done(run):
    return [trial for trial in run.trials if trial.outcome == "completed"]


def test_concurrency_is_reached_and_never_exceeded():
    running, seen, together = set(), [], asyncio.Barrier(4)

    async def target(question):
        running.add(question)
        await together.wait()
        seen.append(len(running))
        await asyncio.sleep(0.01)
        running.remove(question)

    assert len(done(evaluate(target, cases(12), concurrency=4, timeout=120))) == 12
    assert max(seen) == 4


def test_the_rate_limit_counts_every_model_call():
    agent, starts = Agent("a", model=ScriptedModel(lambda messages: "yes")), []

    async def twice(question):
        starts.append(time.monotonic())
        await agent.arun(question)
        return await agent.arun(question)

    began = time.monotonic()
    evaluate(twice, cases(4), rpm=300, concurrency=1)
    assert starts[-1] - began >= 6 * 0.2


def test_the_cap_is_enforced_and_resuming_pays_only_for_the_rest():
    Path("checkrein.toml").write_text("[prices.scripted]\ninput = 0\noutput = 1000000\n")  # a dollar per trial
    model = ScriptedModel(lambda messages: "yes")
    agent = Agent("a", prompt=GOOD, model=model)
    old, new = evaluate(agent, cases(10), prompt=[GOOD, BAD], max_cost=6.5)
    assert (old.cost.total_usd, new.cost.total_usd, len(model.requests)) == (3, 3, 6)
    assert compare(old, new).gate().outcome == "undecided"

    resumed = evaluate(agent, cases(10), prompt=[GOOD, BAD], resume=True)
    assert [(run.name, len(done(run))) for run in resumed] == [(old.name, 10), (new.name, 10)]
    assert len(model.requests) == 20
    assert len(done(evaluate(agent, cases(10), prompt=BAD, resume=True, repeats=2))) == 20
    assert len(model.requests) == 30


@pytest.mark.parametrize(
    ("target", "message"), [(Agent("a", model=ScriptedModel(["yes"])), "prices"), (str, "recorded no model call")]
)
def test_a_cap_that_cannot_be_enforced_is_an_error(target, message):
    with pytest.raises(CheckreinError, match=message):
        evaluate(target, cases(50), max_cost=1, name="capped")
    assert len(done(load_run("capped"))) <= 5


def test_a_run_is_resumed_only_with_the_same_settings():
    evaluate(str, cases(2), name="first")
    with pytest.raises(CheckreinError, match="Add --resume"):
        evaluate(str, cases(2), name="first")
    with pytest.raises(CheckreinError, match="another target, version, dataset or scorers"):
        evaluate(str, cases(3), name="first", resume=True)
    evaluate(str, cases(2), name="second", scorers=["contains=q"])
    evaluate(str, cases(2), name="second", scorers=["contains=q"], resume=True)
    with pytest.raises(CheckreinError, match="another target, version, dataset or scorers"):
        evaluate(str, cases(2), name="second", scorers=["contains=x"], resume=True)


def test_a_long_outage_stops_the_run(capsys):
    model = ScriptedModel(lambda messages: ModelError("no money", "quota"))
    run = evaluate(Agent("a", model=model), cases(60), concurrency=1)
    assert (len(model.requests), run.scores["exact"].missing) == (20, 60)
    assert "--resume" in capsys.readouterr().err


def test_a_large_run_is_estimated_first_and_may_be_declined():
    estimates, agent = [], Agent("a", model=ScriptedModel(lambda messages: "yes", name="gpt-4o"))
    run = evaluate(agent, cases(50), repeats=4, confirm=estimates.append)
    assert len({trial.case for trial in done(run)}) == len(done(run)) == 20
    assert (estimates[0].trials, estimates[0].cost_usd) == (180, pytest.approx(run.cost.total_usd * 9))


async def says_its_prompt(question):
    return get_prompt("p").render()


def test_only_a_harmful_candidate_is_stopped_early_and_it_fails_the_gate():
    same = Prompt("p", "1.0.1", "yes")
    base, bad, fine = evaluate(says_its_prompt, cases(30), prompt=[GOOD, BAD, same], stop_on_harm=True, concurrency=1)
    assert (len(done(base)), len(done(fine))) == (30, 30)
    assert 10 <= len(done(bad)) <= 11
    assert {trial.case for trial in done(bad)} != {f"c{number}" for number in range(len(done(bad)))}
    assert compare(base, bad).gate().outcome == "fail"
    assert "may be overstated" in str(compare(base, bad))
    assert compare(fine, bad).gate().outcome == "undecided"

    again = evaluate(says_its_prompt, cases(30), prompt=BAD, baseline=base, stop_on_harm=True, concurrency=1)
    assert compare(base, again).cases in (10, 11)


def evidence(gains):
    process = EProcess()
    return [process.add(gain, 1) or process.evidence for gain in gains]


def test_the_evidence_for_harm_matches_its_oracles_and_spares_equal_versions():
    assert evidence([1, 0, 1, -1, 1])[-1] == pytest.approx(1.3603, abs=5e-4)
    losses = evidence([1] * 10)
    assert losses[6] == pytest.approx(28.3405, abs=5e-4)
    assert losses[8] < 100 <= losses[9]
    draw = random.Random(0)
    stopped = sum(max(evidence(draw.choices([1, -1, 0], [1, 1, 8], k=200))) >= 100 for _ in range(300))
    assert stopped <= 6


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "paid_twice"), [(signal.SIGINT, 0), (signal.SIGKILL, 8)])
def test_resume_after_a_stop_pays_at_most_for_what_was_running_or_being_stored(model_server, stop, paid_twice):
    Path("agent.py").write_text("from checkrein.harness import Agent\nagent = Agent('a', model='gpt-4o-mini')")
    Path("cases.csv").write_text("input,expected\n" + "".join(f"q{number},yes\n" for number in range(40)))
    command = ["eval", "agent.py:agent", "--dataset", "cases.csv", "--concurrency", "4"]
    under_way, signalled = threading.Event(), threading.Event()

    def respond(request):
        if len(model_server.requests) >= 12:
            under_way.set()
            signalled.wait(120)  # or the run could end before the signal is sent
        time.sleep(0.2)
        return "yes"

    model_server.respond = respond
    heeds_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (a background job ignores it)
    with subprocess.Popen([CHECKREIN, *command], stderr=subprocess.PIPE, text=True, preexec_fn=heeds_ctrl_c) as process:
        assert under_way.wait(120)
        process.send_signal(stop)
        signalled.set()
        said = process.communicate(timeout=120)[1]
    assert process.returncode != 0 and "Traceback" not in said
    assert 0 < checkrein_json("runs", "a")["scores"]["exact"]["missing"] < 40

    checkrein(*command, "--resume")
    asked = Counter(request["messages"][-1]["content"] for request in model_server.requests)
    assert len(asked) == 40 and asked.total() <= 40 + paid_twice
    assert all(trial.score("exact") == 1 and trial.cost_usd for trial in load_run("a").trials)
