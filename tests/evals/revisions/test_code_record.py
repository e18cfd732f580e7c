"""What a run records about its code, and when that refuses a resume."""

import importlib.metadata
import sys

import pytest

from checkrein.core import CheckreinError
from checkrein.evals import compare, evaluate
from support.commands import checkrein
from support.repositories import commit, write

AGENT = "def answer(text):\n    return text\n"
CASES = "input,expected\na,a\n"
PROMPT = "---\nname: support\n---\nBe brief.\n"


def echo(text):
    return text


def run(**options):
    return evaluate(echo, "cases.csv", **options)


def test_a_run_records_its_commit_its_changes_and_its_packages(backend):
    first = commit({"agent.py": AGENT, "cases.csv": CASES})
    clean = run(name="clean")
    write({"agent.py": AGENT + "# edited\n"})
    edited = run(name="edited")

    assert (clean.info.code.commit, clean.info.code.changed) == (first, False)
    assert (edited.info.code.commit, edited.info.code.changed) == (first, True)
    assert clean.info.code.packages["pydantic"] == importlib.metadata.version("pydantic")
    assert f"commit {first[:7]} with changes" in str(edited)
    assert f"{first[:7]} for clean, and {first[:7]} with changes for edited" in str(compare(clean, edited))
    assert f"{first[:7]} with changes" in checkrein("runs").stdout


@pytest.mark.parametrize("in_git", [True, False])
@pytest.mark.parametrize("name", ["agent.py", "tools/new.py", "system_prompt.txt"])
def test_resume_refuses_other_code(in_git, name):
    (commit if in_git else write)({"agent.py": AGENT, "cases.csv": CASES})
    run()
    write({name: "changed = 1\n"})

    with pytest.raises(CheckreinError, match="cannot be resumed, because the code has changed"):
        run(resume=True, repeats=2)


@pytest.mark.parametrize("in_git", [True, False])
def test_logs_reports_and_a_commit_of_the_same_files_are_no_other_code(in_git):
    (commit if in_git else write)({"cases.csv": CASES})
    write({"agent.py": AGENT})
    run()
    write({"agent.log": "x", "report.md": "x", "main.json": "{}", ".venv/lib/x.py": "x"})
    if in_git:
        commit({"agent.py": AGENT})

    assert len(run(resume=True, repeats=2).trials) == 2


def test_new_cases_and_new_versions_of_the_prompt_under_test_are_no_other_code():
    def asks(text):
        from checkrein.versions import get_prompt

        return get_prompt("support").template

    commit({"agent.py": AGENT, "cases.csv": CASES, "prompts/a.md": PROMPT})
    before = evaluate(asks, "cases.csv", prompt="prompts/a.md")
    commit({"cases.csv": CASES + "b,b\n", "prompts/b.md": PROMPT + "More.\n"})
    same = evaluate(asks, "cases.csv", prompt="prompts/a.md")
    commit({"prompts/c.md": PROMPT.replace("support", "billing")})
    other = evaluate(asks, "cases.csv", prompt="prompts/a.md")

    assert before.info.code.is_same(same.info.code)
    assert not before.info.code.is_same(other.info.code)


def test_resume_refuses_another_version_of_a_package(tmp_path_factory, monkeypatch):
    write({"cases.csv": CASES})
    packages = tmp_path_factory.mktemp("packages")
    monkeypatch.setattr(sys, "path", [*sys.path, str(packages)])
    (packages / "shop_client-1.0.dist-info").mkdir()
    run()
    (packages / "shop_client-1.0.dist-info").rename(packages / "shop_client-2.0.dist-info")

    with pytest.raises(CheckreinError, match=r"packages have changed \(shop-client 1.0 to 2.0\)"):
        run(resume=True)
