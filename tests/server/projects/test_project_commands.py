"""`checkrein projects`, `--project` and `keys`, on the server's host."""

import csv
import io
import os
import shutil
import sys
import threading
import time
import uuid

import pytest

from checkrein.core.access import Caller
from checkrein.core.backend import use
from checkrein.core.errors import NotFoundError, UnavailableError
from checkrein.core.keys import Keys
from checkrein.core.projects import IDLE_SECONDS, acting_as, find_caller, project_names
from checkrein.core.workspace import current_workspace, project_workspace
from checkrein.server import JOBS, PeriodicJob, running_jobs
from checkrein.tracing import names
from checkrein.tracing.store import Store
from checkrein.versions.rubrics import load_rubric
from support.disk import files_holding
from support.in_process import checkrein, checkrein_json
from support.server import eventually
from support.spans import call, keep, select, task, total


def inside(name):
    return acting_as(Caller("ann", project=name))


def create(name, *spans):
    checkrein("projects", "create", name)
    with inside(name):
        keep(*spans)
    return project_workspace(name)


def test_the_existing_workspace_and_its_keys_are_the_default_project():
    keep(task(1), call(1))
    secret = checkrein("keys", "create", "old").stdout.strip()
    create("shop", task(2), call(2, tokens=(7, 1)))
    assert (find_caller(secret).project, total().input_tokens) == ("default", 1000)
    listed = checkrein_json("projects", "list")
    assert [(each["name"], each["keys"], each["bytes"] > 0) for each in listed] == [
        ("default", 1, True),
        ("shop", 0, True),
    ]


def test_a_command_picks_its_project_by_option_variable_or_folder(monkeypatch):
    keep(task(1), call(1))
    shop = create("shop", task(2), call(2, tokens=(7, 1)))

    def tokens(*options):
        return checkrein_json(*options, "cost")["total"]["input_tokens"]

    assert (tokens("--project", "shop"), tokens()) == (7, 1000)
    assert "no project named 'shpo'" in checkrein("--project", "shpo", "cost", status=2).stderr
    assert "is empty" in checkrein("--project", "", "cost", status=2).stderr
    assert "serves all projects" in checkrein("--project", "shop", "serve", status=2).stderr
    monkeypatch.setenv("CHECKREIN_PROJECT", "shop")
    assert (tokens(), tokens("--project", "default"), os.environ["CHECKREIN_PROJECT"]) == (7, 1000, "shop")
    monkeypatch.delenv("CHECKREIN_PROJECT")
    monkeypatch.delenv("CHECKREIN_HOME")
    monkeypatch.chdir(shop.project)
    assert (tokens(), project_names()) == (7, ["default", "shop"])


@pytest.mark.parametrize(
    "name",
    ["", "..", "../up", "a/b", "a\\b", "/tmp/x", "Shop", "a b", "a_b", ".hidden", "-a", "é", "a\n", "nul", "x" * 41],
)
def test_a_name_that_is_no_plain_folder_name_is_refused(name, project):
    assert "cannot name a project" in checkrein("projects", "create", "--", name, status=2).stderr
    assert "no project named" in checkrein("projects", "delete", "--yes", "--", name, status=2).stderr
    assert "no project named" in checkrein("projects", "backup", "--", "copies", name, status=2).stderr
    assert find_caller(f"ck_1_2_{name}") is None
    assert not list(project.iterdir())


def test_a_name_is_used_once_and_a_key_needs_an_existing_project():
    create("shop")
    for name in ("shop", "default"):
        assert "exists already" in checkrein("projects", "create", name, status=2).stderr
    assert "no project named" in checkrein("keys", "create", "--project", "lab", status=2).stderr
    assert "cannot be deleted" in checkrein("projects", "delete", "default", status=2).stderr


def test_each_project_and_the_server_have_keys_of_their_own():
    create("shop")
    places = [(), ("--project", "shop"), ("--server-wide",)]
    made = [checkrein_json("keys", "create", "ci", *place) for place in places]
    assert [key["project"] for key in made] == ["default", "shop", None]
    assert [[key["id"] for key in checkrein_json("keys", "list", *place)] for place in places] == [
        [k["id"]] for k in made
    ]
    assert [find_caller(key["key"]).server_wide for key in made] == [False, False, True]
    assert find_caller(made[0]["key"] + "_shop") is find_caller(made[1]["key"].removesuffix("_shop")) is None
    checkrein("keys", "revoke", made[2]["id"], status=2)
    checkrein("keys", "revoke", "ci", "--server-wide")
    assert [bool(find_caller(key["key"])) for key in made] == [True, True, False]
    checkrein("keys", "create", "--server-wide", "--scope", "read", status=2)
    checkrein("keys", "create", "--server-wide", "--project", "shop", status=2)


def test_a_project_starts_with_the_hosts_privacy_rules_and_none_of_its_other_settings(project, monkeypatch):
    (project / "hide.py").write_text("def hide(text):\n    return text.replace('Ann', 'somebody')\n")
    (project / "checkrein.toml").write_text(
        "[privacy]\nredact = ['emails']\nfunction = 'hide.py:hide'\npatterns = {order = '\\bA-\\d+\"?'}\n"
        "[retention]\ntraces_days = 1\n[alerts]\nslack = 'http://127.0.0.1:9/ours'\n"
    )
    monkeypatch.setenv("CHECKREIN_ALERTS__WEBHOOK", "http://127.0.0.1:9/ours")
    shop = create("shop", task(1, {names.INPUT: "Ann, ann@example.com, A-17"}))
    assert (shop.settings.alerts.slack, shop.settings.alerts.webhook, shop.settings.retention.traces_days) == (
        None,
    ) * 3
    with inside("shop"):
        (stored,) = select("SELECT input FROM traces")
    assert not any(part in stored["input"] for part in ("Ann", "ann@", "A-17"))

    (shop.project / "tone.md").write_text("Is it polite?")
    (project / "tone.md").write_text("Is it rude?")
    shop.settings_file.write_text("[judge.live]\nrubrics = ['tone.md']")
    with inside("shop"):
        assert "polite" in load_rubric("tone.md").criteria
    assert (shop.settings.privacy.function, current_workspace().settings.privacy.function) == (None, "hide.py:hide")


def test_cost_across_projects_uses_each_ones_prices_and_keeps_unknown_costs_unknown():
    keep(task(1), call(1, model="own", tokens=(10**6, 0)))
    create("idle")
    for name, price in (("lab", 2), ("shop", 3)):
        workspace = create(name)
        workspace.settings_file.write_text(f"[prices.own]\ninput = {price}\noutput = 0")
        with inside(name):
            keep(task(1), call(1, model="own", tokens=(10**6, 0)))
    report = checkrein_json("projects", "cost")
    assert (report["total"]["cost_usd"], report["total"]["unpriced_calls"]) == (5, 1)
    rows = csv.DictReader(io.StringIO(checkrein("projects", "cost", "--by", "model", "--csv").stdout.lstrip("\ufeff")))
    assert [(row["project"], row["model"], row["cost_usd"] and float(row["cost_usd"])) for row in rows] == [
        ("default", "own", ""),
        ("lab", "own", 2),
        ("shop", "own", 3),
    ]
    assert "$5.00" in checkrein("projects", "cost").stdout
    assert checkrein_json("projects", "cost", "--month", "2020-01")["projects"]["shop"]["total"]["traces"] == 0
    workspace.settings_file.write_text("nonsense = 1")
    assert "In the project shop" in checkrein("projects", "cost", status=2).stderr


def test_a_deleted_project_leaves_nothing_and_a_backup_brings_it_back(project):
    keep(task(1, {names.INPUT: "ours"}))
    shop = create("shop", task(2, {names.INPUT: "their-text"}), call(2))
    (shop.project / "datasets").mkdir()
    (shop.project / "datasets" / "a.jsonl").write_text('{"input": "their-text"}')
    secret = checkrein("keys", "create", "--project", "shop").stdout.strip()
    checkrein("--project", "shop", "compact")
    assert [each["project"] for each in checkrein_json("projects", "backup", "copies")] == ["default", "shop"]
    assert "only the project default" in checkrein("backup", "one").stderr
    assert not files_holding(project / "copies" / "default", "their-text")
    assert "cannot be inside" in checkrein("projects", "backup", shop.project, status=2).stderr

    assert "Add --yes" in checkrein("projects", "delete", "shop", status=2).stderr
    checkrein("projects", "delete", "shop", "--yes")
    assert (project_names(), find_caller(secret), files_holding(project / ".checkrein", "their-text")) == (
        ["default"],
        None,
        [],
    )
    assert "is not a backup" in checkrein("projects", "create", "shop", "--from", "copies", status=2).stderr
    checkrein("projects", "create", "shop", "--from", "copies/shop")
    with acting_as(find_caller(secret)):
        assert select("SELECT input FROM traces") == [{"input": "their-text"}]
        assert (current_workspace().project / "datasets" / "a.jsonl").exists()


def test_a_plain_backup_of_a_project_keeps_its_settings_and_a_failed_restore_leaves_none(project):
    create("shop").settings_file.write_text("[privacy]\ncapture_content = false")
    checkrein("--project", "shop", "backup", "copy")
    checkrein("projects", "create", "restored", "--from", "copy")
    shutil.copytree(project / "copy" / "project", project / "damaged" / "project")
    (project / "damaged" / "catalog.sqlite").write_text("This is not a database. " * 100)
    checkrein("projects", "create", "fresh", "--from", "damaged", status=2)
    assert [each.settings.privacy.capture_content for each in (project_workspace("restored"), create("fresh"))] == [
        False,
        True,
    ]


def test_a_project_never_redacts_with_another_projects_package_of_the_same_name(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    package = f"rules_{uuid.uuid4().hex}"
    for workspace in (create("first"), create("second")):
        (workspace.project / package).mkdir()
        (workspace.project / package / "__init__.py").touch()
        (workspace.project / package / "redact.py").write_text("def clean(text):\n    return text\n")
        workspace.settings_file.write_text(f"[privacy]\nfunction = '{package}.redact:clean'")
    with inside("first"):
        keep(task(1))
    with inside("second"), pytest.raises(UnavailableError, match="Rename the package"):
        keep(task(1))


def test_a_request_that_outlives_its_project_reaches_no_project_of_the_same_name(project):
    old = create("shop")
    secret = checkrein("keys", "create", "--project", "shop").stdout.strip()
    caller = find_caller(secret)
    checkrein("projects", "delete", "shop", "--yes")
    create("shop", task(1), call(1))
    with acting_as(caller):
        for work in (use(Store).uncompacted_spans, use(Keys).issued, lambda: keep(task(2), call(2))):
            with pytest.raises(NotFoundError, match="has been deleted"):
                work()
    assert not old.home.exists()

    (old.home / "media").mkdir(parents=True)  # as from a write that was under way
    (clean_up,) = (job._replace(pause_seconds=0.01) for job in JOBS if job.name == "projects")
    with running_jobs([clean_up]):
        eventually(lambda: not old.home.exists())
    eventually(lambda: all(each.name != "checkrein-projects" for each in threading.enumerate()))
    with inside("shop"):
        assert (total().input_tokens, find_caller(secret)) == (1000, None)


def test_a_project_on_another_disk_is_deleted_there(project):
    shop = create("shop", task(1))
    shop.release()
    shutil.move(shop.project, project / "disk")
    shop.project.symlink_to(project / "disk")
    checkrein("projects", "delete", "shop", "--yes")
    assert (project_names(), (project / "disk").exists()) == (["default"], False)


@pytest.mark.parametrize("wakes_by", ["time", "a request on ClickHouse"])
def test_jobs_run_for_every_project_and_rarely_for_an_idle_one(monkeypatch, wakes_by):
    idle, ran, release = create("idle"), [], threading.Event()
    create("busy"), create("slow")
    idle.release()
    for file in (*idle.home.iterdir(), idle.settings_file):
        os.utime(file, (time.time() - 2 * IDLE_SECONDS,) * 2)

    def work():
        ran.append(name := current_workspace().project_name)
        if name == "slow":
            release.wait()

    monkeypatch.setattr("checkrein.server.jobs.IDLE_PAUSE_SECONDS", 10**15)
    monkeypatch.setattr("checkrein.server.jobs.TURN_SECONDS", 0.01)
    with running_jobs([PeriodicJob("noting", work, 0.01)]):
        try:
            eventually(lambda: min(ran.count("default"), ran.count("busy")) > 5)
            assert (ran.count("slow"), ran.count("idle")) == (1, 0)
            if wakes_by == "time":
                monkeypatch.setattr("checkrein.server.jobs.IDLE_PAUSE_SECONDS", 0.01)
            else:
                monkeypatch.setenv("CHECKREIN_STORE", "clickhouse://127.0.0.1:9/spans")
                with inside("idle"):
                    pass
            eventually(lambda: "idle" in ran)
        finally:
            release.set()
