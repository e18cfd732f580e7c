"""Installs the project beside the current release of each agent framework, and runs smoke.py there.

It asks a package index, so it is a step of the Makefile and not a test.

usage: python beside_frameworks.py UV [FRAMEWORK]...
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.frameworks import variables
from support.outside import CHECKOUT

FRAMEWORKS = {  # the module of each package
    "autogen-agentchat": "autogen_agentchat.agents",
    "crewai": "crewai",
    "dspy": "dspy",
    "google-adk": "google.adk.agents",
    "langgraph": "langgraph.graph",
    "litellm": "litellm",
    "llama-index": "llama_index.core.agent",
    "openai-agents": "agents",
    "pydantic-ai": "pydantic_ai",
    "semantic-kernel": "semantic_kernel",
    "smolagents": "smolagents",
    "strands-agents": "strands",
}
HOLD_MCP_BACK = {"crewai", "semantic-kernel", "strands-agents"}  # docs/reference/install.md names these
UV = Path(sys.argv[1]).absolute()


class MisfitError(Exception):
    """The project does not install or work beside a framework."""


def run(*command, stdin="", **options):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=900, **options)
    if done.returncode:
        raise MisfitError(done.stdout + done.stderr)
    return done.stdout


def resolve(*requirements, flags=()):
    """Return the pinned requirements that the resolver chooses, as text."""
    command = UV, "pip", "compile", "-", "--quiet", "--no-annotate", "--no-header", "--python", sys.executable
    return run(*command, *flags, stdin="\n".join(requirements))


def pin_of(package, pins):
    return re.search(rf"^{package}==\S+", pins, re.MULTILINE)[0]


def current_release(framework):
    """Return the pin of the newest release that can be installed by itself."""
    newest = pin_of(framework, resolve(framework, flags=["--no-deps"]))
    try:
        resolve(newest)
    except MisfitError as error:
        print(f"{newest} cannot be installed even without checkrein: {error}")
        return pin_of(framework, resolve(framework))
    return newest


def distributions(framework):
    """Return the ways to install the project that must fit beside a framework. The first has no extras."""
    extras = set(tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
    extras -= {"mcp"} if framework in HOLD_MCP_BACK else set()
    others = [file.parent.as_uri() for file in CHECKOUT.glob("*/pyproject.toml")]
    return [CHECKOUT.as_uri(), f"checkrein[{','.join(sorted(extras))}] @ {CHECKOUT.as_uri()}", *others]


def check(framework):
    """Return the pin of the framework's current release.

    Raises:
        MisfitError: If the resolver fails or chooses an older release, or if smoke.py fails.
    """
    current = current_release(framework)
    resolved = {project: resolve(project, framework) for project in distributions(framework)}
    for project, pins in resolved.items():
        if (chosen := pin_of(framework, pins)) != current:
            resolve(project, current)  # raises with the conflict, if there is one
            raise MisfitError(f"Beside {project}, the resolver falls back from {current} to {chosen}.")
    with tempfile.TemporaryDirectory() as folder:
        python = Path(folder, "environment", "bin", "python")
        run(sys.executable, "-m", "venv", "--without-pip", python.parents[1])
        dependencies = re.sub(r"(?m)^checkrein @ .*", "", resolved[CHECKOUT.as_uri()])  # `variables` adds the checkout
        run(UV, "pip", "sync", "-", "--quiet", "--python", python, stdin=dependencies)
        smoke = Path(__file__).with_name("smoke.py")
        run(python, smoke, FRAMEWORKS[framework], cwd=folder, env=variables(HOME=folder))
    return current


def fits(framework):
    try:
        print(f"{check(framework)}: ok", flush=True)
    except MisfitError as error:
        print(f"{framework}: FAILED\n{error}", flush=True)
        return False
    return True


def main():
    frameworks = sys.argv[2:] or list(FRAMEWORKS)
    with ThreadPoolExecutor(2) as pool:
        failed = [each for each, fit in zip(frameworks, pool.map(fits, frameworks), strict=True) if not fit]
    if failed:
        sys.exit(f"checkrein does not fit beside {', '.join(failed)}.")


if __name__ == "__main__":
    main()
