"""`eval --rev` and `--python`, in real repositories and with real processes."""

import os
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from checkrein.core import CheckreinError
from checkrein.core.backend import use
from checkrein.evals import compare, evaluate, load_run
from checkrein.tracing.store import load_trace
from checkrein.versions import PromptRegistry, read_prompt_file
from support.commands import CHECKREIN, checkrein, checkrein_json
from support.model_server import calls, failure
from support.outside import CHECKOUT, absent, program
from support.repositories import commit, fingerprints, git, write

CASES = [{"id": str(number), "input": str(number), "expected": "old"} for number in range(12)]
ONE = CASES[:1]
TOOLS = CHECKOUT / ".tools"
slow = pytest.mark.slow


def returning(expression, imports=""):
    return f"{imports}\ndef answer(text):\n    return {expression}\n"


def outputs(runs):
    return [run.trials[0].output or run.trials[0].error for run in runs]


def environment(folder, *paths):
    """Make an environment that also has this one's packages, and `paths` as an editable install adds them."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "paths.pth").write_text("\n".join(map(str, [sysconfig.get_path("purelib"), *paths])))
    return packages


def test_two_revisions_take_turns_in_processes_of_their_own_and_leave_the_checkout_alone(backend, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "order"
    agent = f"""
        import os, tools
        def answer(text):
            print("noise"); os.write(1, b"more noise")
            with open({str(log)!r}, "a") as file:
                print(text, tools.WORD, os.getpid(), os.getcwd(), file=file)
            return tools.WORD
    """
    main = commit({"agent.py": agent, "tools.py": "WORD = 'old'", "checks.py": "def score(output): return 0.5"})
    write({"tools.py": "WORD = 'new'", "checks.py": "def score(output): return output == 'old'"})
    before = fingerprints()

    old, new = evaluate("agent.py:answer", CASES, rev=["main", "."], scorers="checks.py:score", concurrency=1)

    assert fingerprints() == before
    assert (old.name, new.name, compare(old, new).verdict) == ("main", "working-tree", "worse")
    assert (old.scores["score"].mean, new.scores["score"].mean) == (1, 0)
    assert [(run.info.code.commit, run.info.code.changed) for run in (old, new)] == [(main, False), (main, True)]
    lines = [line.split() for line in log.read_text().splitlines()]
    assert [line[:2] for line in lines[:4]] == [["0", "old"], ["0", "new"], ["1", "new"], ["1", "old"]]
    assert len({line[2] for line in lines} - {str(os.getpid())}) == 2
    assert not Path(lines[0][3]).exists()
    assert [trial.warm_up for trial in old.trials] == [True] + [False] * 11
    assert (old.trials[1].stalled_ms is not None) == Path("/proc/self/schedstat").exists()
    latency = compare(old, new).metrics[-1]
    assert (latency.name, latency.cases, latency.missing_baseline) == ("latency", 11, 0)
    assert load_trace(old.trials[0].trace_id).output == "old"


@slow
def test_an_edit_to_a_registered_prompts_file_is_not_ignored():
    prompt = "---\nname: support\nversion: 1.0.0\n---\n"
    agent = returning("get_prompt('support@production').render()", "from checkrein.harness import get_prompt")
    reader = returning("open('support.md').read()[-3:]")
    commit({"agent.py": agent, "reader.py": reader, "support.md": prompt + "old"})
    registered = read_prompt_file(Path("support.md"))
    write({"support.md": prompt + "new"})
    assert outputs(evaluate("reader.py:answer", ONE, rev=["main", "."])) == ["old", "new"]

    use(PromptRegistry).add(registered)
    use(PromptRegistry).label("support@1.0.0", "production")
    with pytest.raises(CheckreinError, match=r"differ in support\.md.*Add --prompt support\.md"):
        evaluate("agent.py:answer", ONE, rev=["main", "."])
    assert outputs(evaluate("agent.py:answer", ONE, rev=["main", "."], prompt="support.md")) == ["old", "new"]


@slow
def test_an_agent_is_priced_exactly_with_the_prompt_file_and_the_tools_of_each_revision(model_server):
    agent = """
        from checkrein.harness import Agent, tool
        @tool
        def refund(order: int) -> str:
            "Refund an order."
            return "refunded"
        agent = Agent("support", prompt="support", tools=[refund])
    """
    prompt = "---\nname: support\nmodel: openai-chat:gpt-4o-mini\n---\n"
    commit({"agent.py": agent, "support.md": prompt + "old", "fakes.py": "def refund(order): return 'old fake'"})
    write({"support.md": prompt + "new", "fakes.py": "def refund(order): return 'fake'"})

    def respond(request):
        first, last = request["messages"][0]["content"], request["messages"][-1]
        return f"{first} {last['content']}" if last["role"] == "tool" else calls(("refund", {"order": 1}))

    model_server.respond = respond
    options = {"rev": ["main", "."], "prompt": "support.md"}

    with pytest.raises(CheckreinError, match=r"In main: The agent support has tools that write.*--allow refund"):
        evaluate("agent.py:agent", ONE, **options)
    runs = evaluate("agent.py:agent", ONE, stand_ins={"refund": "fakes.py:refund"}, **options)

    assert outputs(runs) == ["old fake", "new fake"]
    tokens = sum(usage["prompt_tokens"] * 0.15 + usage["completion_tokens"] * 0.6 for usage in model_server.reported)
    assert sum(run.cost.total_usd for run in runs) == pytest.approx(tokens / 1e6)


@slow
def test_overrides_outages_and_a_simulated_user_cross_to_the_process(model_server):
    agent = """
        import openai
        client = openai.OpenAI(max_retries=0)
        def answer(text, history):
            messages = [*history, {"role": "user", "content": text}]
            return client.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.content
    """
    commit({"agent.py": agent})

    def respond(request):
        if request["model"] == "gpt-4.1":
            return ["one", "two", "[GOAL MET]"][sum(each["role"] == "assistant" for each in request["messages"])]
        last = request["messages"][-1]["content"]
        return failure(503) if last == "down" else f"{request['model']} {len(request['messages'])}"

    model_server.respond = respond
    cases = [{"id": "goal", "goal": "Get help."}, {"id": "down", "input": "down"}]

    run = evaluate("agent.py:answer", cases, rev="main", model="gpt-4o-mini", user_model="openai-chat:gpt-4.1")

    talk, down = run.cases["goal"][0], run.cases["down"][0]
    assert [(turn["input"], turn["output"]) for turn in talk.turns] == [
        ("one", "gpt-4o-mini 1"),
        ("two", "gpt-4o-mini 3"),
    ]
    assert len(load_trace(talk.trace_id).model_calls) == 2
    assert (talk.ending, down.outcome) == ("goal_met", "missing")


def test_what_a_revision_writes_to_an_ignored_folder_reaches_no_other_revision(capsys):
    agent = """
        from pathlib import Path
        def answer(text):
            saved = Path("index/answer")
            saved.exists() or saved.write_text(Path("index/start").read_text() + "WORD")
            return saved.read_text()
    """
    commit({"agent.py": agent.replace("WORD", "old"), ".gitignore": "index/\nweights/\n"})
    write({"agent.py": agent.replace("WORD", "new"), "index/start": "the ", "weights/model": ""})
    os.mkfifo("index/pipe")
    os.truncate("weights/model", 513 << 20)  # a sparse file, which takes no space

    assert outputs(evaluate("agent.py:answer", ONE, rev=["main", "."])) == ["the old", "the new"]
    assert Path("index/answer").read_text() == "the new"
    assert "if main writes to them, it changes your own files: weights" in " ".join(capsys.readouterr().err.split())


@slow
@pytest.mark.parametrize("install", ["path", "finder", "copy"])
def test_an_installed_project_is_imported_from_the_revision(install, project, tmp_path_factory, monkeypatch):
    agent = returning("shop.WORD + open('.env').read() + open('data/words').read()", "import shop")
    commit({"app/agent.py": agent, "libs/src/shop/__init__.py": "WORD = 'old'", ".gitignore": "data/\n"})
    write({"libs/src/shop/__init__.py": "WORD = 'new'", "app/.env": " key", "app/data/words": " data"})
    folder, source = tmp_path_factory.mktemp("environment"), project / "libs/src"
    packages = environment(folder, *[source] * (install == "path"))
    if install == "finder":
        finder = f"""
            import importlib.machinery, sys
            class Finder:
                def find_spec(name, path=None, target=None):
                    return importlib.machinery.PathFinder.find_spec(name, [{str(source)!r}]) if name == "shop" else None
            sys.meta_path.append(Finder)
        """
        write({"shop_finder.py": finder, "shop.pth": "import shop_finder"}, packages)
    if install == "copy":
        origin = f'{{"url": "{source.parent.as_uri()}", "dir_info": {{}}}}'
        write({"shop/__init__.py": "WORD = 'copy'", "shop-1.0.dist-info/direct_url.json": origin}, packages)
    monkeypatch.chdir("app")

    assert outputs(evaluate("agent:answer", ONE, rev=["main", "."], python=folder)) == ["oldkeydata", "newkeydata"]


@slow
def test_an_environment_needs_only_the_sdk(model_server, tmp_path_factory):
    if not (TOOLS / "sdk" / "ready").exists():
        absent("needs the dependencies of checkrein-sdk alone: run `make .tools/sdk/ready`")
    agent = """
        import importlib.util
        from checkrein.harness import get_prompt, tool
        @tool(effect="read")
        def look(text: str) -> str:
            "Look it up."
            return f"{get_prompt('support').template} {importlib.util.find_spec('duckdb')}"
        def answer(text):
            return look(text)
    """
    write({"agent.py": agent, "support.md": "---\nname: support\n---\nHello", "cases.csv": "input\nhi\n"})
    arguments = "eval", "agent.py:answer", "--dataset", "cases.csv", "--prompt", "support.md", "--python"
    bare = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare], check=True)

    run = load_run(checkrein_json(*arguments, TOOLS / "sdk/bin/python")["name"])

    assert outputs([run]) == ["Hello None"]
    assert [span.name for span in load_trace(run.trials[0].trace_id).tool_calls] == ["look"]
    assert "checkrein-sdk" in run.info.code.packages and "duckdb" not in run.info.code.packages
    assert "in an environment that has checkrein-sdk" in checkrein(*arguments, bare, status=2).stderr


@slow
def test_scorers_read_the_deps_and_the_answers_of_the_other_process():
    agent = """
        import dataclasses
        @dataclasses.dataclass
        class Reply:
            city: str
        def answer(text, deps):
            deps.execute("INSERT INTO refunds VALUES (?)", [text])
            return Reply("Paris")
    """
    commit({"agent.py": agent})
    checks = """
        import sqlite3
        def setup(case):
            database = sqlite3.connect(":memory:", check_same_thread=False)
            database.execute("CREATE TABLE refunds (id)")
            yield database
            database.close()
        def refunded(input, output, deps):
            return [*deps.execute("SELECT * FROM refunds")] == [(input,)] and output.city == "Paris"
    """
    write({"shop_checks.py": checks})

    run = evaluate(
        "agent.py:answer", CASES[:3], rev="main", setup="shop_checks.py:setup", scorers="shop_checks.py:refunded"
    )

    assert [(trial.scores, trial.output) for trial in run.trials] == [({"refunded": 1}, {"city": "Paris"})] * 3


@slow
@pytest.mark.parametrize(
    ("fault", "error"),
    [("os._exit(7)", "exited with the status 7"), ("time.sleep(600)", "exceeded the time limit of 3 s")],
)
def test_a_crash_or_a_hang_fails_only_its_own_trial(fault, error):
    agent = f"""
        import asyncio, os, time
        async def answer(text):
            await asyncio.sleep(0.1 if text == "2" else 0.3)
            if text == "2":
                {fault}
            return "old"
    """
    commit({"agent.py": agent})

    run = evaluate("agent.py:answer", CASES[:5], rev="main", timeout=3)

    assert [trial.outcome for trial in run.trials] == ["completed", "completed", "failed", "completed", "completed"]
    assert error in run.trials[2].error


@slow
def test_ctrl_c_keeps_the_running_trials_and_resume_refuses_a_moved_branch(tmp_path_factory):
    signs = tmp_path_factory.mktemp("signs")
    agent = f"""
        import os, pathlib, time
        def answer(text):
            pathlib.Path({str(signs)!r}, str(os.getpid())).write_text(os.getcwd())
            while not os.path.exists({str(signs.parent / "go")!r}):
                time.sleep(0.01)
            return "old"
    """
    commit({"agent.py": agent, "cases.csv": "input,expected\na,old\nb,old\nc,old\n"})
    arguments = ["eval", "agent.py:answer", "--dataset", "cases.csv", "--rev", "main", "--concurrency", "1"]
    with subprocess.Popen(
        [CHECKREIN, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        while not any(signs.iterdir()):
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        assert any("Finishing 1 running trial" in line for line in process.stderr)
        (signs.parent / "go").touch()
        process.communicate()

    [sign] = signs.iterdir()
    assert [trial.outcome for trial in load_run("main").trials] == ["completed", "missing", "missing"]
    assert not Path(sign.read_text()).exists()
    with pytest.raises(ProcessLookupError):
        os.kill(int(sign.name), 0)
    commit({"tools.py": ""})
    assert "main cannot be resumed, because the code has changed" in checkrein(*arguments, "--resume", status=2).stderr
    git("reset", "--hard", "HEAD~")
    write({"agent.py": "broken"})
    assert checkrein_json(*arguments, "--resume")["scores"]["exact"]["mean"] == 1


def test_a_command_runs_in_each_revision_with_its_submodule_in_a_shallow_clone(tmp_path_factory, monkeypatch):
    library, origin, clone = (tmp_path_factory.mktemp(name) for name in ("library", "origin", "clone"))
    commit({"word": "old"}, folder=library)
    commit({"agent.sh": "cat library/word"}, folder=origin)
    git("submodule", "add", library, "library", cwd=origin)
    git("commit", "-m", "Add the library", cwd=origin)
    commit({"word": "new"}, folder=origin / "library")
    git("push", library, "HEAD:refs/heads/later", cwd=origin / "library")
    git("commit", "-am", "Update the library", cwd=origin)
    git("clone", "--depth=2", "--recurse-submodules", origin.as_uri(), clone)
    monkeypatch.chdir(clone)
    before = fingerprints()

    runs = evaluate("cmd:sh agent.sh", ONE, rev=["HEAD~1", "."])

    assert outputs(runs) == ["old", "new"]
    assert fingerprints() == before
    with pytest.raises(CheckreinError, match=r"no revision 'HEAD~2'.*shallow.*fetch-depth: 0"):
        evaluate("cmd:sh agent.sh", ONE, rev="HEAD~2")


def test_a_node_workspace_package_comes_from_the_revision_and_a_build_never_from_the_working_tree():
    program("node")
    agent = "console.log(require('@shop/words') + require('installed'))"
    commit({"agent.js": agent, "words/index.js": "module.exports = 'old'", ".gitignore": "node_modules/\ndist/\n"})
    write({"words/index.js": "module.exports = 'new'", "dist/agent.js": agent})
    write({"node_modules/installed/index.js": "module.exports = '!'", "node_modules/@shop/.keep": ""})
    Path("node_modules/@shop/words").symlink_to("../../words")

    runs = evaluate("cmd:node agent.js", ONE, rev=["main", "."])

    assert outputs(runs) == ["old!", "new!"]
    assert not runs[0].info.code.changed
    with pytest.raises(CheckreinError, match=r"main has no file dist/agent.js"):
        evaluate("cmd:node dist/agent.js", ONE, rev=["main", "."])


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("agent.py:answer", {"rev": "nowhere"}, "has no revision 'nowhere'"),
        ("agent.py:answer", {"rev": "--output=x"}, "has no revision '--output=x'"),
        ("agent.py:answer", {"python": "nowhere/python"}, "there is no such interpreter"),
        ("agent.py:answer", {"rev": "main", "python": ["a", "b"]}, "one for each --rev"),
        ("new.py:answer", {"rev": "main"}, "In main: new.py: there is no such file"),
        (lambda text: text, {"rev": "main"}, "another process imports the target"),
        ("http://127.0.0.1:9/chat", {"rev": "main"}, "cannot choose the code behind an HTTP address"),
        ("cmd:sh agent.sh", {"python": sys.executable}, "--python applies to a Python target"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(target, options, message):
    commit({"agent.py": returning("text")})
    write({"new.py": returning("text")})

    with pytest.raises(CheckreinError, match=message):
        evaluate(target, ONE, **options)


def test_revisions_need_a_repository():
    with pytest.raises(CheckreinError, match="Revisions need a git repository"):
        evaluate("agent.py:answer", ONE, rev="main")
