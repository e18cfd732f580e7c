"""`checkrein rollout`: try a candidate version on live traffic, as a shadow or a canary."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import CheckreinError
from .output import JsonFlag, note, print_json, running_users_code, show
from .replay import AllowHost

if TYPE_CHECKING:
    from ..rollouts import Rollouts, RolloutStatus


BUDGET_USD = 10.0

Target = Annotated[
    str | None,
    typer.Option(
        metavar="TARGET", help="Run this agent (file.py:name or module:name) on stored traces, in this process."
    ),
]
ShadowSince = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help="Run the candidate on the stored traces from this time on, such as 7d. Needs --target."
    ),
]
Follow = Annotated[
    bool,
    typer.Option(
        "--follow", help="Keep running until the rollout ends. This is the default with --target and no --since."
    ),
]
Scorers = Annotated[
    list[str] | None,
    typer.Option(
        metavar="S", help="Score the production answer and the candidate's with this scorer. May be repeated."
    ),
]
Rubric = Annotated[
    str | None,
    typer.Option(metavar="RUBRIC", help="Have an LLM judge pick the better answer of each pair, by this rubric."),
]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TOOL",
        help="Let the candidate call this tool although it is not declared with @tool. The tool then really runs. "
        "May be repeated.",
    ),
]

app = typer.Typer(
    help="Try a prompt version on live traffic, as a shadow or a canary, or watch two releases.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
RECENT_DECISION_SECONDS = 600  # the alert for a decision this recent may still be unsent
Name = Annotated[
    str, typer.Argument(metavar="NAME", help="A prompt's or a watched agent's name. Its latest rollout is used.")
]
EnvOption = Annotated[str | None, typer.Option(help="Use only the traffic of this environment.")]
MarginOption = Annotated[
    float,
    typer.Option(
        help="The largest acceptable harm. 0.05 allows the failure rate to rise by 5 percentage points, and a "
        "score to fall by 5% of its range."
    ),
]
SloOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="The latency above which a task counts as slow.  [default: the baseline's p95]"),
]
SkipOption = Annotated[
    list[str] | None, typer.Option(metavar="GUARD", help="Turn off the guard `latency` or `cost`. May be repeated.")
]
AnyName = Annotated[
    str | None, typer.Argument(metavar="[NAME]", help="A prompt's or a watched agent's name. Omit it for all rollouts.")
]


def _prepare_shadow_work(
    target: str | None,
    since: str | None,
    follow: bool,
    scorers: list[str],
    rubric: str | None,
    allow: list[str],
    allow_hosts: list[str],
) -> Callable[[str], RolloutStatus]:
    """Validate the shadow options and load the user's code, so that mistakes are reported before a rollout starts.

    Return a function that takes a rollout's name and works on that shadow. If `target` is given, the function runs the
    candidate on the inputs of stored traces. It then grades the pairs of production and candidate answers, and returns
    the rollout's status.
    """
    from ..core.times import parse_time_zone, parse_user_time
    from ..harness.shadow.stored import StoredShadowRunner
    from ..rollouts.shadow.worker import PairGrader, ShadowWorker

    if not target and (since or allow or allow_hosts):
        raise CheckreinError(
            "--since, --allow and --allow-host apply only to stored traces. Add --target to name the agent to run on "
            "them."
        )
    since_ns = parse_user_time(since, parse_time_zone("UTC")) if since else None
    with running_users_code():
        runner, grader = StoredShadowRunner(target, allow) if target else None, PairGrader(scorers, rubric)
    follows = follow or bool(target and not since)

    def work(name: str) -> RolloutStatus:
        worker = ShadowWorker(_rollouts(), name, runner, grader, since_ns, allow_hosts)
        if follows:
            note("Following the shadow until it ends. Press Ctrl-C to stop; the pairs so far are kept.")
        with running_users_code():
            return worker.run(follows)

    return work


@app.command()
def start(
    ref: Annotated[str, typer.Argument(metavar="NAME@VERSION", help="The candidate version.")],
    canary: Annotated[
        str | None,
        typer.Option(
            metavar="5,25,50",
            help="Run a canary: the candidate serves these percentages of users, one stage after another.",
        ),
    ] = None,
    shadow: Annotated[
        bool,
        typer.Option(
            "--shadow", help="Run a shadow: the candidate repeats production tasks, and no user sees its answers."
        ),
    ] = False,
    sample: Annotated[
        float | None, typer.Option(help="The share of tasks to shadow, from 0 to 1.  [default: 0.1]")
    ] = None,
    pairs: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="End a shadow after N pairs of production and candidate answers.  [default: 1000]"
        ),
    ] = None,
    target: Target = None,
    since: ShadowSince = None,
    follow: Follow = False,
    scorer: Scorers = None,
    judge: Rubric = None,
    allow: Allow = None,
    allow_host: AllowHost = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SCORE",
            help="Roll back if this score gets worse. If the score's range is not 0 to 1, write SCORE=WORST..BEST. "
            "May be repeated.",
        ),
    ] = None,
    window: Annotated[
        str,
        typer.Option(
            metavar="TIME",
            help="How long to wait for a user's tasks and scores before counting them. Make it longer than your "
            "longest task takes.",
        ),
    ] = "10m",
    env: EnvOption = None,
    margin: MarginOption = 0.05,
    slo: SloOption = None,
    skip: SkipOption = None,
    ramp_after: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Move from the first stage to the next after the candidate has served N users. Later stages need 3N "
            "users each.  [default: as many as it takes to rule out gross harm]",
        ),
    ] = None,
    max_usd: Annotated[
        float | None,
        typer.Option(
            help="End the rollout once the candidate's tasks have cost this many dollars. Tasks that are already "
            "running add to that.  [default: 10 for a shadow]"
        ),
    ] = None,
    max_time: Annotated[
        str, typer.Option(metavar="TIME", help="End the rollout with no decision after this long.")
    ] = "7d",
    manual: Annotated[
        bool,
        typer.Option(
            "--manual", help="Do not promote automatically: once the candidate is safe, wait for `rollout promote`."
        ),
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Start a shadow or a canary that compares a candidate with the production version."""
    from ..core.times import parse_seconds
    from ..rollouts import GuardedScore, RolloutPlan

    if shadow == (canary is not None):
        raise CheckreinError("Give either --shadow or --canary, such as --canary 5,25,50.")
    if sample is not None and not shadow:
        raise CheckreinError("--sample applies only to --shadow. For a canary, give the percentages to --canary.")
    runs_here = any((target, since, follow, scorer, judge, allow))
    if not shadow and (runs_here or allow_host or pairs is not None):
        raise CheckreinError(
            "--pairs, --target, --since, --follow, --scorer, --judge, --allow and --allow-host apply only to --shadow."
        )
    plan = RolloutPlan(
        mode="shadow" if shadow else "canary",
        shares=RolloutPlan().shares if canary is None else _parse_shares(canary),
        sample=RolloutPlan().sample if sample is None else sample,
        pairs=RolloutPlan().pairs if pairs is None else pairs,
        env=env or None,
        metrics=[GuardedScore.parse(text) for text in metric or ()],
        margin=margin,
        window_seconds=parse_seconds(window),
        ramp_after=ramp_after,
        slo_seconds=None if slo is None else parse_seconds(slo),
        skip=skip or [],
        max_usd=BUDGET_USD if shadow and max_usd is None else max_usd,
        max_seconds=parse_seconds(max_time),
        manual=manual,
        allow_hosts=allow_host or [],
    )
    work = runs_here and _prepare_shadow_work(target, since, follow or not target, scorer or [], judge, allow or [], [])
    started = _rollouts().start(ref, plan)
    if work:
        note(f"{started.reason} To continue it later, run `checkrein rollout shadow {started.rollout.name}`.")
        print_report(work(started.rollout.id), json)
        return
    print_headline(started, json)
    if not (shadow or json):
        show(started.reason)  # the forecast
    note(f"The rollout runs in the background. Follow it with `checkrein rollout status {started.rollout.name}`.")


@app.command()
def status(name: AnyName = None, json: JsonFlag = False) -> None:
    """Show a rollout's evidence so far, its decisions, and how much more traffic it needs."""
    if name:
        print_report(_rollouts().status(name), json)
    else:
        _print_list(_rollouts().statuses(), json)


@app.command()
def check(name: AnyName = None, json: JsonFlag = False) -> None:
    """Check a rollout's evidence now, and act on it: raise the candidate's share, promote, roll back or wait. These
    checks also run automatically in the background.
    """
    if name:
        print_report(_rollouts().check(name), json)
    else:
        _print_list([_rollouts().check(each.rollout.id) for each in _rollouts().statuses(only_running=True)], json)


@app.command("shadow")
def work_on_shadow(
    name: Name,
    target: Target = None,
    since: ShadowSince = None,
    follow: Follow = False,
    scorer: Scorers = None,
    judge: Rubric = None,
    allow: Allow = None,
    allow_host: AllowHost = None,
    json: JsonFlag = False,
) -> None:
    """Grade a shadow's pairs of answers. With --target, also run the candidate on stored traces to make more pairs."""
    print_report(
        _prepare_shadow_work(target, since, follow, scorer or [], judge, allow or [], allow_host or [])(name), json
    )


@app.command()
def promote(
    name: Name,
    force: Annotated[
        bool, typer.Option("--force", help="Promote even without evidence that the candidate is safe.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Make the candidate the production version."""
    print_headline(_rollouts().promote(name, force=force), json)


@app.command()
def rollback(
    name: Name,
    reason: Annotated[str | None, typer.Option(help="The reason, which is stored with the decision.")] = None,
    json: JsonFlag = False,
) -> None:
    """Stop sending traffic to the candidate. Running agents switch back within 5 seconds."""
    print_headline(_rollouts().rollback(name, why=reason), json)


@app.command()
def stop(name: Name, json: JsonFlag = False) -> None:
    """End a rollout with no verdict. Production is unchanged."""
    print_headline(_rollouts().stop(name), json)


def _rollouts() -> Rollouts:
    from ..core.backend import use
    from ..rollouts import Rollouts

    return use(Rollouts)


def _parse_shares(text: str) -> list[float]:
    try:
        return [float(part.strip().removesuffix("%")) / 100 for part in text.split(",")]
    except ValueError as error:
        raise CheckreinError(f"--canary {text!r} is not a list of percentages. Write it as 5,25,50.") from error


def keep_controlled(status: RolloutStatus) -> None:
    """Start the background process that checks rollouts and sends alerts, if this rollout has work for it.

    There is work if some of the rollout's tasks have not been evaluated yet. There is also work if a webhook is
    configured and the latest decision is so recent that its alert may still be unsent.
    """
    from ..core.backend import current_backend
    from ..rollouts.alerts.webhooks import channels
    from ..versions.controller_launch import ensure_controller

    backend = current_backend()
    is_recent = time.time_ns() - status.decisions[-1].time_ns < RECENT_DECISION_SECONDS * 1e9
    if status.has_open_tasks or (
        is_recent and backend.maintain(lambda workspace: bool(channels(workspace.settings.alerts)))
    ):
        ensure_controller(backend)


def print_headline(status: RolloutStatus, as_json: bool) -> None:
    from ..rollouts.report import headline, to_document

    keep_controlled(status)
    if as_json:
        print_json(to_document(status))
    else:
        show(headline(status))


def print_report(status: RolloutStatus, as_json: bool) -> None:
    from ..rollouts.report import report, to_document
    from ..rollouts.shadow import compare_shadow

    keep_controlled(status)
    pairs = compare_shadow(status) if status.rollout.mode == "shadow" else None
    if as_json:
        print_json(to_document(status) | ({"shadow": pairs.to_dict()} if pairs else {}))
    else:
        show(*report(status))
        if pairs and pairs.totals.taken:
            show("", pairs)


def _print_list(statuses: list[RolloutStatus], as_json: bool) -> None:
    from ..rollouts.report import headline, to_document

    if as_json:
        print_json([to_document(each) for each in statuses])
    else:
        lines = [f"{headline(each)} {each.reason}" for each in statuses]
        show(*lines or ["No rollout is running. Start one with `checkrein rollout start`."])
