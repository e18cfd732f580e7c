"""The command line that confines a program. All that is set here, the kernel holds."""

import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import CheckreinError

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
