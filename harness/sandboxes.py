"""The command line that confines a program. All that is set here, the kernel holds."""

import contextlib
import functools
import math
import os
import selectors
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import psutil

from ..core.concurrency import call_nonblocking
from ..core.errors import CheckreinError
from .tool_decorator import tool
from .tools.base import Context

WORK = "/work"
NOBODY = 65534
MAX_OPEN_FILES = 256

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_WALLS = "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --new-session --clearenv"


@dataclass(frozen=True)
class SandboxLimits:
    seconds: float
    cpu_seconds: float
    memory_mb: int
    processes: int
    file_mb: int
    output_bytes: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise CheckreinError(f"The sandbox's `{name}` is {value!r}. Give a number above 0.")


def sandbox_command(
    program: Sequence[str], folder: Path | None, readable: Sequence[Path], limits: SandboxLimits
) -> list[str]:
    """With no `folder`, the one writable place is in memory, and goes with the program."""
    bwrap, file_bytes = _program("bwrap", "bubblewrap"), int(limits.file_mb * 2**20)
    sources = {path: str(path) for path in (*readable, *filter(None, [folder]))}
    command = []
    if os.getuid() == 0:
        sources = {path: f"/tmp/{number}" for number, path in enumerate(sources)}
        command = _leaving_root(bwrap, sources, _user_for(folder))
    command += [bwrap, *_WALLS.split(), "--as-pid-1", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
    for place in _SYSTEM:
        command += ["--ro-bind-try", place, place]
    command += ["--bind", sources[folder], WORK] if folder else ["--size", str(file_bytes), "--tmpfs", WORK]
    for path in readable:
        command += ["--ro-bind", sources[path], str(path)]
    command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORK]
    search = ":".join([*(f"{path}/bin" for path in readable), "/usr/local/bin:/usr/bin:/bin"])
    # Each thread of a numeric library, and each of malloc's arenas, would reserve much of the address space.
    variables = {"PATH": search, "HOME": WORK, "TMPDIR": WORK, "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
    for name, value in (variables | {"OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}).items():
        command += ["--setenv", name, value]
    # These are set inside the user namespace, where the count of processes is of this sandbox alone.
    held = {
        "as": int(limits.memory_mb * 2**20),
        "cpu": math.ceil(limits.cpu_seconds) + 1,  # just past where the watch ends it, and can say why
        "nproc": int(limits.processes) + 1,  # with the first, below
        "fsize": file_bytes,
        "nofile": MAX_OPEN_FILES,
        "core": 0,
    }
    prlimit = _program("prlimit", "util-linux")
    command += [prlimit, *(f"--{name}={value}" for name, value in held.items())]
    # A shell is the first process and collects orphans. bubblewrap's own would be in the code's reach, with no limits.
    return [*command, "--", "sh", "-c", '"$@"; exit', "sh", *program]


def _leaving_root(bwrap: str, sources: dict[Path, str], user: tuple[int, int]) -> list[str]:
    """No limit on processes binds root. So root puts the folders in another user's reach, and becomes that user."""
    command = [bwrap, "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/tmp", "--chdir", "/"]
    for path, within_reach in sources.items():
        command += ["--bind", str(path), within_reach]
    # When the agent dies, only a parent that keeps root's powers can pass the signal on to another user's process.
    command += [_program("unshare", "util-linux"), "--fork"]
    return [*command, _program("setpriv", "util-linux"), f"--reuid={user[0]}", f"--regid={user[1]}", "--clear-groups"]


def _user_for(folder: Path | None) -> tuple[int, int]:
    if folder and (status := folder.stat()).st_uid:
        return status.st_uid, status.st_gid or NOBODY
    if folder:
        if any(folder.iterdir()):
            raise CheckreinError(
                f"The sandbox's folder {folder} belongs to root, and code never runs as root. "
                f"Give it to another user (`chown -R {NOBODY} {folder}`), or name a new folder."
            )
        os.chown(folder, NOBODY, NOBODY)
    return NOBODY, NOBODY


def _program(name: str, package: str) -> str:
    if found := shutil.which(name):
        return found
    raise CheckreinError(
        f"The sandbox needs `{name}`, which is not on PATH, so the code did not run. "
        f"It works on Linux only: install the package {package}."
    )


# JOINED: Running a confined program, and ending it when its processes together pass a limit.


LOOK_SECONDS = 0.02


def run_watched(command: list[str], limits: SandboxLimits, cancelled: threading.Event) -> dict[str, Any]:
    """bubblewrap dies with the thread that started it, so this one stays until the end."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env={}, start_new_session=True
    ) as process:
        output = {"stdout": bytearray(), "stderr": bytearray()}
        try:
            passed = _watch(process, output, limits, cancelled)
        finally:
            if process.poll() is None:
                _end(process.pid)
    texts = {name: written.decode(errors="replace") for name, written in output.items()}
    return ({"stopped_by": passed} if passed else {"exit_code": process.returncode}) | texts


def _end(top: int) -> None:
    """Code can ask not to die with its parent. But the sandbox's first process takes all others with it."""
    for process in psutil.Process(top).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    os.killpg(top, signal.SIGKILL)


def _watch(
    process: subprocess.Popen[bytes], output: dict[str, bytearray], limits: SandboxLimits, cancelled: threading.Event
) -> str | None:
    """Collect the output until the program ends, or give the limit that it passed."""
    top, room, began = psutil.Process(process.pid), int(limits.output_bytes), time.monotonic()
    next_look = began + LOOK_SECONDS
    with selectors.DefaultSelector() as pipes:
        for name, written in output.items():
            pipes.register(getattr(process, name), selectors.EVENT_READ, written)
        while pipes.get_map() or process.poll() is None:
            for key, _ in pipes.select(LOOK_SECONDS if pipes.get_map() else 0.001):
                if not (chunk := os.read(key.fd, 1 << 16)):
                    pipes.unregister(key.fileobj)
                key.data.extend(chunk[:room])
                if (room := room - len(chunk)) < 0:
                    return f"the limit of {limits.output_bytes} bytes of output"
            if cancelled.is_set() or time.monotonic() - began > limits.seconds:
                return f"the limit of {limits.seconds:g} s"
            if time.monotonic() >= next_look:
                if passed := _limit_passed(top, limits):
                    return passed
                next_look = time.monotonic() + LOOK_SECONDS
    return None


def _limit_passed(top: psutil.Process, limits: SandboxLimits) -> str | None:
    """A parent is read before its children, so one that ends meanwhile never counts twice."""
    cpu_seconds, resident = 0.0, {}
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in top.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                cpu_seconds += sum(process.cpu_times()[:4])
                resident[process] = process.memory_info().rss
    if cpu_seconds > limits.cpu_seconds:
        return f"the limit of {limits.cpu_seconds:g} s of CPU"
    most = limits.memory_mb * 2**20
    if sum(resident.values()) > most and sum(_share(*each) for each in resident.items()) > most:
        return f"the limit of {limits.memory_mb:g} MB of memory"
    return None


def _share(process: psutil.Process, resident: int) -> int:
    """Its memory with each shared page split among those that share it, which is slower to learn."""
    try:
        return int(process.memory_full_info().pss)
    except psutil.AccessDenied:
        return resident
    except psutil.NoSuchProcess:
        return 0


# JOINED: Tools that run a model's code, confined.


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
            return dict(await call_nonblocking(_run, program, chosen, shown, limits, cancelled))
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

    outcome = run_watched(list(command), _AMPLE, threading.Event())
    if outcome.get("exit_code") != 0:
        raise CheckreinError(
            f"The sandbox cannot be built here, so the code did not run: {outcome['stderr'].strip() or outcome}. "
            "It needs bubblewrap 0.8 or later, and a kernel or container that allows user namespaces."
        )
