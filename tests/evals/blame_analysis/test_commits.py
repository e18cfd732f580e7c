"""`blame` over git revisions: the commit, and then its file or prompt part."""

import asyncio
import random

import pytest

from checkrein.core import CheckreinError
from checkrein.evals import blame, evaluate
from checkrein.evals.blame_analysis import CommitSearch, Part
from support.in_process import checkrein, checkrein_json
from support.model_server import calls
from support.repositories import commit, fingerprints, git, write

CASES = [{"id": str(number), "input": "x", "expected": "good"} for number in range(3)]
COMMAND = "cmd:sh agent.sh"
AGENT = {"agent.sh": ". ./tools.sh; word", "tools.sh": "word() { echo good; }"}
BROKEN = {"tools.sh": "word() { echo bad; }"}


def harmless(count, name="notes"):
    return [commit({f"{name}.txt": str(number)}) for number in range(count)]


def blame_revisions(old, new=".", **options):
    return blame(*evaluate(COMMAND, CASES, rev=[old, new], **options))


def names(found):
    return [part.name for culprit in found.culprits for part in culprit.parts]


@pytest.mark.slow
def test_of_sixteen_commits_the_one_that_breaks_a_tool_is_named_with_its_file(model_server):
    agent = """
        import httpx, json, os, tools
        client = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"])
        def answer(text):
            request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}
            [call] = client.post("chat/completions", json=request).json()["choices"][0]["message"]["tool_calls"]
            return getattr(tools, call["function"]["name"])(**json.loads(call["function"]["arguments"]))
    """
    tools = "def total(cents):\n    return f'${cents / 100:.2f}'\n"
    cases = "input,expected\n" + "".join(f"{cents},${cents / 100:.2f}\n" for cents in range(100, 700, 25))
    model_server.respond = lambda request: calls(("total", {"cents": int(request["messages"][0]["content"])}))
    commit({"agent.py": agent, "tools.py": tools, "cases.csv": cases})
    git("switch", "--create", "feature")
    harmless(10)
    culprit = commit({"tools.py": tools.replace("/ 100", "// 100"), "notes.txt": "faster"}, "Use whole numbers")
    harmless(5)
    before = fingerprints()

    compared = checkrein("eval", "agent.py:answer", "--dataset", "cases.csv", "--rev", "main", "--rev", ".")
    found = checkrein("blame", "main", "working-tree").stdout

    assert "working-tree is worse than main" in compared.stdout
    assert f"because of commit {culprit[:7]} (Use whole numbers), in tools.py." in found
    assert "cents // 100" in found
    assert fingerprints() == before


@pytest.mark.slow
def test_commits_that_cannot_run_are_skipped_and_files_that_belong_together_are_reverted_together():
    start = commit(AGENT)
    commit({"tools.sh": "word() { exit 1; }"}, "Crash")
    commit(AGENT | {"notes.txt": ""}, "Fix the crash")
    culprit = commit({"agent.sh": ". ./tools.sh; say", "tools.sh": "say() { echo bad; }", "notes.txt": "x"})

    found = blame_revisions(start)

    assert (found.commit, names(found)) == (culprit, ["agent.sh", "tools.sh"])


@pytest.mark.slow
def test_a_cause_among_commits_that_cannot_run_is_given_as_a_range():
    start = commit(AGENT)
    commits = [commit({"tools.sh": "word() { exit 1; }"}), commit(BROKEN)]
    harmless(1)

    found = blame_revisions(start)

    assert (found.commit, found.to_dict()["commits"]) == (None, commits)
    assert "because the target cannot run at the commits between" in str(found)


def test_a_commit_is_found_inside_a_merged_branch():
    commit(AGENT)
    git("switch", "--create", "feature")
    harmless(1, "a")
    culprit = commit(BROKEN)
    harmless(1, "b")
    git("switch", "main")
    [start] = harmless(1)
    git("merge", "--no-ff", "-m", "Merge", "feature")

    assert blame_revisions(start).commit == culprit


@pytest.mark.slow
def test_a_branch_that_lacks_a_fix_is_told_so():
    commit(AGENT | BROKEN)
    git("branch", "feature")
    fix = commit(AGENT, "Fix the word")
    git("switch", "feature")
    harmless(2)

    assert f"because of the lack of commit {fix[:7]} (Fix the word), in tools.sh" in blame_revisions("main").summary


@pytest.mark.slow
@pytest.mark.parametrize("front_matter", ["", "---\nname: support\nmodel: gpt-4o\n---\n"])
def test_a_paragraph_is_found_in_changes_that_are_not_committed(front_matter):
    agent = "grep -q 'Be exact' && echo good || echo bad"
    commit({"agent.sh": agent, "support.md": front_matter + "Be kind.\n\nBe exact.\n\nBe brief.\n"})
    write({"support.md": front_matter + "Be very kind.\n\nBe vague.\n\nBe brief.\n", "new.sh": "true"})
    before = fingerprints()

    found = blame_revisions("main", prompt="support.md")

    assert (found.commit, names(found)) == (".", ["paragraph 2 of support.md"])
    assert fingerprints() == before


@pytest.mark.slow
def test_runs_made_one_after_the_other_are_blamed_too_unless_their_code_is_gone(backend):
    commit(AGENT)
    evaluate(COMMAND, CASES, name="old")
    culprit = commit(BROKEN)
    evaluate(COMMAND, CASES, name="new")
    write({"agent.sh": "echo bad"})
    evaluate(COMMAND, CASES, name="edited")
    git("checkout", "agent.sh")

    assert checkrein_json("blame", "old", "new", "--target", COMMAND, "--scorer", "exact")["commit"] == culprit
    with pytest.raises(CheckreinError, match=r"edited ran with changes to .* that were not committed"):
        blame("old", "edited", target=COMMAND, scorer="exact")


def test_a_loss_that_the_commits_do_not_cause_blames_none(monkeypatch):
    start = commit({"agent.sh": "echo ${WORD:-good}"})
    old = evaluate(COMMAND, CASES, rev=start)
    harmless(2)
    monkeypatch.setenv("WORD", "bad")

    found = blame(old, evaluate(COMMAND, CASES, rev="."))

    assert found.commit is None and "its cause is outside the repository" in found.summary


class Line:
    def merged_route(self, good, bad):
        return []

    def describe(self, route):
        return route[1:], Part(route[-1], None, "")


def simulated_search(seed, before, after):
    """Search 16 commits, at one of which the pass rate goes from `before` to `after`. Return it and what was named."""
    chance = random.Random(seed)
    culprit = chance.randint(1, 16)

    async def run_commits(step, commits, trials):
        rates = [after if int(commit) >= culprit else before for commit in commits]
        return [
            {case: [float(chance.random() < r) for _ in range(trials.count(case))] for case in dict.fromkeys(trials)}
            for r in rates
        ]

    search = CommitSearch([*map(str, range(17))], Line(), run_commits, 400)
    asyncio.run(search.run([*map(str, range(12))]))
    assert search.trials_left >= 0
    return str(culprit), search.commits[0] if search.is_confirmed else None


@pytest.mark.parametrize(
    ("before", "after", "least_found"), [(0.5, 0.5, 0), (0.9, 0.9, 0), (0.95, 0.1, 0.95), (0.9, 0.4, 0.6)]
)
def test_a_harmless_commit_is_blamed_at_most_one_time_in_forty(before, after, least_found):
    results = [simulated_search(seed, before, after) for seed in range(200)]
    right = sum(named == culprit and before != after for culprit, named in results)
    wrong = sum(named is not None for _, named in results) - right
    print(f"{before} to {after}: {right} right and {wrong} wrong in {len(results)}")

    assert wrong <= 0.025 * len(results)
    assert right >= least_found * len(results)
