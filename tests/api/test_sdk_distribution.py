"""checkrein-sdk, built from this checkout and run in an environment that has only its dependencies."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing.store import Store, load_trace
from checkrein.versions import control_lock
from support.commands import checkrein
from support.outside import CHECKOUT, absent
from support.server import Server, eventually
from support.traffic import register

TOOLS = CHECKOUT / ".tools"
CANARY = """
    from checkrein import tracing
    from checkrein.harness import get_prompt

    for n in range(40):
        with tracing.task("support", user=f"user {n}"):
            print(get_prompt("support@production").version)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


class SdkEnvironment:
    def __init__(self, source, folder):
        self.folder = shutil.copytree(source, folder, symlinks=True)
        self.interpreter = folder / "bin" / "python"

    def python(self, source, **options):
        return run(self.interpreter, "-c", textwrap.dedent(source), **options)

    def uv(self, *arguments):
        run(TOOLS / "uv/bin/uv", "pip", *arguments, "--offline", "--no-cache", "--python", self.interpreter)

    def pip(self, *arguments):
        run(TOOLS / "uv/bin/pip", "--python", self.interpreter, "--disable-pip-version-check", *arguments)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Build both wheels. That of checkrein-sdk comes from its source distribution, with no checkout around it."""
    source, out = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("wheels")
    ignore = shutil.ignore_patterns("__pycache__", ".*", "build", "*.egg-info")
    for name in ("sdk", *(marker.parent.name for marker in CHECKOUT.glob("*/py.typed"))):
        shutil.copytree(CHECKOUT / name, source / name, ignore=ignore)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)

    def build(kind, folder):
        run(sys.executable, "-c", f"import setuptools.build_meta as b; b.build_{kind}({str(out)!r})", cwd=folder)

    build("wheel", source)
    build("sdist", source / "sdk")
    [archive] = out.glob("*.tar.gz")
    run("tar", "-xf", archive, "-C", out)
    build("wheel", out / archive.name.removesuffix(".tar.gz"))
    return {wheel.name.partition("-")[0]: wheel for wheel in out.glob("*.whl")}


@pytest.fixture(scope="module")
def sdk(request, tmp_path_factory):
    if not (TOOLS / "sdk" / "ready").exists():
        absent("needs the dependencies of checkrein-sdk alone: run `make .tools/sdk/ready`")
    environment = SdkEnvironment(TOOLS / "sdk", tmp_path_factory.mktemp("sdk") / "env")
    wheel = request.getfixturevalue("wheels")["checkrein_sdk"]
    environment.uv("install", "--no-index", "--reinstall-package", "checkrein-sdk", wheel)
    return environment


def test_the_two_distributions_agree_and_the_full_one_needs_no_index():
    full, light = (tomllib.loads((CHECKOUT / f / "pyproject.toml").read_text())["project"] for f in (".", "sdk"))
    assert (light["version"], light["requires-python"]) == (full["version"], full["requires-python"])
    assert {line.replace("-proto-http", "") for line in light["dependencies"]} <= set(full["dependencies"])
    assert not [line for line in full["dependencies"] if line.startswith("checkrein")]


@pytest.mark.slow
def test_it_installs_at_most_35_packages_and_50_megabytes(sdk):
    sdk.python("import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('purelib'), quiet=2)")
    names = {path.name.partition("-")[0].lower() for path in sdk.folder.glob("lib/*/site-packages/*.dist-info")}
    assert "checkrein_sdk" in names and len(names) <= 35
    assert not names & {"checkrein", "duckdb", "pyarrow", "pandas", "grpcio", "streamlit"}
    assert sum(path.lstat().st_size for path in sdk.folder.rglob("*")) <= 50e6


@pytest.mark.slow
def test_an_agent_is_traced_and_gets_its_prompt(sdk, backend):
    register()
    Path("draft.md").write_text("---\nmodel: gpt-4.1\n---\nHello, {{ name }}.")
    done = sdk.python("""
        import asyncio
        from opentelemetry import trace
        from checkrein import tracing
        from checkrein.harness import get_prompt, tool

        tracing.init()

        @tool(effect="read")
        def find(order: int) -> dict:
            return {"order": order, "photo": "data:image/png;base64," + "QUJD" * 9000}

        @tool
        async def refund(order: int) -> str:
            raise ValueError("too late")

        assert get_prompt("draft.md").render(name="Ann") == "Hello, Ann."
        with tracing.task("support", input="My key is sk-" + "a1B2" * 12, user="ann") as task:
            task.output = get_prompt("support@production").render()
            usage = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 0}
            chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4.1"} | usage
            trace.get_tracer("app").start_span("chat", attributes=chat).end()
            assert find(7)["order"] == 7
            try:
                asyncio.run(refund(7))
            except ValueError:
                tracing.score("resolved", 0)
        assert tracing.flush()
        print(task.trace_id)
    """)
    assert done.stderr == ""
    trace = load_trace(done.stdout.strip())
    assert (trace.output, trace.cost_usd) == ("Old.", pytest.approx(0.002))
    assert [span.facts["tool"] for span in trace.spans if span.kind == "tool"] == ["find", "refund"]
    assert "a1B2" not in trace.input
    assert trace.scores == {"resolved": 0}


@pytest.mark.slow
def test_a_model_call_is_recorded_with_the_applications_own_client(sdk, model_server):
    for name in ("httpx", "httpcore", "h11", "anyio"):
        Path(name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
    done = sdk.python(f"""
        import httpx
        from checkrein import tracing

        tracing.init()
        with tracing.task("support") as task:
            body = {{"model": "gpt-4.1", "messages": [{{"role": "user", "content": "Hi"}}]}}
            httpx.post("{model_server.url}/chat/completions", json=body)
        assert tracing.flush()
        print(task.trace_id)
    """)
    assert load_trace(done.stdout.strip()).cost_usd == pytest.approx((100 * 2 + 20 * 8) / 1e6)


@pytest.mark.slow
def test_a_burst_loses_no_span_even_without_a_flush(sdk, backend):
    done = sdk.python("""
        from concurrent.futures import ThreadPoolExecutor
        from opentelemetry import trace
        from checkrein import tracing

        tracing.init()
        tracer = trace.get_tracer("app")

        def work(number):
            with tracing.task("burst") as task:
                for step in range(999):
                    tracer.start_span("step", attributes={"text": f"{number} {step} " * 20}).end()
            return task.trace_id

        print(*ThreadPoolExecutor(8).map(work, range(10)))
    """)
    assert done.stderr == ""
    use(Store).compact()
    assert [len(load_trace(trace_id).spans) for trace_id in done.stdout.split()] == [1000] * 10


@pytest.mark.slow
def test_a_name_of_the_full_package_says_what_to_install(sdk):
    done = sdk.python("""
        from checkrein.core import CheckreinError
        from checkrein.harness import *

        for line in (
            "from checkrein import evals",
            "import checkrein.rollouts",
            "from checkrein.evals.scorers import Scorer",
            "from checkrein.harness import Agent",
            "from checkrein.harness import replay",
        ):
            try:
                exec(line)
            except ImportError as error:
                print(isinstance(error, CheckreinError), error)
    """)
    needs = "needs the full package, and only checkrein-sdk is installed. Run `pip install checkrein`."
    names = ("evals", "rollouts", "evals", "harness.Agent", "harness.replay")
    assert done.stdout.splitlines() == [f"True checkrein.{name} {needs}" for name in names]


@pytest.mark.slow
def test_a_canary_gives_no_arm_until_a_server_controls_it(sdk, project, monkeypatch):
    monkeypatch.delenv("CHECKREIN_ROLLOUTS__AUTO_CONTROL")
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan(mode="canary", shares=[0.5]))
    done = sdk.python(CANARY)
    assert set(done.stdout.split()) == {"1.0.0"} and done.stderr.count("gives no task an arm") == 1
    assert not use(Rollouts).status("support").has_open_tasks
    assert "only checkrein-sdk" in " ".join(checkrein("rollout", "status", "support").stdout.split())
    assert "Tasks got no arm" in json.loads(checkrein("rollout", "status", "support", "--json").stdout)["reason"]

    with Server(project) as server:
        eventually(lambda: is_controlled(current_workspace()))
        assert set(sdk.python(CANARY).stdout.split()) == {"1.0.0", "1.1.0"}
        assert "no arm" not in use(Rollouts).status("support").reason
        assert set(sdk.python(CANARY, env=os.environ | server.variables()).stdout.split()) == {"1.0.0", "1.1.0"}
    assert set(sdk.python(CANARY).stdout.split()) == {"1.0.0"}


def is_controlled(workspace):
    try:
        with control_lock(workspace):
            return False
    except TimeoutError:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_either_distribution_can_be_added_upgraded_or_removed_beside_the_other(sdk, wheels, project, installer):
    both = SdkEnvironment(sdk.folder, project / "env")
    manage, flags = (both.pip, ["--no-compile"]) if installer == "pip" else (both.uv, [])

    def install(name):
        manage("install", "--no-index", "--no-deps", "--force-reinstall", *flags, wheels[name])

    def uninstall(name):
        manage("uninstall", name, *["--yes"] * (installer == "pip"))

    def running():
        return both.python("""
            from checkrein import harness, tracing
            from checkrein.harness import get_prompt, tool

            with tracing.task("support"):
                tool(name="one")(lambda: 1)()
            assert tracing.flush()
            if "_checkrein_sdk" in tracing.__file__:
                assert "Agent" not in dir(harness)
                print("sdk")
            else:
                from checkrein import evals
                from checkrein.harness import Budget
                print("full")
        """).stdout.strip()

    install("checkrein")
    assert running() == "full"
    install("checkrein_sdk")
    assert running() == "full"
    uninstall("checkrein")
    assert running() == "sdk"
    install("checkrein")
    uninstall("checkrein_sdk")
    assert running() == "full"


@pytest.mark.slow
def test_it_runs_from_a_target_folder_whose_pth_files_are_not_read(sdk):
    [packages] = sdk.folder.glob("lib/*/site-packages")
    source = "from checkrein import tracing; from checkrein.harness import get_prompt, tool; tracing.init()"
    run(sdk.interpreter, "-S", "-c", source, env=os.environ | {"PYTHONPATH": str(packages)})
