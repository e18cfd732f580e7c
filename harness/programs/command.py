"""`CommandTarget`: an agent that is started for each turn, reads the case on stdin, and answers on stdout."""

import functools
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from opentelemetry import trace as otel

from ...core.errors import CheckreinError
from ...core.targets import COMMAND_PREFIX
from ...core.terminal import print_note
from ...tracing.sdk.observation import COMMAND_PURPOSE_VARIABLE, Observation
from ...tracing.sdk.task_context import active_task
from ..run_mode import current_mode
from .base import ProgramTarget, traceparent
from .loopback import mounted
from .process import CommandProcess
from .recorder import ProviderProxy, provider_urls
from .span_receiver import deliver_to, moved_under, receive_otlp
from .tool_spans import add_tool_spans

BASE_URL_HINT = "A command must call its model at a base URL that it is given, such as OPENAI_BASE_URL."

_SHELL_SYNTAX = re.compile(r"\|\|?|&&?|;|<|\d?>>?(&\d)?")
_SCRIPT = re.compile(r"[\w./\\-]+\.(?:[cm]?[jt]s|py|rb|sh|go|jar|php|exs?|dll)")
_INSTALLED = re.compile(r"node_modules|\.?venv|python[\d.]*(?:\.exe)?")
# These programs run a script from its file. Any other program may only be passing the script's name on.
_INTERPRETER = re.compile(
    r"python[\d.]*|py|uv|poetry|pipenv|pdm|node|deno|bun|npx|pnpm|yarn|tsx|ts-node|ruby|bundle|php|go|java|dotnet"
    r"|elixir|(ba|da|z)?sh|env"
)
_RUNS_ELSEWHERE = re.compile(r"(?<![\w.-])(docker(-compose)?|podman|nerdctl|kubectl|ssh|curl|wget|uvx|pipx)(?![\w./-])")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|z)?sh\b")


class CommandTarget(ProgramTarget):
    """The target `cmd:COMMAND`, which runs in `folder`. The command is split into words, and no shell reads it.

    Attributes:
        variables: Environment variables to set for the command, besides this process's own.
    """

    kind = "command"

    def __init__(self, spec: str, folder: Path | None = None) -> None:
        self.spec = self.identity = spec
        self.folder, self._arguments = folder or Path.cwd(), _split(spec.removeprefix(COMMAND_PREFIX))
        self.name = Path(next(filter(_SCRIPT.fullmatch, self._arguments), self._arguments[0])).stem
        self.variables: Mapping[str, str] = {}
        self._provider_urls = provider_urls(self.folder)
        self._has_completed = False

    @property
    def source(self) -> Path | None:
        """The file that holds the command's code, such as `agent.mjs` in `node agent.mjs`, or None if it is unknown.

        If the command names no script, this is its executable, provided that the user built it.
        """
        program = Path(self._arguments[0])
        is_installed = shutil.which(program.name) or any(map(_INSTALLED.fullmatch, program.parts))
        named = [*map(Path, filter(_SCRIPT.fullmatch, self._arguments)), *([] if is_installed else [program])]
        return next((path.resolve() for name in named if os.path.isfile(path := self.folder / name)), None)  # noqa: PTH113

    @property
    def runs_local_code(self) -> bool:
        """Whether the command is known to run code from the user's own files.

        It is true if the command starts an executable that the user built, or starts an interpreter on the user's
        script or module. It is false if the command, or the shell script that it starts, names a program that runs code
        from elsewhere, such as `docker`, `ssh` or `uvx`.
        """
        program, source, words = self._arguments[0], self.source, " ".join(self._arguments)
        is_interpreted = _INTERPRETER.fullmatch(Path(program).name.removesuffix(".exe"))
        if source is None:
            module = is_interpreted and re.search(r" -m (\w+)", words)
            places = (f"{module[1]}.py", module[1], f"src/{module[1]}") if module else ()
            return any((self.folder / place).exists() for place in places)
        with suppress(OSError), source.open(errors="replace") as file:
            if _SHELL_SCRIPT.match(start := file.read(100)) or source.suffix == ".sh":
                words += f" {start}{file.read()}"
        return bool(is_interpreted or source == (self.folder / program).resolve()) and not _RUNS_ELSEWHERE.search(words)

    async def collect_late_spans(self, observation: Observation) -> None:
        """Return without waiting, since a command has sent all its spans by the time it exits.

        If the first trial that completes has no model call, print a hint on how to get the command's calls recorded.
        """
        if not self._has_completed and (trace := observation.trace()) and trace.status == "completed":
            self._has_completed = True
            if not trace.model_calls:
                print_note(f"A trial of {self.name} recorded no model call, so its cost is unknown. {BASE_URL_HINT}")

    async def _exchange(self, body: bytes, parent: otel.SpanContext) -> str:
        task, process = active_task(), CommandProcess()
        assert task is not None
        first = len(task.collected or ())
        ids = f"{parent.trace_id:032x}", f"{parent.span_id:016x}"
        receiver = functools.partial(receive_otlp, lambda batch: deliver_to(task, moved_under(batch, *ids)))
        proxy = ProviderProxy(self._provider_urls, current_mode().kind == "replay", process.stop)
        with mounted(proxy) as proxy_url, mounted(receiver) as receiver_url:
            environment = self._environment(proxy_url, receiver_url)
            environment |= {"TRACEPARENT": traceparent(parent), COMMAND_PURPOSE_VARIABLE: task.purpose}
            try:
                output = await process.run(self._arguments, self.folder, environment, body + b"\n")
            except OSError as error:
                raise CheckreinError(
                    f"The command {self._arguments[0]} cannot be started in {self.folder}: {error.strerror}. "
                    "Name a program on the PATH, or give the path of an executable file."
                ) from error
            finally:
                proxy.close()
                add_tool_spans(task, ids[1], first)
        return output.decode("utf-8-sig", errors="replace").rstrip("\r\n")

    def _environment(self, proxy_url: str, receiver_url: str) -> dict[str, str]:
        """Return the command's environment variables, which send its model calls and spans to the two given URLs.

        This process's own OTLP settings are left out, because they are meant for another endpoint.
        """
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_EXPORTER_OTLP_")}
        direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
        return {
            **inherited,
            **self.variables,
            **{variable: f"{proxy_url}/{variable}" for variable in self._provider_urls},
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "*" if direct.startswith("*,") else direct),
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver_url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "PWD": str(self.folder),
        }


def _split(command: str) -> list[str]:
    """Split a command into its arguments, as a POSIX shell does. Refuse what only a shell could run."""
    try:
        arguments = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise CheckreinError(f"The command {command!r} cannot be split into words: {error}.") from error
    if not arguments or not arguments[0]:
        raise CheckreinError(f'The target names no command. Write it as in "{COMMAND_PREFIX}node agent.mjs".')
    bare = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "quoted", command).split()
    if any(map(_SHELL_SYNTAX.fullmatch, bare)) or re.match(r"\w+=", bare[0]):
        raise CheckreinError(
            "The command needs a shell, and checkrein starts none. "
            f"Put it in a script, or write: {COMMAND_PREFIX}sh -c {shlex.quote(command.strip())}"
        )
    return arguments
