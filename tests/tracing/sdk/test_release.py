"""The release that the SDK records, and the commit of a folder."""

import shutil
import subprocess
import sys

import pytest
from openai import OpenAI

from checkrein import tracing
from checkrein.core.commit import current_commit
from checkrein.tracing.sdk import make_global
from support.judging import command, command_json, read_csv
from support.outside import program
from support.spans import select

AGENT = """
import os
from opentelemetry import trace
from checkrein import tracing

tracing.init()
with tracing.task("support"):
    os.chdir("/")
    os.environ["CHECKREIN_RELEASE"] = "blue"
with trace.get_tracer("app").start_as_current_span("request"):
    pass
"""


def git(folder, *arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    done = subprocess.run([program("git"), "-C", folder, *who, *arguments], capture_output=True, text=True, check=True)
    return done.stdout.strip()


def commit(folder):
    git(folder, "commit", "--allow-empty", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def repository(project):
    git(project, "init", "shop")
    return project / "shop"


def test_the_commit_of_a_folder(repository, project):
    assert current_commit() is current_commit(repository) is None
    first = commit(repository)
    (inner := repository / "src" / "shop").mkdir(parents=True)
    assert current_commit(inner) == first
    git(repository, "pack-refs", "--all")
    assert current_commit(repository) == first
    git(repository, "worktree", "add", "-b", "feature/é", project / "linked")
    second = commit(project / "linked")
    assert (current_commit(repository), current_commit(project / "linked")) == (first, second)
    git(repository, "checkout", "--detach", second)
    assert current_commit(repository) == second
    (repository / ".git" / "HEAD").write_bytes(b"ref: \xff\x00")
    assert current_commit(repository) is None
    shutil.rmtree(repository)
    assert current_commit(project / "linked") is None


@pytest.mark.parametrize("resource", ["", "service.version=1.4"])
def test_the_variable_comes_first_then_the_resource_then_the_commit(repository, monkeypatch, resource):
    head = commit(repository)
    (repository / "agent.py").write_text(AGENT)
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", resource)
    with monkeypatch.context() as without_git:
        without_git.setenv("PATH", "")
        subprocess.run([sys.executable, "shop/agent.py"], check=True)
    releases = {row["name"]: row["release"] for row in select("SELECT name, release FROM spans")}
    assert releases == {"invoke_agent support": "1.4" if resource else head, "request": "blue"}


def test_the_commands_filter_group_and_export_by_release(backend, monkeypatch, model_server):
    make_global()
    monkeypatch.setenv("CHECKREIN_RELEASE", "blue")

    def ask():
        OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])

    tracing.task("support")(ask)()
    tracing.task("support", release="green")(ask)()
    tracing.flush()
    groups = command_json("cost", "--by", "release")["groups"]
    assert {group["key"]: group["llm_calls"] for group in groups} == {"blue": 1, "green": 1}
    (green,) = command_json("traces", "--release", "green")
    assert "release=green" in command("trace", green["trace_id"])
    command("export", "blue.csv", "--table", "traces", "--where", "release=blue")
    assert [row["release"] for row in read_csv("blue.csv")] == ["blue"]
