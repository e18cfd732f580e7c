"""The `checkrein` command. Each command imports its room when it runs, so that `--help` is quick."""

import io
import sys
from collections.abc import Callable

import typer

from ..core.errors import CheckreinError
from . import (
    alerts,
    audit,
    blaming,
    cost,
    dashboard,
    dataset,
    doctor,
    evaluating,
    exporting,
    importing,
    judging,
    keys,
    memory,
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
from .listing import SectionedGroup

_SECTIONS: dict[str, dict[str, Callable[..., None] | typer.Typer]] = {
    "Start": {"demo": starting.demo, "init": starting.init, "dashboard": dashboard.dashboard},
    "Compare versions": {
        "eval": evaluating.evaluate,
        "compare": results.compare,
        "runs": results.runs,
        "score": evaluating.score,
        "blame": blaming.blame,
        "judge": judging.app,
        "dataset": dataset.dataset,
    },
    "Traces and cost": {
        "import": importing.import_,
        "traces": traces.traces,
        "trace": traces.trace,
        "cost": cost.cost,
        "sql": traces.sql,
        "replay": replaying.replay,
        "diff": replaying.diff,
        "export": exporting.export,
    },
    "Run tasks": {
        "run": tasks.run,
        "tasks": tasks.tasks,
        "resume": tasks.resume,
        "approve": tasks.approve,
        "reject": tasks.reject,
        "pause": tasks.pause,
        "stop": tasks.stop,
        "instruct": tasks.instruct,
        "memory": memory.app,
    },
    "Release": {"prompts": prompts.app, "rollout": rollouts.app, "alerts": alerts.app, "audit": audit.app},
    "Server and upkeep": {
        "serve": serving.serve,
        "worker": serving.worker,
        "keys": keys.app,
        "compact": upkeep.compact,
        "copy": upkeep.copy,
        "prune": upkeep.prune,
        "backup": upkeep.backup,
        "doctor": doctor.doctor,
    },
}

app = typer.Typer(
    cls=SectionedGroup,
    help="Traces, costs and evaluation verdicts for LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for title, commands in _SECTIONS.items():
    for name, command in commands.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, cls=SectionedGroup, rich_help_panel=title)
        else:
            app.command(name, rich_help_panel=title)(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for what the locale cannot show
    try:
        app(prog_name="checkrein")
    except CheckreinError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
