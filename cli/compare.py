"""`checkrein compare` and `checkrein runs`, and the gate and report options that `compare` shares with `eval`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import CheckreinError
from .output import JsonFlag, note, print_json, print_result, show, show_table

if TYPE_CHECKING:
    from ..evals import Comparison, Run, StoppingRule


GateFlag = Annotated[
    bool,
    typer.Option("--gate", help="Set the exit status for CI: 1 if a candidate is worse, 3 if the result is undecided."),
]
MarginOption = Annotated[
    float | None,
    typer.Option(
        metavar="M",
        help="The largest acceptable drop in the score: for a pass rate, 0.05 is 5 percentage points. With "
        "--gate, a candidate passes only if the results show that its drop is no larger than this.",
    ),
]
MaxMissingOption = Annotated[
    float,
    typer.Option(
        min=0, max=1, metavar="SHARE", help="The gate is undecided if more than this share of the results is missing."
    ),
]
FloorsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--floor",
        metavar="SCORE=MEAN",
        help="Fail if this score's mean is below MEAN, as in exact=0.9. Implies --gate. May be repeated.",
    ),
]
CostRatioOption = Annotated[
    float | None,
    typer.Option(
        metavar="R",
        help="Limit the candidate's cost to R times the baseline's: 1.1 allows 10% more. The check passes if the "
        "whole 95% confidence interval of the cost ratio is within the limit. Implies --gate.",
    ),
]
LatencyRatioOption = Annotated[
    float | None, typer.Option(metavar="R", help="Like --max-cost-ratio, for the typical latency of a case.")
]
SlicesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--slice", metavar="KEY", help="Break the score down by this metadata key of the cases. May be repeated."
    ),
]
MarkdownOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a Markdown report, for a pull request.")
]
JunitOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the gate's checks as JUnit XML.")]
HtmlOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the report as one self-contained HTML page.")
]

BaselineArgument = Annotated[
    str, typer.Argument(metavar="BASELINE", help="The run to compare against: its name, or a file from `eval --out`.")
]
ScoreOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The score that decides the verdict. Defaults to the baseline's first score."),
]


class ResultWriter:
    """Prints results, writes report files, and sets the exit status from the gate.

    The constructor validates the options. Create the writer before running any trials, so that a mistyped option is
    reported before any money is spent.
    """

    def __init__(
        self,
        gate: bool,
        max_missing: float,
        floors: list[str] | None,
        max_cost_ratio: float | None,
        max_latency_ratio: float | None,
        markdown: Path | None,
        junit: Path | None,
        html: Path | None,
        as_json: bool,
    ) -> None:
        from ..evals.comparisons.gates import GateRules

        self.rules = GateRules(max_missing, dict(map(_parse_floor, floors or ())), max_cost_ratio, max_latency_ratio)
        self._is_gated = gate or bool(self.rules.floors or self.rules.ratios)
        self._markdown, self._junit, self._html, self._as_json = markdown, junit, html, as_json
        for flag, path in {"--markdown": markdown, "--junit": junit, "--html": html}.items():
            if path:
                check_writable(flag, path)

    @property
    def needs_comparison(self) -> bool:
        """Whether the gate and report options need a baseline run to compare with.

        `--max-cost-ratio` and `--max-latency-ratio` always need one. `--gate` and `--junit` need one unless a floor (a
        minimum for a score's mean) is given, because a floor can be checked on a single run.
        """
        return bool(self.rules.ratios or ((self._is_gated or self._junit) and not self.rules.floors))

    def stopping_rule(self, margin: float | None) -> StoppingRule:
        """Return the rule that tells `--until-decided` when to stop running cases.

        If a gate applies, the run stops once the gate's outcome is settled. Otherwise it stops once the comparison's
        verdict is settled.
        """
        from ..evals.comparisons.stopping import StoppingRule

        return StoppingRule(margin=margin, gate=self._is_gated or bool(self._junit), **vars(self.rules))

    def deliver(self, results: Sequence[Comparison | Run]) -> None:
        """Print the results, and write the requested report files.

        If a gate applies, exit with status 1 when any result fails it, or with status 3 when none fails but one is
        undecided.
        """
        from ..evals.comparisons import junit
        from ..evals.reports import html, markdown

        gates = [self.rules.gate(result) if self._is_gated else None for result in results]
        gated = list(zip(results, gates, strict=True))
        if self._as_json:
            documents = [result.to_dict() | {"gate": gate.to_dict() if gate else None} for result, gate in gated]
            print_json(documents[0] if len(documents) == 1 else documents)
        else:
            show(*[piece for pair in gated for each in pair if each for piece in ("", each)][1:])
        if self._markdown:
            reports = [(gate.report() if gate else []) + result.report() for result, gate in gated]
            _write(self._markdown, markdown.document(reports))
        if self._html:
            reports = [(gate.report() if gate else []) + result.full_report() for result, gate in gated]
            _write(self._html, html.page("Evaluation report", reports))
        if self._junit:
            _write(self._junit, junit.document([(result, gate or self.rules.gate(result)) for result, gate in gated]))
        if outcomes := {gate.outcome for gate in gates if gate} - {"pass"}:
            raise typer.Exit(1 if "fail" in outcomes else 3)


def check_writable(flag: str, path: Path) -> None:
    """Raise `CheckreinError` unless a file can be written at `path`."""
    nearest = next(place for place in (path, *path.resolve().parents) if place.exists())
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise CheckreinError(f"{flag} {path} cannot be written. Choose a file in a writable folder.")


def _parse_floor(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name, float(value if name else "")
    except ValueError:
        raise CheckreinError(
            f"--floor {text} needs a score name and a number. Write it as --floor exact=0.9."
        ) from None


def _write(path: Path, text: str) -> None:
    from ..core.files import write_text

    write_text(path, text)
    note(f"Wrote {path}.")


def runs(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="A run's name, or a file from `eval --out`. Omit it to list all runs."),
    ] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the run. Its traces are kept.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the evaluation runs, or show one run's scores and cost."""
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
        print_result(run := load_run(name), as_json)
        if run.info.code and run.info.code.packages and not as_json:
            show("", f"Packages: {run.info.code.package_list}")


def compare(
    baseline: BaselineArgument,
    candidates: Annotated[
        list[str], typer.Argument(metavar="CANDIDATE...", help="One or more runs to compare with the baseline.")
    ],
    score: ScoreOption = None,
    gate: GateFlag = False,
    margin: MarginOption = None,
    max_missing: MaxMissingOption = 0.05,
    floors: FloorsOption = None,
    max_cost_ratio: CostRatioOption = None,
    max_latency_ratio: LatencyRatioOption = None,
    slices: SlicesOption = None,
    markdown: MarkdownOption = None,
    junit: JunitOption = None,
    html: HtmlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare evaluation runs: show whether a candidate is better, how certain that is, and which cases got worse."""
    from ..evals.comparisons.comparison import compare_each

    writer = ResultWriter(gate, max_missing, floors, max_cost_ratio, max_latency_ratio, markdown, junit, html, as_json)
    writer.deliver(compare_each(baseline, list(candidates), margin, score, slices or ()))


def _list_runs(as_json: bool) -> None:
    from ..core.backend import use
    from ..core.display import count
    from ..evals.runs.run_log import RunLog

    listed = use(RunLog).runs()
    if as_json:
        print_json([vars(run.info) | {"cases": run.cases, "trials": run.trials} for run in listed])
    elif not listed:
        note("There are no runs yet. Create one with `checkrein eval` or `checkrein import`, or try `checkrein demo`.")
    else:
        rows = [
            (
                run.info.name,
                f"{datetime.fromtimestamp(run.info.created_ns / 1e9):%Y-%m-%d %H:%M}",
                run.info.version or "-",
                (run.info.code and run.info.code.label) or "-",
                count(run.cases) + " (stopped early)" * run.info.stopped_early,
                count(run.trials),
                ", ".join(run.info.scores),
            )
            for run in listed
        ]
        headers = ["run", "created", "version", "commit", "cases", "trials", "scores"]
        show_table(headers, rows, numbers=["cases", "trials"])
