"""How `--help` lists commands."""

import io
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperGroup

from ..core.errors import CheckreinError
from . import (
    alerts,
    audit,
    compare,
    cost,
    eval,
    import_export,
    judge,
    keys,
    maintenance,
    memory,
    prompts,
    replay,
    rollout,
    serve,
    tasks,
    traces,
)
from . import eval as blaming
from . import import_export as dataset
from . import import_export as exporting
from . import maintenance as doctor
from . import serve as serving
from .demo import commands as starting


class SectionedGroup(TyperGroup):
    """Under the title of each command's panel, with its whole first sentence. Typer's panels need the slower rich."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        width = max(map(len, self.commands))
        for name, command in self.commands.items():
            title = getattr(command, "rich_help_panel", None) or "Commands"
            sections[title].append((name.ljust(width), command.get_short_help_str(sys.maxsize)))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


# JOINED: The `checkrein` command. Each command imports its room when it runs, so that `--help` is quick.


_SECTIONS: dict[str, dict[str, Callable[..., None] | typer.Typer]] = {
    "Start": {"demo": starting.demo, "init": starting.init, "dashboard": serve.dashboard},
    "Compare versions": {
        "eval": eval.evaluate,
        "compare": compare.compare,
        "runs": compare.runs,
        "score": eval.score,
        "blame": blaming.blame,
        "judge": judge.app,
        "dataset": dataset.dataset,
    },
    "Traces and cost": {
        "import": import_export.import_,
        "traces": traces.traces,
        "trace": traces.trace,
        "cost": cost.cost,
        "sql": traces.sql,
        "replay": replay.replay,
        "diff": replay.diff,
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
    "Release": {"prompts": prompts.app, "rollout": rollout.app, "alerts": alerts.app, "audit": audit.app},
    "Server and upkeep": {
        "serve": serving.serve,
        "worker": serving.worker,
        "keys": keys.app,
        "compact": maintenance.compact,
        "copy": maintenance.copy,
        "prune": maintenance.prune,
        "backup": maintenance.backup,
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
