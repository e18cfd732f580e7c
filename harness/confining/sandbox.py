"""Tools that run a model's code, confined."""

import functools
import threading
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from ...core.errors import CheckreinError
from ...core.threads import call
from ..toolbox.tools import Context
from ..wrapping import tool
from .bubblewrap import WORK, SandboxLimits, sandbox_command

Folder = str | PathLike[str]

_AMPLE = SandboxLimits(seconds=60, cpu_seconds=60, memory_mb=256, processes=64, file_mb=1, output_bytes=2000)


def sandbox(
    folder: Folder | Callable[[Context], Folder] | None = None,
    *,
    readable: Iterable[Folder] = (),
    seconds: float = 30,
    cpu_seconds: float = 20,
    memory_mb: int = 512,
    processes: int = 64,
    file_mb: int = 100,
    output_bytes: int = 100_000,
    approval: bool | Callable[..., bool] = False,
) -> list[Callable[..., Any]]:
    """The tools `run_python` and `run_shell`. They run in bubblewrap, with no network, or not at all.

    `folder` is the one place that they can write, or a function that picks it for a task. With none, each call gets
    an empty one. `readable` are further paths to read, such as data or a virtual environment. Limits are for one call.
    """
    limits = SandboxLimits(seconds, cpu_seconds, memory_mb, processes, file_mb, output_bytes)
    shown = [Path(path).absolute() for path in ([readable] if isinstance(readable, str | PathLike) else readable)]

    async def run(ctx: Context | None, *program: str) -> dict[str, Any]:
        chosen = folder(ctx or Context()) if callable(folder) else folder
        cancelled = threading.Event()
        try:
            return dict(await call(_run, program, chosen, shown, limits, cancelled))
        finally:
            cancelled.set()

    async def run_python(code: str, ctx: Context | None = None) -> dict[str, Any]:
        return await run(ctx, "python3", "-c", code)

    async def run_shell(command: str, ctx: Context | None = None) -> dict[str, Any]:
        return await run(ctx, "bash", "-c", command)

    kept = "nothing is kept between calls" if folder is None else "its files are kept between calls"
    terms = f"It has no network and {seconds:g} s. It can write only in its folder {WORK}, and {kept}."
    run_python.__doc__ = f"Run a Python program, and get what it prints. {terms}"
    run_shell.__doc__ = f"Run a bash command, and get what it prints. {terms}"
    as_tool = tool(effect="read" if folder is None else "write", approval=approval, untrusted=True)
    return [as_tool(run_python), as_tool(run_shell)]


def _run(
    program: tuple[str, ...],
    given: Folder | None,
    readable: list[Path],
    limits: SandboxLimits,
    cancelled: threading.Event,
) -> dict[str, Any]:
    from .watching import run_watched

    folder = None if given is None else Path(given).absolute()
    try:
        for path in readable:
            path.stat()
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CheckreinError(f"The sandbox cannot use {error.filename}: {error.strerror}.") from error
    _check(tuple(sandbox_command(["true"], folder, readable, _AMPLE)))
    return run_watched(sandbox_command(program, folder, readable, limits), limits, cancelled)


@functools.lru_cache(maxsize=256)
def _check(command: tuple[str, ...]) -> None:
    """A sandbox that cannot be built is the user's to mend, and must not look like a fault in the model's code."""
    from .watching import run_watched

    outcome = run_watched(list(command), _AMPLE, threading.Event())
    if outcome.get("exit_code") != 0:
        raise CheckreinError(
            f"The sandbox cannot be built here, so the code did not run: {outcome['stderr'].strip() or outcome}. "
            "It needs bubblewrap 0.8 or later, and a kernel or container that allows user namespaces."
        )
