"""The demo's history, its separation from the user's data, and every page of its dashboard."""

import os
import shutil
import subprocess
import time
from collections import Counter

import pytest
from playwright.sync_api import expect

from checkrein.cli.main import main
from checkrein.core.backend import use
from checkrein.dashboard import run_dashboard
from checkrein.dashboard.app import PAGES
from checkrein.evals.runs import RunLog
from checkrein.harness import control
from checkrein.problems import ProblemQuery, Problems
from checkrein.rollouts import Rollouts
from checkrein.rollouts.alerts import Alerts
from checkrein.tracing.queries import CostQuery, Filter, ScoreBound, TraceQuery
from checkrein.tracing.store import Store
from checkrein.versions import PromptRegistry
from support.browser import browser
from support.commands import CHECKREIN, checkrein
from support.model_server import ModelServer
from support.spans import call, keep, task

pytestmark = pytest.mark.one_engine
HOUR, DAY = 3600 * 10**9, 86_400 * 10**9
ZONE_HOURS = (
    time.gmtime().tm_hour - 5
) % 24  # behind UTC, so that the demo always ends at dawn, when traffic is lowest
LIVE = Filter(where={"purpose": ["production"]})


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Run the demo for a user whose settings would change its data, and whose variables name a server and a collector.

    Return the demo's folder, what it printed, the times before and after it, and the requests that left it.
    """
    folder = tmp_path_factory.mktemp("demo")
    (folder / "checkrein.toml").write_text("[retention]\ntraces_days = 1\n[privacy]\ncapture_content = false\n")
    own = {name: value for name, value in os.environ.items() if not name.startswith(("CHECKREIN_", "OTEL_"))}
    with ModelServer() as outside:
        names = ("CHECKREIN_URL", "CHECKREIN_ALERTS__WEBHOOK", "OTEL_EXPORTER_OTLP_ENDPOINT", "OPENAI_BASE_URL")
        env = (
            own
            | dict.fromkeys(names, outside.url)
            | {"CHECKREIN_HOME": str(folder / ".checkrein"), "TZ": f"XXX{ZONE_HOURS}"}
        )
        began = time.time_ns()
        done = subprocess.run(
            [CHECKREIN, "demo", "--no-dashboard"], cwd=folder, env=env, capture_output=True, text=True
        )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return folder / ".checkrein" / "demo", done.stdout, began, time.time_ns(), outside.requests


@pytest.fixture
def demo(made, project):
    """A copy of the demo's folder, inside the test's workspace."""
    return shutil.copytree(made[0], project / ".checkrein" / "demo", ignore=shutil.ignore_patterns("reserve"))


@pytest.fixture
def run(monkeypatch, capsys):
    def command(*arguments, status=0):
        monkeypatch.setattr("sys.argv", ["checkrein", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        said = capsys.readouterr()
        assert end.value.code == status, said
        return said

    return command


def costs(*keys):
    groups = use(Store).cost_groups(CostQuery(list(keys), LIVE))
    return {group.key: group for group in groups}


@pytest.mark.slow
def test_the_history_has_a_rhythm_a_spike_problems_and_decided_rollouts(made, demo, monkeypatch):
    _, _, began, ended, requests = made
    assert requests == [] and not (made[0].parent / "catalog.sqlite").exists()
    monkeypatch.setenv("CHECKREIN_HOME", str(demo))

    rows = use(Store).sql("SELECT epoch_ns(start_time) AS ns FROM traces WHERE purpose = 'production'").to_pylist()
    starts = sorted(row["ns"] for row in rows)
    assert began - 14 * DAY < starts[0] < ended - 13.5 * DAY and began - HOUR < starts[-1] < ended
    hours = Counter((start // HOUR - ZONE_HOURS) % 24 for start in starts)
    assert sum(hours[hour] for hour in range(11, 15)) > 3 * sum(hours[hour] for hour in range(1, 5)) > 0

    assert set(costs("model")) == {"simulated-support", "simulated-large", "simulated-small"}
    assert len(costs("user")) > 100 and any(group.traces > 2 for group in costs("conversation").values())
    days = sorted(group.cost_usd for group in costs("day").values())
    each = {name: group.cost_usd / group.traces for name, group in costs("release").items()}
    assert days[-1] > 2.5 * days[len(days) // 2] and each["2.4.0"] > 4 * max(each["2.3.0"], each["2.4.1"])

    titles = "\n".join(p.title for p in use(Problems).find(ProblemQuery(LIVE, ScoreBound.parse("resolved<1"))).problems)
    for planted in (
        "get_order fails: TimeoutError",
        "again and again",
        "overloaded",
        "warranty",
        "exchange",
        "far more",
    ):
        assert planted in titles

    statuses = use(Rollouts).statuses()[::-1]
    assert [(each.rollout.candidate_ref, each.rollout.mode, each.rollout.state) for each in statuses] == [
        ("demo-support@1.1.0", "shadow", "finished"),
        ("demo-support@1.1.0", "canary", "promoted"),
        ("demo-support@1.2.0", "canary", "rolled_back"),
        ("demo-advisor@1.1.0", "canary", "running"),
    ]
    assert {each.decisions[-1].by for each in statuses[:3]} == {"controller"}
    assert not statuses[-1].has_open_tasks
    assert [alert.kind for alert in use(Alerts).recent(only_open=True)] == ["latency"]
    waiting = [each for each in control.tasks(ended=0) if each.waiting]
    control.approve(waiting[0].trace_id)
    assert "I have refunded" in checkrein("resume", waiting[0].trace_id).stdout


@pytest.mark.slow
def test_the_demos_data_and_the_users_stay_apart_and_its_advice_runs(made, demo, run):
    shown = run("cost", "--by", "agent")
    assert "demo-advisor" in shown.out and "your own workspace is empty" in shown.err

    keep(task(1), call(1, model="gpt-4o"))
    assert use(Store).traces(TraceQuery(Filter(all_traces=True))).total == 1
    assert (
        use(RunLog).runs() == use(Rollouts).statuses() == use(PromptRegistry).versions() == use(Alerts).recent() == []
    )
    own, simulated = run("cost", "--by", "model").out, run("demo", "cost", "--by", "model").out
    assert "gpt-4o" in own and "simulated" not in own
    assert "simulated-large" in simulated and "gpt-4o" not in simulated and "(none)" not in simulated
    assert "demo-support@1.2.0, a canary against 1.1.0: rolled back." in run("rollout", "status", "demo-support").out

    advice = [line.partition("#")[0].split()[1:] for line in made[1].partition("Try next:\n")[2].splitlines()]
    assert len(advice) >= 5
    for command in advice:
        assert "blame" in command or run(*command).out  # test_eval.py runs the advice to blame


def test_a_command_that_sets_something_up_never_goes_to_the_demo(run, project):
    (demo := project / ".checkrein" / "demo").mkdir(parents=True)
    (demo / "checkrein-demo.txt").touch()
    run("rollout", "watch", "shop", "--baseline=1", "--candidate=2")
    run("keys", "create", "demo-support", "--scope=read")
    assert len(use(Rollouts).statuses()) == 1
    assert [path.name for path in demo.iterdir()] == ["checkrein-demo.txt"]


def test_the_demo_deletes_no_folder_that_it_did_not_make(run, project):
    assert "Run `checkrein demo` first" in run("demo", "cost", status=2).err
    assert "Put its options after it" in run("demo", "--json", "cost", status=2).err
    (mine := project / ".checkrein" / "demo" / "notes.txt").parent.mkdir(parents=True)
    mine.write_text("Mine.")
    assert "holds other files" in run("demo", "--no-dashboard", status=2).err
    assert mine.read_text() == "Mine."


@pytest.mark.slow
def test_every_page_of_the_demo_shows_simulated_data(demo, monkeypatch):
    monkeypatch.setenv("CHECKREIN_HOME", str(demo))
    (fork,) = use(Store).traces(TraceQuery(Filter(where={"purpose": ["replay"]}))).traces
    source = use(Store).sql("SELECT trace_id FROM spans WHERE error LIKE '%TimeoutError%' LIMIT 1")[0][0].as_py()
    problem = next(p for p in use(Problems).find(ProblemQuery(LIVE)).problems if "get_order" in p.title)
    pages = {
        "overview": ({"since": "14d"}, "2 tool calls wait for a person."),
        "problems": ({"since": "14d"}, "search_products is called again and again"),
        "problem": ({"id": problem.id}, "the order service did not answer"),
        "traces": ({}, "demo-support"),
        "trace": ({"id": source}, "the order service did not answer"),
        "replay": ({"id": source, "step": "2"}, "Earlier steps come from the trace"),
        "diff": ({"id": source, "other": fork.trace_id}, "tracking number"),
        "cost": ({"since": "14d"}, "simulated-large"),
        "datasets": ({}, "advisor-questions.jsonl"),
        "case": ({"dataset": "support-cases.csv", "id": "large-refund-01"}, "demo-support@1.1.0"),
        "runs": ({}, "4 runs"),
        "run": ({"name": "demo-advisor@1.1.0"}, "helpfulness"),
        "compare": ({}, "demo-support@1.1.0 is better than demo-support@1.0.0"),
        "rollouts": ({"rollout": use(Rollouts).status("demo-support").rollout.id}, "The candidate is worse"),
        "prompts": ({"prompt": "demo-support"}, "demo-support@1.1.0 is in production"),
        "review": ({}, "The agent asks to call refund"),
        "decisions": ({}, "Ask for a photo of the damage first"),
        "label": ({}, "32 of 40 items"),
        "judge": ({}, "32 labelled items"),
        "sql": ({"query": "SELECT DISTINCT release FROM traces"}, "2.4.0"),
    }
    assert set(pages) == set(PAGES)
    with run_dashboard(0) as dashboard, browser() as tab:
        for name, (view, text) in pages.items():
            tab.open(dashboard.url(page=name, **view))
            page = tab.page.locator(f".st-key-page-{name}")
            expect(page).to_contain_text(text, timeout=60_000)
            expect(tab.page.locator(".cr .demo")).to_contain_text("Simulated")
            expect(tab.page.locator(".cr .problem")).to_have_count(0)
            assert "no model" not in page.inner_text(), name
            if name in ("overview", "cost"):  # a bar for each day, at least
                expect(page.locator(".barlayer .trace").first.locator(".point").nth(13)).to_be_attached(timeout=60_000)
    assert tab.hosts == {"127.0.0.1"}
