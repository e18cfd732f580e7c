"""`checkrein rollout shadow`: the process that shadows stored traces, and grades pairs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import CheckreinError
from .output import note, running_users_code

if TYPE_CHECKING:
    from ..evals.rollouts import Status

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
) -> Callable[[str], Status]:
    """Checks all that it can before a rollout starts, and gives the function that then works on it."""
    from ..core.times import parse_moment, zone_named
    from ..evals.shadowing.grading import Grader
    from ..evals.shadowing.working import Worker
    from ..harness.shadowing.stored import Follower

    if not target and (since or allow or allow_hosts):
        raise CheckreinError(
            "--since, --allow and --allow-host are for stored traces. Name the agent to run on them with --target."
        )
    since_ns = parse_moment(since, zone_named("UTC")) if since else None
    with running_users_code():
        follower, grader = Follower(target, allow) if target else None, Grader(scorers, rubric)
    follows = follow or bool(target and not since)

    def work(name: str) -> Status:
        worker = Worker(name, follower, grader, since_ns, allow_hosts)
        if follows:
            note("Following the shadow until it ends. Ctrl-C stops this process, and keeps the pairs so far.")
        with running_users_code():
            return worker.run(follows)

    return work
