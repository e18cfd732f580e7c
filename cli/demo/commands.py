"""`checkrein demo` and `checkrein init`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...core.errors import CheckreinError, NotFoundError
from ..options import confirm_cost
from ..output import JsonFlag, note, print_json, show
from ..serve import open_comparison

if TYPE_CHECKING:
    from ...evals import Comparison

STARTER = Path(__file__).with_name("starter")
STARTER_FILES = ("agent.py", "cases.csv", "prompts/support-1.0.0.md", "prompts/support-1.1.0.md")
STARTER_COMMAND = (
    "checkrein eval agent.py:agent --dataset cases.csv --scorer contains --setup agent.py:fresh_orders --allow refund "
    "--prompt prompts/support-1.0.0.md --prompt prompts/support-1.1.0.md"
)


def demo(
    no_dashboard: Annotated[
        bool, typer.Option("--no-dashboard", help="Print the results without opening the dashboard.")
    ] = False,
    no_traffic: Annotated[bool, typer.Option("--no-traffic", help="Skip the shadow and canary rollouts.")] = False,
    model: Annotated[
        str | None,
        typer.Option(metavar="M", help="Use a real model, such as openai:gpt-6-luna, instead of the simulated one."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare two prompt versions of a bundled agent, and roll out the better one. Needs no API key and no network."""
    from ...evals import compare, evaluate
    from ...harness.models.providers import model_named
    from . import shop

    if model:
        model_named(model).check()
    old, new, careless = _register(shop.PROMPT_FILES)
    simulated = "a simulated model (rule-based, with occasional mistakes and a made-up price)"
    note(f"Running {old} and {new}, two prompt versions of a support agent, on {model or simulated}.")
    baseline, candidate = evaluate(
        shop.agent,
        shop.CASES,
        prompt=[old, new],
        model=model,
        scorers=[shop.resolved],
        repeats=1 if model else 3,
        setup=shop.fresh_database,
        allow=shop.agent.write_tools(),
        confirm=confirm_cost,
    )
    comparison = compare(baseline, candidate)
    if not as_json:
        show("", comparison, "", _cost(comparison), "")
    rollouts = [] if no_traffic or model else _roll_out(old, new, careless, is_shown=not as_json)
    if as_json:
        print_json(comparison.to_dict() | {"rollouts": rollouts})
    else:
        show(_next_steps(comparison, old, new, shop.agent.write_tools(), careless if rollouts else None))
    if not no_dashboard and not as_json:
        open_comparison(baseline.name, candidate.name)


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


def _register(files: list[Path]) -> list[str]:
    """Register the prompt files as versions, and return the `name@version` of each.

    If the prompt has no production version yet, the first file's version gets the `production` label.
    """
    from ...core.backend import use
    from ...versions import PromptRegistry, read_prompt_file

    registry, prompts = use(PromptRegistry), [read_prompt_file(file) for file in files]
    for prompt in prompts:
        registry.add(prompt)
    try:
        registry.get(prompts[0].name)
    except NotFoundError:
        registry.label(prompts[0].ref, "production")
    return [prompt.ref for prompt in prompts]


def _roll_out(old: str, new: str, careless: str, is_shown: bool) -> list[dict[str, Any]]:
    """Run the demo's rollouts, and return the final status of each as a dict for `--json`.

    The version `new` gets a shadow and then a canary. The deliberately bad version `careless` gets only a canary. With
    `is_shown`, each result is also printed. Nothing runs if `old` is not in production, or if the user has a rollout of
    the demo's prompt running.
    """
    from ...rollouts.report import headline, to_document
    from ...rollouts.shadow import compare_shadow
    from . import traffic

    if not traffic.can_start(old):
        note(
            f"Skipping the rollouts: they need {old} in production and no other rollout running. Run `checkrein "
            f"prompts label {old} production`."
        )
        return []
    documents = []
    for status in traffic.roll_out(new, careless):
        documents.append(to_document(status))
        if is_shown:
            pairs = [compare_shadow(status)] if status.rollout.mode == "shadow" else []
            show(headline(status), *(f"  {decision.reason}" for decision in status.decisions), *pairs, "")
    return documents


def _cost(comparison: Comparison) -> str:
    from ...evals.reports.figures import cost_text

    runs = comparison.baseline, comparison.candidate
    costs = (f"{cost_text(run.cost.total_usd, run.cost.notes)} for {run.name}" for run in runs)
    return f"Cost of {len(runs[0].trials):,} trials each: {' and '.join(costs)}."


def _next_steps(comparison: Comparison, old: str, new: str, write_tools: list[str], rolled_back: str | None) -> str:
    """Return the list of commands to try after the demo."""
    before, after = comparison.baseline.name, comparison.candidate.name
    steps = {f"prompts diff {old} {new}": "what changed in the prompt"}
    if comparison.regressed and (trace_id := comparison.changes[0].candidate_trial.trace_id):
        steps[f"trace {trace_id[:12]}"] = f"{comparison.regressed[0]}, which got worse, step by step"
    if rolled_back:
        steps[f"rollout status {rolled_back}"] = "the evidence behind the last decision"
    steps |= {
        f"cost --run {after} --by meta.topic": "where the money went",
        f"compare {before} {after} --gate": "the verdict as an exit status, for CI",
        "init my-agent": "a small project of your own",
    }
    width = max(map(len, steps))
    lines = [f"  checkrein {step:{width}}  # {why}" for step, why in steps.items()]
    if comparison.regressed:
        allowed = " ".join(f"--allow {tool}" for tool in write_tools)
        lines.append(f"  checkrein blame {before} {after} {allowed}  # which edit made cases worse")
    return "\n".join(["Try next:", *lines])
