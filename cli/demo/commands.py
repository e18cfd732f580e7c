"""`checkrein demo` and `checkrein init`."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from ...core.errors import CheckreinError
from ..output import JsonFlag, note, show
from ..serve import open_dashboard
from .folder import existing_demo, new_demo

STARTER = Path(__file__).with_name("starter")
STARTER_FILES = ("agent.py", "cases.csv", "prompts/support-1.0.0.md", "prompts/support-1.1.0.md")
STARTER_COMMAND = (
    "checkrein eval agent.py:agent --dataset cases.csv --scorer contains --setup agent.py:fresh_orders --allow refund "
    "--prompt prompts/support-1.0.0.md --prompt prompts/support-1.1.0.md"
)


def demo(
    context: typer.Context,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COMMAND]...", help="A command to run on the last demo's data, such as `dashboard`."),
    ] = None,
    no_dashboard: Annotated[
        bool, typer.Option("--no-dashboard", help="Print the results without opening the dashboard.")
    ] = False,
    no_traffic: Annotated[
        bool, typer.Option("--no-traffic", help="Only compare two prompt versions, and simulate no traffic.")
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(metavar="M", help="Only compare the two versions, on a real model such as openai:gpt-6-luna."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Simulate two weeks of a shop's agents, and show the results in the dashboard. Needs no API key and no network.

    The demo's data is kept apart from yours. Running the demo again replaces only the demo's data.
    """
    if command:
        if no_dashboard or no_traffic or model or as_json:
            raise CheckreinError(f"The demo's own options do not apply to `{command[0]}`. Put its options after it.")
        with existing_demo():
            context.find_root().command.main(command, "checkrein demo")
    if model:
        from ...harness.models.providers import model_named

        model_named(model).check()
    with new_demo():
        view = _compare(model, as_json) if no_traffic or model else _simulate(as_json)
    if not no_dashboard and not as_json:
        with existing_demo():
            open_dashboard(view)


def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[FOLDER]", help="The folder to write to. Defaults to the current one.")
    ] = Path(),
) -> None:
    """Create a starter project: a small agent, two prompt versions and a dataset. Existing files are not
    overwritten.
    """
    try:
        for name in STARTER_FILES:
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                with path.open("xb") as file:
                    file.write((STARTER / name).read_bytes())
                show(f"Wrote {path}")
            except FileExistsError:
                show(f"Kept your own {path}. To see the starter's version, run `checkrein init NEW_FOLDER`.")
    except OSError as error:
        raise CheckreinError(f"{error.filename} cannot be written: {error.strerror}. Choose another folder.") from error
    enter = "" if folder == Path() else f"  cd {shlex.quote(str(folder))}\n"
    show("", f"Compare the two prompts, on a simulated model that needs no key:\n{enter}  {STARTER_COMMAND}")


def _compare(model: str | None, as_json: bool) -> dict[str, str]:
    """Compare the support agent's two prompt versions, and print the results.

    Return the URL parameters that open the dashboard on that comparison.
    """
    from . import shop
    from .evaluation import compare_support, register
    from .results import print_results

    old, new = register(shop.PROMPT_FILES[0], in_production=True), register(shop.PROMPT_FILES[1])
    register(shop.PROMPT_FILES[2])
    simulated = "a simulated model (rule-based, with occasional mistakes and a made-up price)"
    note(f"Running {old} and {new}, two prompt versions of a support agent, on {model or simulated}.")
    comparison = compare_support(old, new, 1 if model else 3, model)
    print_results(comparison, as_json=as_json)
    return {"page": "compare", "baseline": comparison.baseline.name, "candidate": comparison.candidate.name}


def _simulate(as_json: bool) -> dict[str, str]:
    """Simulate the shop's two weeks in a child process, which also prints the results.

    Return the URL parameters that open the dashboard on an overview of those two weeks.
    """
    note("Simulating two weeks of a made-up shop. Its agents run on rule-based models with made-up prices.")
    command = [sys.executable, "-P", "-m", f"{__package__}.simulation", *["--json"] * as_json]
    if status := subprocess.run(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}, check=False).returncode:
        raise typer.Exit(status)  # the process has printed the cause
    return {"page": "overview", "since": "14d"}
