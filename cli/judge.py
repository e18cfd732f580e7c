"""`checkrein judge`: a model's verdicts, and people's check on them."""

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
    help="Judge pairs and live traces, and check the judge against people. "
    "To grade a run, give `--scorer judge:RUBRIC` to `eval` or `score`.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_RUBRICS = "helpfulness, accuracy, safety, faithfulness, or a version or file of your own."
ModelOption = Annotated[str | None, typer.Option(metavar="M", help="By default the rubric's, or else the settings'.")]
SampleName = Annotated[str, typer.Argument(metavar="NAME", help="The sample's name.")]
OutOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the items as a CSV file to fill in.")]


@app.command()
def pairs(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="A run's name.")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The run to hold against it.")],
    rubric: Annotated[str, typer.Option(metavar="R", help=_RUBRICS)] = "helpfulness",
    model: ModelOption = None,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="How many pairs at once.")] = 4,
    max_cost: MaxCostOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Ask which of two runs answered each case better, in both orders."""
    from ..evals.judges.pairwise import judge_runs

    found = judge_runs(baseline, candidate, rubric=rubric, model=model, concurrency=concurrency, max_cost=max_cost)
    print_result(found, as_json)


@app.command()
def live(
    rubrics: Annotated[list[str] | None, typer.Option("--rubric", metavar="R", help=_RUBRICS)] = None,
    sample: Annotated[float | None, typer.Option(min=0, max=1, metavar="SHARE", help="By default 0.1.")] = None,
    daily_usd: Annotated[float | None, typer.Option(min=0, metavar="USD", help="The most to spend in a day.")] = None,
    model: ModelOption = None,
    since: Since = None,
    where: Where = None,
    as_json: JsonFlag = False,
) -> None:
    """Grade a sample of the last day's production tasks. [judge.live] in checkrein.toml gives the defaults."""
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
        note("Only production tasks are sampled, not those of `eval`. Try a higher --sample or a longer --since.")
    show(f"The sample holds {plural(done.sampled, 'task')}. New grades: {done.graded:,}.")
    if done.missing:
        show(f"Missing: {done.missing:,}. The last: {done.last_failure}")
    left = f", which leaves no room for {plural(done.waiting, 'more grade')}" if done.waiting else ""
    show(f"Spent today (UTC): {dollars(done.spent_today_usd)} of {dollars(done.daily_usd)}{left}.")


@app.command()
def sample(
    name: SampleName,
    runs: Annotated[
        list[str] | None,
        typer.Option("--run", metavar="RUN", help="One run, or a baseline and a candidate. With none, live traces."),
    ] = None,
    score: Annotated[str | None, typer.Option(metavar="NAME", help="The judge's score, if there are several.")] = None,
    of_pairs: Annotated[bool, typer.Option("--pairs", help="Draw from what `judge pairs` judged.")] = False,
    size: Annotated[int, typer.Option(min=1, metavar="N", help="How many cases.")] = 50,
    since: Since = None,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, help="For a draw that can be repeated.")] = None,
    out: OutOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw a random sample for people to label, blind to the version and to the judge's verdict."""
    from ..core.times import parse_time_zone, parse_user_time
    from ..evals.judges.samples import draw_sample

    if since and runs:
        raise CheckreinError("--since is for a sample of live traces. Leave out either it or --run.")
    if out and out.exists():
        raise CheckreinError(f"--out {out} exists already, and may hold labels. Name another file.")
    since_ns = parse_user_time(since, parse_time_zone("UTC")) if since else 0
    draw_sample(name, runs or (), score=score, pairs=of_pairs, size=size, since_ns=since_ns, seed=seed)
    samples(name, out=out, as_json=as_json)


@app.command()
def samples(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A sample's name.")] = None,
    out: OutOption = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the sample and its labels.")] = False,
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
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table with the columns `item` and `label`.")],
    mapping: MapOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Save the labels that people wrote in a sample's file."""
    from ..core.display import plural
    from ..evals.judges.labels import read_sheet

    saved, listing = read_sheet(name, file, parse_mapping(mapping)), _listing(name)
    if as_json:
        print_json({"saved": saved, "items": listing.items, "labelled": listing.labelled})
    else:
        progress = f"{listing.labelled:,} of {listing.items:,} items have one"
        show(f"Saved {plural(saved, 'label')}, so {progress}. `checkrein judge calibrate NAME` gives the report.")


@app.command()
def calibrate(
    source: Annotated[
        str, typer.Argument(metavar="SAMPLE|FILE", help="A sample, or a table with the columns `human` and `judge`.")
    ],
    score: Annotated[str | None, typer.Option(metavar="NAME", help="Hold the labels against another score.")] = None,
    mapping: MapOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Report a judge's agreement with people and its biases, and correct its scores by their labels."""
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
        show_table(["sample", "of", "score", "runs", "labelled"], rows, numbers=["labelled"])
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
        show("", "`checkrein judge samples NAME --out FILE` writes the items as a sheet to fill in.")


def _document(listing: SampleListing) -> dict[str, object]:
    return vars(listing.review) | {"items": listing.items, "labelled": listing.labelled}
