"""Runs and their verdicts."""

from datetime import datetime
from typing import Annotated

import typer

from ..core.errors import CheckreinError
from . import gating
from .output import JsonFlag, note, print_json, print_result, show_table

BaselineArgument = Annotated[str, typer.Argument(metavar="BASELINE", help="A run's name, or a file from `eval --out`.")]
ScoreOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The score that decides. By default, the baseline's first.")
]


def runs(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A run's name or file.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the run. Its traces stay.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the runs, or show one run's scores and cost."""
    from ..core.backend import use
    from ..evals.runs.run import load_run
    from ..evals.runs.run_log import RunLog

    if name is None and delete:
        raise CheckreinError("--delete needs a run's name: `checkrein runs NAME --delete`.")
    if name is None:
        _list_runs(as_json)
    elif delete:
        use(RunLog).delete(name)
        note(f"Removed the run {name!r}.")
        if as_json:
            print_json({"deleted": name})
    else:
        print_result(load_run(name), as_json)


def compare(
    baseline: BaselineArgument,
    candidates: Annotated[list[str], typer.Argument(metavar="CANDIDATE...", help="The runs to compare with it.")],
    score: ScoreOption = None,
    gate: gating.GateFlag = False,
    margin: gating.MarginOption = None,
    max_missing: gating.MaxMissingOption = 0.05,
    floors: gating.FloorsOption = None,
    max_cost_ratio: gating.CostRatioOption = None,
    max_latency_ratio: gating.LatencyRatioOption = None,
    slices: gating.SlicesOption = None,
    markdown: gating.MarkdownOption = None,
    junit: gating.JunitOption = None,
    html: gating.HtmlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Say if a candidate is better, how surely, and which cases broke."""
    from ..evals.comparisons.comparison import compare_each

    outlet = gating.ResultWriter(
        gate, max_missing, floors, max_cost_ratio, max_latency_ratio, markdown, junit, html, as_json
    )
    outlet.deliver(compare_each(baseline, list(candidates), margin, score, slices or ()))


def _list_runs(as_json: bool) -> None:
    from ..core.backend import use
    from ..core.display import count
    from ..evals.runs.run_log import RunLog

    listed = use(RunLog).runs()
    if as_json:
        print_json([vars(run.info) | {"cases": run.cases, "trials": run.trials} for run in listed])
    elif not listed:
        note("There are no runs yet. Make one with `checkrein eval` or `checkrein import`, or try `checkrein demo`.")
    else:
        rows = [
            (
                run.info.name,
                f"{datetime.fromtimestamp(run.info.created_ns / 1e9):%Y-%m-%d %H:%M}",
                run.info.version or "-",
                count(run.cases),
                count(run.trials),
                ", ".join(run.info.scores),
            )
            for run in listed
        ]
        show_table(["run", "made", "version", "cases", "trials", "scores"], rows, numbers=["cases", "trials"])
