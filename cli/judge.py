"""`checkrein judge`: grade answers with a model, and check that model against human labels."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import CheckreinError
from .filters import Since, Where, make_filter
from .options import MapOption, MaxCostOption, parse_mapping
from .output import JsonFlag, note, print_json, print_result, show, show_table

if TYPE_CHECKING:
    from ..evals.judges.sample_log import SampleListing

app = typer.Typer(
    help="Grade answers with an LLM judge, and check the judge against human labels. To grade a run, pass "
    "`--scorer judge:RUBRIC` to `eval` or `score`.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_RUBRICS = (
    "The rubric: helpfulness, accuracy, safety, faithfulness, context_relevance, or your own (a version or a file)."
)
ModelOption = Annotated[
    str | None,
    typer.Option(
        metavar="M",
        help="The judge's model. Defaults to the rubric's model, then to the one under [judge] in checkrein.toml.",
    ),
]
SampleName = Annotated[str, typer.Argument(metavar="NAME", help="The sample's name.")]
OutOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the sample to a CSV file for people to label.")
]


@app.command()
def pairs(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="The baseline run's name.")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The candidate run's name.")],
    rubric: Annotated[str, typer.Option(metavar="R", help=_RUBRICS)] = "helpfulness",
    model: ModelOption = None,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="How many pairs to judge at the same time.")] = 4,
    max_cost: MaxCostOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Ask the judge which of two runs answered each case better. Each pair is judged in both orders, to cancel position
    bias.
    """
    from ..evals.judges.pairwise import judge_runs

    found = judge_runs(baseline, candidate, rubric=rubric, model=model, concurrency=concurrency, max_cost=max_cost)
    print_result(found, as_json)


@app.command()
def live(
    rubrics: Annotated[list[str] | None, typer.Option("--rubric", metavar="R", help=_RUBRICS)] = None,
    sample: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="SHARE", help="The share of tasks to grade, from 0 to 1. Defaults to 0.1."),
    ] = None,
    daily_usd: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="USD",
            help="The budget for grading, in dollars per UTC day. An unusually expensive grade can exceed it.",
        ),
    ] = None,
    model: ModelOption = None,
    since: Since = None,
    where: Where = None,
    as_json: JsonFlag = False,
) -> None:
    """Grade a sample of the last day's production tasks. The defaults come from [judge.live] in checkrein.toml."""
    from ..core.display import dollars, plural
    from ..core.workspace import current_workspace
    from ..evals.judges.live import judge_live

    settings = current_workspace().settings.judge.live
    where = where or [f"{key}={value}" for key, value in settings.where.items()]
    done = judge_live(
        rubrics or settings.rubrics,
        sample=settings.sample if sample is None else sample,
        daily_usd=settings.daily_usd if daily_usd is None else daily_usd,
        wanted=make_filter(since, None, None, "UTC", where, None, None, None),
        model=model,
    )
    if as_json:
        print_json(done)
        return
    if not done.sampled:
        note(
            "No tasks were sampled. Only production tasks count, not those of `eval`. Try a higher --sample or a "
            "longer --since."
        )
    show(f"Sampled {plural(done.sampled, 'task')}. New grades: {done.graded:,}.")
    if done.missing:
        show(f"Grades that failed: {done.missing:,}. The last error: {done.last_failure}")
    left = f", so the budget does not cover {plural(done.waiting, 'more grade')}" if done.waiting else ""
    show(f"Spent today (UTC): {dollars(done.spent_today_usd)} of {dollars(done.daily_usd)}{left}.")


@app.command()
def sample(
    name: SampleName,
    runs: Annotated[
        list[str] | None,
        typer.Option(
            "--run",
            metavar="RUN",
            help="The run to sample. To sample both a baseline and a candidate, give this option once for each. Omit "
            "it to sample production traces.",
        ),
    ] = None,
    score: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of the judge's scores to check, if there are several.")
    ] = None,
    of_pairs: Annotated[bool, typer.Option("--pairs", help="Sample the pairs that `judge pairs` judged.")] = False,
    size: Annotated[int, typer.Option(min=1, metavar="N", help="How many cases to sample.")] = 50,
    since: Since = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="A random seed, to make the sample repeatable.")
    ] = None,
    out: OutOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw a random sample of answers for people to label. They see neither which version gave an answer nor the
    judge's verdict.
    """
    from ..core.times import parse_time_zone, parse_user_time
    from ..evals.judges.samples import draw_sample

    if since and runs:
        raise CheckreinError("--since applies only to a sample of production traces. Remove either --since or --run.")
    if out and out.exists():
        raise CheckreinError(f"--out {out} exists already, and may contain labels. Choose another file.")
    since_ns = parse_user_time(since, parse_time_zone("UTC")) if since else 0
    draw_sample(name, runs or (), score=score, pairs=of_pairs, size=size, since_ns=since_ns, seed=seed)
    samples(name, out=out, as_json=as_json)


@app.command()
def samples(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A sample's name. Omit it to list all samples.")
    ] = None,
    out: OutOption = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the sample and its labels.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the samples, or show one with its rubric."""
    from ..core.backend import use
    from ..evals.judges.labels import write_sheet
    from ..evals.judges.sample_log import SampleLog

    log = use(SampleLog)
    if name is None and (out or delete):
        raise CheckreinError("--out and --delete need a sample's name: `checkrein judge samples NAME`.")
    if name is None:
        _print_samples(log.reviews(), as_json)
        return
    if out:
        write_sheet(name, out)
    if not delete:
        _print_sample(name, out, as_json)
        return
    log.delete(name)
    note(f"Removed the sample {name!r}.")
    if as_json:
        print_json({"deleted": name})


@app.command()
def label(
    name: SampleName,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The filled-in table, with the columns `item` and `label`.")
    ],
    mapping: MapOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Import the labels that people entered in a sample's file."""
    from ..core.display import plural
    from ..evals.judges.labels import read_sheet

    saved, listing = read_sheet(name, file, parse_mapping(mapping)), _listing(name)
    if as_json:
        print_json({"saved": saved, "items": listing.items, "labelled": listing.labelled})
    else:
        progress = f"{listing.labelled:,} of {listing.items:,} items are labelled"
        show(f"Saved {plural(saved, 'label')}, so {progress}. Run `checkrein judge calibrate NAME` for the report.")


@app.command()
def calibrate(
    source: Annotated[
        str,
        typer.Argument(metavar="SAMPLE|FILE", help="A sample's name, or a table with the columns `human` and `judge`."),
    ],
    score: Annotated[
        str | None, typer.Option(metavar="NAME", help="Compare the labels with this score instead of the sampled one.")
    ] = None,
    mapping: MapOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Report how well the judge agrees with human labels, and what biases it has. The report also uses the labels to
    correct the judge's mean score.
    """
    from ..core.backend import use
    from ..evals.judges.calibration import calibrate, calibrate_table
    from ..evals.judges.sample_log import SampleLog

    is_file = "." in source and source not in [each.review.name for each in use(SampleLog).reviews()]
    if is_file and score:
        raise CheckreinError(f"--score is for a sample. For another column of a file, use --map judge={score}.")
    found = calibrate_table(source, parse_mapping(mapping)) if is_file else calibrate(source, score)
    print_result(found, as_json)


def _listing(name: str) -> SampleListing:
    from ..core.backend import use
    from ..evals.judges.sample_log import SampleLog

    review, _ = use(SampleLog).load(name)
    return next(each for each in use(SampleLog).reviews() if each.review == review)


def _print_samples(listings: list[SampleListing], as_json: bool) -> None:
    if as_json:
        print_json([_document(listing) for listing in listings])
    elif listings:
        rows = [
            [
                each.review.name,
                each.review.kind,
                each.review.score,
                ", ".join(each.review.runs) or "-",
                f"{each.labelled:,} of {each.items:,}",
            ]
            for each in listings
        ]
        show_table(["sample", "kind", "score", "runs", "labelled"], rows, numbers=["labelled"])
    else:
        note("There are no samples yet. Draw one with `checkrein judge sample NAME --run RUN`.")


def _print_sample(name: str, out: Path | None, as_json: bool) -> None:
    from ..evals.judges.labels import label_choices

    listing = _listing(name)
    if as_json:
        print_json(_document(listing))
        return
    _print_samples([listing], as_json=False)
    if listing.review.criteria:
        show("", listing.review.criteria)
    if out:
        asked = "the better answer" if listing.review.kind == "pairs" else "a grade"
        given = ", ".join(label_choices(listing.review))
        show("", f"In {out}, put {asked} ({given}) under `label`. Then run `checkrein judge label NAME FILE`.")
    else:
        show("", "`checkrein judge samples NAME --out FILE` writes the items to a CSV file for labelling.")


def _document(listing: SampleListing) -> dict[str, object]:
    return vars(listing.review) | {"items": listing.items, "labelled": listing.labelled}
