"""`checkrein rollout shadow`: the process that shadows stored traces, and grades pairs."""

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

Target = Annotated[str | None, typer.Option(metavar="TARGET", help="Shadow stored traces here, with this agent.")]
ShadowSince = Annotated[
    str | None, typer.Option(metavar="TIME", help="Take past traces, from this time on, such as 7d.")
]
Follow = Annotated[bool, typer.Option("--follow", help="Go on until the rollout ends, as --target alone does.")]
Scorers = Annotated[list[str] | None, typer.Option(metavar="S", help="Score both sides of each pair. Repeatable.")]
Rubric = Annotated[str | None, typer.Option(metavar="RUBRIC", help="Have a judge pick the better side of each pair.")]
Allow = Annotated[list[str] | None, typer.Option(metavar="TOOL", help="Let a tool that is not wrapped in @tool run.")]


def shadow_work(
    target: str | None,
    since: str | None,
    follow: bool,
    scorers: list[str],
    rubric: str | None,
    allow: list[str],
    allow_hosts: list[str],
) -> Callable[[str], RolloutStatus]:
    """Checks all that it can before a rollout starts, and gives the function that then works on it."""
    from ..core.times import parse_time_zone, parse_user_time
    from ..harness.shadow.stored import StoredShadowRunner
    from ..rollouts.shadow.worker import PairGrader, ShadowWorker

    if not target and (since or allow or allow_hosts):
        raise CheckreinError(
            "--since, --allow and --allow-host are for stored traces. Name the agent to run on them with --target."
        )
    since_ns = parse_user_time(since, parse_time_zone("UTC")) if since else None
    with running_users_code():
        follower, grader = StoredShadowRunner(target, allow) if target else None, PairGrader(scorers, rubric)
    follows = follow or bool(target and not since)

    def work(name: str) -> RolloutStatus:
        worker = ShadowWorker(_rollouts(), name, follower, grader, since_ns, allow_hosts)
        if follows:
            note("Following the shadow until it ends. Ctrl-C stops this process, and keeps the pairs so far.")
        with running_users_code():
            return worker.run(follows)

    return work


# JOINED: `checkrein rollout`: a candidate version on live traffic.


app = typer.Typer(help="Try a version on live traffic, safely.", no_args_is_help=True, rich_markup_mode=None)

NEWS_SECONDS = 600  # for which a decision may not have been sent yet

Name = Annotated[str, typer.Argument(metavar="NAME", help="A prompt's name, which means its latest rollout.")]
AnyName = Annotated[str | None, typer.Argument(metavar="[NAME]", help="A prompt's name. Without one, all rollouts.")]


@app.command()
def start(
    ref: Annotated[str, typer.Argument(metavar="NAME@VERSION", help="The candidate.")],
    canary: Annotated[
        str | None, typer.Option(metavar="5,25,50", help="Answer these percentages of users in turn.")
    ] = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Run beside production, and answer nobody.")] = False,
    sample: Annotated[float | None, typer.Option(help="The share of tasks to shadow.  [default: 0.1]")] = None,
    pairs: Annotated[int | None, typer.Option(metavar="N", help="End a shadow at N pairs.  [default: 1000]")] = None,
    target: Target = None,
    since: ShadowSince = None,
    follow: Follow = False,
    scorer: Scorers = None,
    judge: Rubric = None,
    allow: Allow = None,
    allow_host: AllowHost = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="SCORE", help="Guard a score from 0 to 1, or SCORE=WORST..BEST. Repeatable."),
    ] = None,
    window: Annotated[
        str, typer.Option(metavar="TIME", help="How long a user's tasks and scores are awaited.")
    ] = "10m",
    env: Annotated[str | None, typer.Option(help="Only this environment takes part.")] = None,
    margin: Annotated[float, typer.Option(help="The most harm to accept, in failures and in scores.")] = 0.05,
    slo: Annotated[
        str | None, typer.Option(metavar="TIME", help="What counts as slow.  [default: the baseline's p95]")
    ] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="GUARD", help="Do not guard latency, or cost.")] = None,
    ramp_after: Annotated[
        int, typer.Option(metavar="N", help="Canary users at the first share. Each later share takes 3N.")
    ] = 100,
    max_usd: Annotated[
        float | None, typer.Option(help="Stop once the candidate's tasks have cost this.  [default: 10 in shadow]")
    ] = None,
    max_time: Annotated[str, typer.Option(metavar="TIME", help="End undecided after this long.")] = "7d",
    manual: Annotated[bool, typer.Option("--manual", help="Wait for `rollout promote` once it is safe.")] = False,
    json: JsonFlag = False,
) -> None:
    """Start a rollout against the production label."""
    from ..core.times import parse_seconds
    from ..rollouts import GuardedScore, RolloutPlan

    if shadow == (canary is not None):
        raise CheckreinError("Give either --shadow or --canary, such as --canary 5,25,50.")
    if sample is not None and not shadow:
        raise CheckreinError("--sample is the share that a shadow follows. Give a canary's shares to --canary.")
    works_here = any((target, since, follow, scorer, judge, allow))
    if not shadow and (works_here or allow_host or pairs is not None):
        raise CheckreinError(
            "--pairs, --target, --since, --follow, --scorer, --judge, --allow and --allow-host go with --shadow."
        )
    plan = RolloutPlan(
        mode="shadow" if shadow else "canary",
        shares=RolloutPlan().shares if canary is None else _shares(canary),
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
    work = works_here and shadow_work(target, since, follow or not target, scorer or [], judge, allow or [], [])
    started = _rollouts().start(ref, plan)
    if work:
        note(f"{started.reason} To go on with it later, run `checkrein rollout shadow {started.rollout.name}`.")
        _report(work(started.rollout.id), json)
        return
    _tell(started, json)
    note(f"It is controlled in the background. Follow it with `checkrein rollout status {started.rollout.name}`.")


@app.command()
def status(name: AnyName = None, json: JsonFlag = False) -> None:
    """Say how sure the evidence is, what was decided, and how much more traffic is needed."""
    if name:
        _report(_rollouts().status(name), json)
    else:
        _list(_rollouts().statuses(), json)


@app.command()
def check(name: AnyName = None, json: JsonFlag = False) -> None:
    """Take one control step, as the controller does by itself: ramp, promote, roll back or wait."""
    if name:
        _report(_rollouts().check(name), json)
    else:
        _list([_rollouts().check(each.rollout.id) for each in _rollouts().statuses(only_running=True)], json)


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
    """Grade a shadow's pairs, and with --target make more of them from stored traces."""
    _report(shadow_work(target, since, follow, scorer or [], judge, allow or [], allow_host or [])(name), json)


@app.command()
def promote(
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Even without evidence of safety.")] = False,
    json: JsonFlag = False,
) -> None:
    """Make the candidate the production version."""
    _tell(_rollouts().promote(name, force=force), json)


@app.command()
def rollback(
    name: Name,
    reason: Annotated[str | None, typer.Option(help="Why, for the record.")] = None,
    json: JsonFlag = False,
) -> None:
    """Take the candidate's traffic away. Running agents obey within 5 seconds."""
    _tell(_rollouts().rollback(name, why=reason), json)


def _rollouts() -> Rollouts:
    from ..core.backend import use
    from ..rollouts import Rollouts

    return use(Rollouts)


def _shares(text: str) -> list[float]:
    try:
        return [float(part.strip().removesuffix("%")) / 100 for part in text.split(",")]
    except ValueError as error:
        raise CheckreinError(f"--canary {text!r} is not a list of percentages. Write it as 5,25,50.") from error


def _keep_controlled(status: RolloutStatus) -> None:
    """With no server, start the controller if tasks wait for it, or if a webhook must hear of a new decision."""
    from ..core.backend import current_backend
    from ..rollouts.alerts.webhooks import channels
    from ..versions.controller_launch import ensure_controller

    backend = current_backend()
    is_news = time.time_ns() - status.decisions[-1].time_ns < NEWS_SECONDS * 1e9
    if status.has_open_tasks or (is_news and backend.maintain(lambda workspace: channels(workspace.settings.alerts))):
        ensure_controller(backend)


def _tell(status: RolloutStatus, as_json: bool) -> None:
    from ..rollouts.report import headline, to_document

    _keep_controlled(status)
    if as_json:
        print_json(to_document(status))
    else:
        show(headline(status))


def _report(status: RolloutStatus, as_json: bool) -> None:
    from ..rollouts.report import report, to_document
    from ..rollouts.shadow import compare_shadow

    _keep_controlled(status)
    pairs = compare_shadow(status) if status.rollout.mode == "shadow" else None
    if as_json:
        print_json(to_document(status) | ({"shadow": pairs.to_dict()} if pairs else {}))
    else:
        show(*report(status))
        if pairs and pairs.totals.taken:
            show("", pairs)


def _list(statuses: list[RolloutStatus], as_json: bool) -> None:
    from ..rollouts.report import headline, to_document

    if as_json:
        print_json([to_document(each) for each in statuses])
    else:
        lines = [f"{headline(each)} {each.reason}" for each in statuses]
        show(*lines or ["No rollout is running. Start one with `checkrein rollout start`."])
