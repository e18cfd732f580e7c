"""`checkrein rollout watch`: compare two releases while another system, such as Kubernetes, splits their traffic."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import CheckreinError, UnavailableError
from .output import JsonFlag, note
from .rollout import EnvOption, MarginOption, SkipOption, SloOption, keep_controlled, print_headline, print_report

if TYPE_CHECKING:
    from ..rollouts import RolloutStatus

PAUSE_SECONDS = 2
OUTAGE_SECONDS = 300  # how long --wait keeps retrying when the server does not answer
_EXIT_STATUSES = {"safe": 0, "worse": 1, "finished": 3}


def watch(
    agent: Annotated[
        str, typer.Argument(metavar="AGENT", help="The agent's name, or its `service.name` if its spans name no agent.")
    ],
    baseline: Annotated[str, typer.Option(metavar="RELEASE", help="The release that is in production.")],
    candidate: Annotated[str, typer.Option(metavar="RELEASE", help="The release that is being rolled out.")],
    share: Annotated[
        str | None,
        typer.Option(
            metavar="10%",
            help="The candidate's share of the two releases' traffic. If the candidate reports clearly less traffic "
            "than this, that counts as harm. Without this option, the verdict is never `safe`. When the split "
            "changes, run the command again with the new share.",
        ),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the verdict. Exit with 0 if safe, 1 if worse and 3 if undecided.")
    ] = False,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SCORE",
            help="Also check whether this score gets worse. If the score's range is not 0 to 1, write "
            "SCORE=WORST..BEST. May be repeated.",
        ),
    ] = None,
    window: Annotated[
        str,
        typer.Option(
            metavar="TIME",
            help="How long to wait for a task's spans and scores. Make it longer than your longest task takes.",
        ),
    ] = "10m",
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Include the stored traces from this time on, such as 2h.")
    ] = None,
    env: EnvOption = None,
    margin: MarginOption = 0.05,
    slo: SloOption = None,
    skip: SkipOption = None,
    max_time: Annotated[
        str, typer.Option(metavar="TIME", help="End the watch with no verdict after this long.")
    ] = "7d",
    json: JsonFlag = False,
) -> None:
    """Compare two releases while another system, such as Kubernetes or a feature flag, splits traffic between them.

    A watch moves no traffic. Its limit on the chance of a wrong verdict holds only if the split is random.
    """
    from ..core.backend import use
    from ..core.times import parse_seconds, parse_time_zone, parse_user_time
    from ..rollouts import GuardedScore, RolloutPlan, Rollouts

    plan = RolloutPlan(
        mode="watch",
        shares=[] if share is None else [_parse_share(share)],
        env=env or None,
        metrics=[GuardedScore.parse(text) for text in metric or ()],
        margin=margin,
        window_seconds=parse_seconds(window),
        slo_seconds=None if slo is None else parse_seconds(slo),
        skip=skip or [],
        max_seconds=parse_seconds(max_time),
    )
    since_ns = parse_user_time(since, parse_time_zone("UTC")) if since else None
    status = use(Rollouts).watch(agent, baseline, candidate, plan, since_ns)
    is_new = not status.revision
    note(status.reason if is_new else "This watch was running already, and keeps its evidence.")
    if not wait:
        print_headline(status, json)
        note(f"The watch runs in the background. Follow it with `checkrein rollout status {agent}`.")
        return
    note(f"Waiting for the verdict. Ctrl-C leaves the watch running, and `checkrein rollout stop {agent}` ends it.")
    status = _wait_for_verdict(status)
    print_report(status, json)
    raise typer.Exit(_EXIT_STATUSES[status.rollout.state])


def _parse_share(text: str) -> float:
    """Parse a percentage such as 10% or 10, or a fraction such as 0.1."""
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        number = 0
    share = number / 100 if "%" in text or number > 1 else number
    if not 0 < share < 1:
        raise CheckreinError(f"--share {text!r} is not a share above 0% and below 100%. Write it as 10% or 0.1.")
    return share


def _wait_for_verdict(status: RolloutStatus) -> RolloutStatus:
    """Check a watch repeatedly until it ends, and return its final status.

    Progress is printed meanwhile. Any unsent alerts are sent before this returns.
    """
    from ..core.backend import use
    from ..core.display import plural
    from ..rollouts import Rollouts
    from ..rollouts.alerts import Alerts

    shown, answered_at = None, time.monotonic()
    while True:
        try:
            read = use(Rollouts).check if status.needs_check else use(Rollouts).status
            status, answered_at = read(status.rollout.id), time.monotonic()
            if status.rollout.state != "running":
                use(Alerts).announce()
                return status
            keep_controlled(status)
        except UnavailableError:
            if time.monotonic() - answered_at > OUTAGE_SECONDS:
                raise
        latest = status.latest
        if (progress := (latest.units, latest.candidate_tasks > 0, latest.tasks > latest.candidate_tasks)) != shown:
            shown = progress
            note(f"{plural(latest.units, 'unit')} tested. {status.reason}")
        time.sleep(PAUSE_SECONDS)
