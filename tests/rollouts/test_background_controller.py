"""With no server, a rollout's controller starts by itself, outlives the agent, and ends when it is not needed."""

import contextlib
import json

import psutil
import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.harness import get_prompt
from checkrein.rollouts import RolloutPlan, Rollouts, controller
from checkrein.rollouts.alerts import Alerts
from checkrein.versions import control_lock
from support.commands import checkrein, python
from support.hosts import OtherHost
from support.server import Server, eventually
from support.traffic import register

AGENT = """
    import contextlib, sys
    from checkrein import tracing
    from checkrein.harness import get_prompt

    for _ in range(int(sys.argv[1])):
        with contextlib.suppress(KeyError), tracing.task("support"):
            {"Old.": "Done."}[get_prompt("support@production").render()]
"""


def controllers(project):
    """The controllers of this test's own workspace."""
    wanted = [controller.__name__, str(project), str(project / ".checkrein")]
    return [each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[-3:] == wanted]


@pytest.fixture(autouse=True)
def default_settings(project, monkeypatch):
    monkeypatch.delenv("CHECKREIN_ROLLOUTS__AUTO_CONTROL")
    register()
    yield
    for process in controllers(project):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def one_task():
    with tracing.task("support"):
        get_prompt("support@production")
    assert tracing.flush()


@pytest.mark.slow
def test_a_bad_canary_is_rolled_back_and_announced_after_its_agent_has_exited(project, monkeypatch):
    checkrein("rollout", "start", "support@1.1.0", "--canary", "50")
    assert not controllers(project)
    with OtherHost() as webhook:
        monkeypatch.setenv("CHECKREIN_ALERTS__WEBHOOK", webhook.url)
        python(AGENT, 100)
        eventually(lambda: not controllers(project))
    assert use(Rollouts).status("support").rollout.state == "rolled_back"
    assert [json.loads(body)["text"].count("KeyError") for body in webhook.requests] == [0, 1]


@pytest.mark.slow
def test_a_shadow_is_controlled_too_and_its_alert_is_listed_with_no_webhook(project):
    use(Rollouts).start("support@1.1.0", RolloutPlan(mode="shadow", sample=1))
    python("""
        from checkrein.harness import Agent, ScriptedModel
        from checkrein.harness.shadow.live import shadows

        model = ScriptedModel(lambda messages: {"Old.": "Done."}[messages[0]["content"]])
        for _ in range(12):
            Agent("shop", prompt="support@production", model=model).run("Hi")
        shadows.wait(120)
    """)
    eventually(lambda: not controllers(project))
    assert use(Alerts).recent()[0].text.startswith("Rolled back.")


@pytest.mark.slow
def test_a_killed_controller_is_started_again_by_the_next_task(project):
    use(Rollouts).start("support@1.1.0", RolloutPlan(shares=[0.5]))
    python(AGENT, 1)
    (first,) = controllers(project)
    first.kill()
    eventually(lambda: not controllers(project))
    python(AGENT, 100)
    eventually(lambda: use(Rollouts).status("support").rollout.state == "rolled_back")


@pytest.mark.slow
def test_a_server_on_the_workspace_is_its_only_controller(project):
    use(Rollouts).start("support@1.1.0", RolloutPlan())
    with Server(project):
        eventually(lambda: use(Rollouts).status("support").revision)
        python(AGENT, 1)
        assert not controllers(project)


def test_no_controller_starts_outside_a_rollout_or_when_it_is_turned_off(project, monkeypatch):
    one_task()
    monkeypatch.setenv("CHECKREIN_ROLLOUTS__AUTO_CONTROL", "false")
    use(Rollouts).start("support@1.1.0", RolloutPlan())
    one_task()
    assert not controllers(project)


def test_the_controller_waits_for_an_open_window_and_ends_once_idle(monkeypatch):
    monkeypatch.setattr(controller, "set_backend", lambda _: None)
    for name in ("IDLE_SECONDS", "PROBE_SECONDS"):
        monkeypatch.setattr(controller, name, -1)
    monkeypatch.setattr(controller, "PAUSE_SECONDS", 0.05)
    use(Rollouts).start("support@1.1.0", RolloutPlan(window_seconds=1))
    with control_lock(current_workspace()), tracing.task("support", user="u1"):
        get_prompt("support@production")
    assert tracing.flush()
    controller.main(current_workspace())
    status = use(Rollouts).status("support")
    assert (status.rollout.state, status.latest.units, status.has_open_tasks) == ("running", 1, False)
