import json

import pytest
from typer.testing import CliRunner

from checkrein.cli.main import app
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.versions import Prompt, PromptRegistry
from support.traffic import SECOND, Simulation, register


def rollout(line):
    return CliRunner().invoke(app, ["rollout", *line.split()], catch_exceptions=False).stdout


def test_a_rollout_from_start_to_rollback(backend):
    register()
    assert "No rollout" in rollout("status")
    assert "running at 2.5%" in rollout(
        "start support@1.1.0 --canary 2.5%,50 --metric rating=1..5 --window 2m --env eu"
    )
    with pytest.raises(CheckreinError, match="one rollout at a time"):
        rollout("start support@1.1.0 --canary 5")
    status = json.loads(rollout("check support --json"))
    assert (status["state"], status["share"], status["spent_usd"]) == ("running", 0.025, None)
    assert status["reason"] == "No task in the environment eu has asked for support@production yet."
    assert (status["plan"]["window_seconds"], status["plan"]["metrics"][0]["best"]) == (120, 5)
    rollout("rollback support --reason [red]tone")
    assert "rolled it back: [red]tone" in rollout("status support@1.1.0")
    assert [(each["state"], each["share"]) for each in json.loads(rollout("status --json"))] == [("rolled_back", 0)]
    with pytest.raises(CheckreinError, match=r"prompts label support@1\.1\.0 production"):
        rollout("promote support --force")


def test_status_says_how_sure_it_is_what_is_needed_and_when_nothing_checks(monkeypatch):
    sim = Simulation(monkeypatch).start()
    sim.send(1000, lambda *_: sim.task())
    text = rollout("check support")
    for words in ("failed tasks", "(95% interval)", "undecided", "The next share, 25%", "more tasks", "of 1,000 tasks"):
        assert words in text
    assert "Nothing has checked" not in text
    sim.send(1, lambda *_: sim.task())
    sim.now += 600 * SECOND
    assert "Nothing has checked" in rollout("status support")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("start support@1.1.0", "either --shadow or --canary"),
        ("start support@1.1.0 --canary 5 --sample 0.5", "--sample applies only to --shadow"),
        ("start support@1.1.0 --canary five", "not a list of percentages"),
        *((f"start support@1.1.0 --canary {shares}", "rising percentages") for shares in ("0", "25,5", "5,100", "nan")),
        ("start support@1.1.0 --canary 5 --window 10", "not a length of time"),
        ("start support@1.1.0 --canary 5 --window 8d", "shorter than --max-time"),
        ("start support@1.1.0 --canary 5 --margin 5", "--margin is a share"),
        ("start support@1.1.0 --canary 5 --metric rating=1-5", "WORST..BEST"),
        ("start support@1.1.0 --canary 5 --metric cost", "have built-in guards"),
        ("start support@1.1.0 --canary 5 --skip failures", "--skip takes"),
        ("start support@2.0.0 --canary 5", "There is no support@2.0.0"),
        ("start support --canary 5", "already the production version"),
        ("start sales@1.0.0 --canary 5", "no production version"),
        ("status support", "There is no rollout of support"),
    ],
)
def test_bad_usage_names_the_cause(line, words):
    register()
    use(PromptRegistry).add(Prompt("sales", "1.0.0", "Sell."))
    with pytest.raises(CheckreinError, match=words):
        rollout(line)
