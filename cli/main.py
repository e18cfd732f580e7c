"""The `checkrein` command: the table of subcommands, and the entry point.

Each subcommand imports the packages that it needs when it runs, so that `--help` starts quickly.
"""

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
    improve,
    judge,
    keys,
    maintenance,
    memory,
    problems,
    projects,
    prompts,
    replay,
    rollout,
    rollout_watch,
    serve,
    tasks,
    traces,
    why,
)
from .demo import commands as demo
from .demo.folder import routed


class SectionedGroup(TyperGroup):
    """A command group whose `--help` lists commands by section, each with its full first sentence.

    Typer's own panels would do the same, but they import rich, which is slow.
    """

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        width = max(map(len, self.commands))
        for name, command in self.commands.items():
            title = getattr(command, "rich_help_panel", None) or "Commands"
            sections[title].append((name.ljust(width), command.get_short_help_str(sys.maxsize)))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


_SECTIONS: dict[str, dict[str, Callable[..., None] | typer.Typer]] = {
    "Get started": {"demo": demo.demo, "init": demo.init, "dashboard": serve.dashboard},
    "Compare versions": {
        "eval": eval.evaluate,
        "compare": compare.compare,
        "runs": compare.runs,
        "score": eval.score,
        "blame": eval.blame,
        "judge": judge.app,
        "dataset": import_export.dataset,
    },
    "Traces and cost": {
        "import": import_export.import_,
        "traces": traces.traces,
        "trace": traces.trace,
        "cost": cost.cost,
        "sql": traces.sql,
        "replay": replay.replay,
        "diff": replay.diff,
        "export": import_export.export,
    },
    "Find and fix problems": {"problems": problems.app, "why": why.why, "improve": improve.improve},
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
    "Server and maintenance": {
        "serve": serve.serve,
        "worker": serve.worker,
        "mcp": serve.mcp,
        "keys": keys.app,
        "projects": projects.app,
        "compact": maintenance.compact,
        "copy": maintenance.copy,
        "prune": maintenance.prune,
        "backup": maintenance.backup,
        "doctor": maintenance.doctor,
    },
}

rollout.app.command()(rollout_watch.watch)

app = typer.Typer(
    cls=SectionedGroup,
    help="Trace LLM agents, track their cost, compare versions, and release them safely.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(projects.choose_project)
for title, commands in _SECTIONS.items():
    for name, command in commands.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, cls=SectionedGroup, rich_help_panel=title)
        else:
            # The options in `checkrein demo COMMAND OPTIONS` belong to COMMAND.
            parsing = {"allow_interspersed_args": command is not demo.demo}
            app.command(name, rich_help_panel=title, context_settings=parsing)(command)


def main() -> None:
    """Run the command line. A `CheckreinError` is printed to stderr, and the exit status is 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # escape characters that the locale cannot encode
    try:
        app(routed(sys.argv[1:]), prog_name="checkrein")
    except CheckreinError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
