"""What the pages let a signed-in person do, with no browser."""

import time

import pytest

from checkrein.core.audit import AuditLog
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.core.keys import Keys
from checkrein.core.workspace import current_workspace, project_workspace
from checkrein.dashboard import KEYS_VARIABLE, sessions
from checkrein.dashboard.people import Person, normal_address
from checkrein.evals import Run
from checkrein.evals.judges import SampleLog, draw_sample
from checkrein.evals.runs import RunInfo, Trial
from checkrein.harness.durable import TaskAdmin
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.server.project_admin import Projects
from support.outside import CHECKOUT
from support.pages import View
from support.runs import store
from support.shop import shop
from support.traffic import register

ISSUER, ANN = "https://localhost", "ann@example.com"


@pytest.fixture
def roles(project, monkeypatch):
    monkeypatch.setenv(KEYS_VARIABLE, "yes")

    def write(*tables):
        named = "".join(f"[sign_in.roles.r{number}]\n{table}\n" for number, table in enumerate(tables))
        (project / "checkrein.toml").write_text(f"[sign_in]\nissuer = '{ISSUER}'\nclient_id = 'c'\n{named}")

    return write


def person(address=ANN, groups=()):
    return Person(normal_address(address), frozenset(groups), {"iss": ISSUER}, "")


def signed_in(who, **query):
    page = View(**query)
    page.app.session_state["token"] = sessions.start(sessions.VisitorSession(person=who), 3600)
    assert not page.app.run().exception
    return page


def test_roles_go_by_whole_address_domain_or_group_and_add_up(roles):
    roles("addresses = ['*@Example.com']", "addresses = ['Kim@example.org']\ngroups = ['ops']\nscopes = ['approve']")
    assert person().scopes_by_project() == {"default": ["read"]}
    for who in (person(groups=["ops"]), person("KIM@example.org")):
        assert who.scopes_by_project() == {"default": ["approve", "read"]}
    for address in (
        "ann@sub.example.com",
        "ann@example.com.org",
        "ann@example.com@example.org",
        "\u212aim@example.org",
    ):
        assert person(address, ["Ops", ANN]).scopes_by_project() == {}


@pytest.mark.parametrize(
    "table", ["addresses = ['example.com']", "addresses = ['*']", "scopes = ['ingest']", "scopes = []"]
)
def test_a_role_that_cannot_work_is_refused(roles, table):
    roles(table)
    with pytest.raises(CheckreinError, match=r"sign_in\.roles\.r0"):
        _ = current_workspace().settings


def test_a_provider_without_tls_is_refused(monkeypatch):
    monkeypatch.setenv("CHECKREIN_SIGN_IN__ISSUER", "http://localhost.example.com")
    with pytest.raises(CheckreinError, match="https://"):
        _ = current_workspace().settings


def test_each_decision_needs_its_scope_and_bears_the_address(roles):
    register()
    rollout, waiting = use(Rollouts).start("support@1.1.0", RolloutPlan()).rollout, shop().run("Refund order 7")
    store(Run(RunInfo("run", ["ok"], time.time_ns()), [Trial("c", 0, {"ok": 1}, input="Q?", output="A.")]))
    draw_sample("check", ["run"])
    roles(f"addresses = ['{ANN}']")
    review, label, rollouts = (signed_in(person(), page=page) for page in ("review", "label", "rollouts"))
    assert f"Signed in as {ANN}" in review.text
    assert f"needs a role with the scope approve, and {ANN} has only read" in review.press("Approve").text

    roles(f"addresses = ['{ANN}']\nscopes = ['approve']")
    review.press("Approve")
    label.press("Pass")
    assert "needs a role with the scope admin" in rollouts.press("Yes, roll back").text
    roles(f"addresses = ['{ANN}']\nscopes = ['admin']")
    rollouts.press("Yes, roll back")

    assert use(TaskAdmin).task(waiting.trace_id).decided[0].decision.by == ANN
    assert use(SampleLog).load("check")[1][0].labelled_by == ANN
    assert use(Rollouts).status(rollout.id).decisions[-1].by == ANN
    assert [event.actor for event in use(AuditLog).events() if event.kind == "approval.approved"] == [ANN]


def test_a_role_opens_only_its_project(roles, project):
    shop().run("Refund order 7")
    roles(f"addresses = ['{ANN}']\nproject = 'shop'")
    assert "the project shop, which does not exist" in signed_in(person()).text
    use(Projects).create("shop")
    secret = Keys(project_workspace("shop")).create("bob", ["read"])[1]
    page = signed_in(person(), page="review")
    assert "No tool call waits" in page.text and "project=shop" in page.html
    assert "has no role in the project default" in signed_in(person(), page="review", project="default").text
    assert "the key is for another" in View(project="default").fill("API key", secret).press("Sign in").text

    roles(f"addresses = ['{ANN}']")
    page.app.session_state["typed"] = "for the shop"
    del page.app.query_params["project"]  # as when she opens an address that names no project
    page.app.run()
    assert "asks to call refund" in page.text and "typed" not in page.app.session_state


def test_broken_settings_are_not_shown_to_a_stranger_and_keys_still_sign_in(roles):
    secret = use(Keys).create("bob", ["read"])[1]
    roles("addresses = ['private-name']")
    page = View(page="prompts")
    assert "settings have an error" in page.text and "private-name" not in page.text
    assert "Signed in as the key bob" in page.fill("API key", secret).press("Sign in").text


def test_no_page_has_a_download_that_a_signed_in_visitor_would_be_refused():
    sources = (CHECKOUT / "dashboard").rglob("*.py")
    assert [path.name for path in sources if ".download_button(" in path.read_text(encoding="utf-8")] == [
        "downloads.py"
    ]
