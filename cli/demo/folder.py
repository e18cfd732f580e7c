"""The demo's workspace, which is a folder inside the user's own workspace.

This module also decides when an ordinary command, such as `checkrein traces`, should use the demo's workspace.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...core.errors import CheckreinError, NotFoundError
from ..output import note

PROMPT = "demo-support"
SETTINGS = """\
[targets]
demo-support = "checkrein.cli.demo.live:support"
demo-advisor = "checkrein.cli.demo.advisor:agent"

[alerts]
p95_seconds = 10
window_minutes = 360
min_tasks = 5
"""
# These commands only show stored data or act on it, so they have nothing to work on in an empty workspace.
_NEED_DATA = {
    *("dashboard", "traces", "trace", "diff", "cost", "sql", "problems", "runs", "compare", "rollout"),
    *("tasks", "approve", "reject", "resume"),
}

# These commands prepare for the user's own data, or manage it, whatever their arguments are.
_NEVER_ROUTED = ("demo", "keys", "projects", "backup", "copy", "import", "serve", "init", "rollout watch")


def demo_home() -> Path:
    """Return the folder of the demo's workspace, which may not exist yet."""
    from ...core.workspace import current_workspace

    own = current_workspace()
    return own.home if own.is_demo else own.home / "demo"


@contextmanager
def existing_demo() -> Iterator[None]:
    """Use the demo's workspace within the block. Raise `NotFoundError` if the demo has not been run."""
    if not _holds_demo(home := demo_home()):
        raise NotFoundError("The demo has no data in this folder yet. Run `checkrein demo` first.")
    with _using(home):
        yield


@contextmanager
def new_demo() -> Iterator[None]:
    """Replace the demo's workspace with an empty one, and use it within the block.

    If the block raises an error, the new workspace is deleted, so that no later command shows incomplete data.
    """
    from filelock import FileLock, Timeout

    from ...core.files import make_private_folder
    from ...core.workspace import DEMO_NAME, SETTINGS_NAME

    home = demo_home()
    lock = FileLock(home.with_name(f"{home.name}.lock"), timeout=0)
    try:
        if not home.parent.exists():
            make_private_folder(home.parent)
            (home.parent / ".gitignore").write_text("*\n", encoding="utf-8")
        lock.acquire()
        if _holds_demo(home):
            note("Replacing the data of the last demo.")
            shutil.rmtree(home)
        elif home.exists() and any(home.iterdir()):
            raise CheckreinError(f"The demo needs the folder {home}, which holds other files. Move them elsewhere.")
        make_private_folder(home)
        (home / DEMO_NAME).write_text("`checkrein demo` made this folder, and replaces it each time.\n", "utf-8")
        (home / SETTINGS_NAME).write_text(SETTINGS, encoding="utf-8")
    except Timeout as error:
        raise CheckreinError("Another `checkrein demo` is making its data here. Wait until it has finished.") from error
    except OSError as error:
        raise CheckreinError(
            f"The demo cannot write to {home}: {error.strerror}. Run it elsewhere, or set CHECKREIN_HOME."
        ) from error
    else:
        try:
            with _using(home):
                yield
        except BaseException:
            shutil.rmtree(home, ignore_errors=True)
            raise
    finally:
        lock.release()


def routed(arguments: list[str]) -> list[str]:
    """Return the command line's `arguments`, with "demo" put first if the command should run on the demo's data.

    That happens only after the demo has been run, and only in these two cases:

    - The command names the demo's prompt, and the user's workspace has no prompt of that name.
    - The command needs stored data, and the user's workspace has none.

    The commands in `_NEVER_ROUTED` are always left unchanged.
    """
    names_prompt = any(word.rpartition("=")[2].partition("@")[0] == PROMPT for word in arguments)
    command = arguments[0] if arguments else ""
    if command in _NEVER_ROUTED or " ".join(arguments[:2]) in _NEVER_ROUTED:
        return arguments
    if not (names_prompt or command in _NEED_DATA):
        return arguments
    from ...core.workspace import URL_VARIABLE, current_workspace

    own = current_workspace()
    if own.is_demo or command.startswith("-") or not _holds_demo(demo_home()):
        return arguments
    is_empty = not (own.catalog.path.exists() or os.environ.get(URL_VARIABLE) or os.environ.get("CHECKREIN_STORE"))
    if not is_empty and (not names_prompt or _has_own_prompt()):
        return arguments
    note("Using the demo's simulated data" + ("." if names_prompt else ", because your own workspace is empty."))
    return ["demo", *arguments]


def _has_own_prompt() -> bool:
    from ...core.backend import use
    from ...versions import PromptRegistry

    return any(entry.prompt.name == PROMPT for entry in use(PromptRegistry).versions())


def _holds_demo(home: Path) -> bool:
    from ...core.workspace import DEMO_NAME

    return (home / DEMO_NAME).is_file()


@contextmanager
def _using(home: Path) -> Iterator[None]:
    """Make `home` the workspace of this process and its children, within the block.

    The user's `CHECKREIN_*` and `OTEL_*` environment variables are unset within the block, so that none of the demo's
    data reaches the user's server, collector or webhook.
    """
    saved = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(("CHECKREIN_", "OTEL_"))}
    os.environ["CHECKREIN_HOME"] = str(home)
    try:
        yield
    finally:
        del os.environ["CHECKREIN_HOME"]
        os.environ.update(saved)
