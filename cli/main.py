"""The `checkrein` command. Each command imports its room when it runs, so that `--help` is quick."""

import sys

import typer

from ..core.errors import CheckreinError
from . import (
    alerts,
    audit,
    blaming,
    cost,
    dashboard,
    dataset,
    evaluating,
    exporting,
    importing,
    judging,
    keys,
    prompts,
    replaying,
    results,
    rollouts,
    serving,
    tasks,
    traces,
    upkeep,
)
from .demo import commands as starting

app = typer.Typer(
    help="Traces, costs and evaluation verdicts for LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(starting.demo)
app.command()(starting.init)
app.command("import")(importing.import_)
app.command()(dataset.dataset)
app.command("eval")(evaluating.evaluate)
app.command()(evaluating.score)
app.command()(results.runs)
app.command()(results.compare)
app.command()(blaming.blame)
app.add_typer(judging.app, name="judge")
app.command()(dashboard.dashboard)
app.command()(traces.traces)
app.command()(traces.trace)
app.command()(traces.sql)
app.command()(exporting.export)
app.command()(cost.cost)
app.command()(upkeep.compact)
app.command()(upkeep.prune)
app.command()(upkeep.backup)
app.command()(serving.serve)
app.add_typer(keys.app, name="keys")
app.command()(tasks.run)
app.command()(tasks.tasks)
app.command()(tasks.resume)
app.command()(tasks.approve)
app.command()(tasks.reject)
app.command()(tasks.pause)
app.command()(tasks.stop)
app.command()(tasks.instruct)
app.command()(replaying.replay)
app.command()(replaying.diff)
app.add_typer(audit.app, name="audit")
app.add_typer(prompts.app, name="prompts")
app.add_typer(rollouts.app, name="rollout")
app.add_typer(alerts.app, name="alerts")


def main() -> None:
    try:
        app(prog_name="checkrein")
    except CheckreinError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
