"""Runs and their verdicts."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import CheckreinError
from .output import JsonFlag, note, print_json, show, show_table

if TYPE_CHECKING:
    from ..evals.comparing.comparison import Comparison

GateFlag = Annotated[bool, typer.Option("--gate", help="Exit with 1 if a candidate is worse, and 3 if undecided.")]
MarginOption = Annotated[
    float | None,
    typer.Option(metavar="M", help="The largest loss that does not matter: 0.05 is five points of a pass rate."),
]
MaxMissingOption = Annotated[
    float, typer.Option(min=0, max=1, metavar="SHARE", help="With more results missing, a gate is undecided.")
]


def runs(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A run's name or file.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the run. Its traces stay.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the runs, or show one run's scores and cost."""
    from ..core.backend import use
    from ..evals.run import load_run
    from ..evals.run_log import RunLog

    if name is None and delete:
        raise CheckreinError("--delete needs a run's name: `checkrein runs NAME --delete`.")
    if name is None:
        _list_runs(as_json)
    elif delete:
        use(RunLog).delete(name)
        note(f"Removed the run {name!r}.")
        if as_json:
            print_json({"deleted": name})
    elif as_json:
        print_json(load_run(name).to_dict())
    else:
        show(load_run(name))


def compare(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="A run's name, or a file from `eval --out`.")],
    candidates: Annotated[list[str], typer.Argument(metavar="CANDIDATE...", help="The runs to compare with it.")],
    gate: GateFlag = False,
    margin: MarginOption = None,
    max_missing: MaxMissingOption = 0.05,
    score: Annotated[
        str | None, typer.Option(metavar="NAME", help="The score that decides. By default, the baseline's first.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say whether a candidate is better, how sure that is, and which cases got worse."""
    from ..evals.comparing.comparison import compare_each

    comparisons = compare_each(baseline, list(candidates), margin, score)
    print_comparisons(comparisons, as_json=as_json, gate=gate, max_missing=max_missing)


def print_comparisons(
    comparisons: list[Comparison], *, as_json: bool = False, gate: bool = False, max_missing: float = 0.05
) -> None:
    """Print comparisons. With `gate`, exit with 1 if any fails it, or else with 3 if any is undecided."""
    from ..core.terminal import plain
    from ..evals.comparing.words import gate_sentence

    documents = []
    for index, comparison in enumerate(comparisons):
        decision, sentence = comparison.gate(max_missing), gate_sentence(comparison, max_missing)
        if as_json:
            gated = {"outcome": decision.outcome, "reason": decision.reason, "summary": sentence}
            documents.append(comparison.to_dict() | {"gate": gated if gate else None})
        else:
            if index:
                show("")
            show(comparison)
            if gate:
                show("", plain(sentence, "bold"))
    if as_json:
        print_json(documents[0] if len(documents) == 1 else documents)
    outcomes = {comparison.gate(max_missing).outcome for comparison in comparisons}
    if gate and outcomes - {"pass"}:
        raise typer.Exit(1 if "fail" in outcomes else 3)


def _list_runs(as_json: bool) -> None:
    from ..core.backend import use
    from ..core.display import count
    from ..evals.run_log import RunLog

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
