"""Evaluate and fork an agent from the manual. Call this in a separate process: the agent may enable an
instrumentation.
"""

import importlib
import os
import shutil
import sys
from pathlib import Path

from checkrein import tracing
from support import manual_project
from support.in_process import checkrein, checkrein_json
from support.manual import examples_of
from support.model_server import ModelServer
from support.providers import claude_says

WRITES = [word for tool in ("pay", "refund", "tag", "run_python", "run_shell") for word in ("--allow", tool)]


def evaluate_and_fork(folder, variables, page, source, name):
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(shutil.copytree(manual_project.FILES, folder, dirs_exist_ok=True))
    shutil.copy(Path(__file__).with_name("mcp_shop.py"), "wiki_server.py")
    Path("one.csv").write_text("input\nWhere is order 1042?\n")
    for example in examples_of(page):
        if example.mark.startswith("file="):
            Path(example.mark.removeprefix("file=")).write_text(example.text)
    checkrein("prompts", "add", "support-1.0.0.md")
    checkrein("prompts", "label", "support@1.0.0", "production")
    if "MCPServer" in source:
        importlib.import_module("mcp.client.stdio")  # it saves sys.stderr on import, which must be a real file
    with ModelServer() as model:
        model.respond = lambda body: (
            claude_says("shipped") if "claude" in body["model"] else manual_project.respond(body)
        )
        os.environ.update(
            OPENAI_BASE_URL=model.url,
            OPENAI_API_KEY="test-key",
            ANTHROPIC_BASE_URL=model.url.removesuffix("/v1"),
            ANTHROPIC_API_KEY="test-key",
            CHECKREIN_JUDGE__MODEL="openai:gpt-4o-mini",
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        )
        source = source.replace("http://localhost:11434/v1", model.url)
        Path("printed.py").write_text(f"from given import Agent, get_order, my_framework\n{source}")
        _check(f"printed.py:{name}")


def _check(target):
    def afresh(*command):
        sys.modules.pop("printed", None)
        return checkrein_json(*command, *WRITES)

    run = afresh("eval", target, "--dataset", "one.csv")
    assert run["scores"]["completed"]["mean"] == 1, run
    (trial,) = checkrein_json("sql", "SELECT trace_id FROM traces WHERE purpose = 'eval'")
    fork = afresh("replay", trial["trace_id"], "--target", target, "--fork", "1")
    assert fork["status"] == "completed" and fork["live_calls"] > 0, fork
    tracing.flush()
    assert checkrein_json("sql", "SELECT name FROM traces WHERE purpose IN ('production', 'loading')") == []
