"""The workspace: the folder of stored data, and its settings.

The folder is searched for in the current directory and then in its parents, as git searches for a repository. The
workspace that is found is called the host's workspace, and it holds the data of the default project.

Each other project has a folder `projects/NAME` inside the host's workspace. That folder holds the project's settings,
and the project's own workspace, a folder named `workspace-ID`. The id is random, so a new project never gets the data,
the caches or the pending requests of a deleted project that had the same name.
"""

from __future__ import annotations

import functools
import os
import re
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

from .access import DEFAULT_PROJECT
from .catalog import Catalog
from .errors import NotFoundError, warn_once
from .forks import delay_forks

if TYPE_CHECKING:
    from .settings import Settings

P = ParamSpec("P")
T = TypeVar("T")

FOLDER_NAME = ".checkrein"
SETTINGS_NAME = "checkrein.toml"
CATALOG_NAME = "catalog.sqlite"
DEMO_NAME = "checkrein-demo.txt"  # a file that marks the demo's workspace
PROJECTS_NAME = "projects"
HOME_PREFIX = "workspace-"  # followed by the project's id
PROJECT_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,39}")
URL_VARIABLE = "CHECKREIN_URL"  # names a server, which is then used in place of a workspace
KEY_VARIABLE = "CHECKREIN_API_KEY"
PROJECT_VARIABLE = "CHECKREIN_PROJECT"

_PROJECT_HOME = re.compile(HOME_PREFIX + "([0-9a-f]{12})")
_entered: ContextVar[Workspace | None] = ContextVar("checkrein_workspace", default=None)
open_projects: dict[Path, Workspace] = {}  # the project workspaces that this process has used, keyed by `home`


class Workspace:
    """A workspace's paths, catalog and settings.

    Attributes:
        start: The folder from which the workspace was searched.
        home: The folder that holds the data.
        project_name: The name of the project whose workspace this is.
        project_id: That project's id, which is empty for the default project.
        is_demo: Whether `checkrein demo` made the workspace.
        used_at: When a caller last used the project, by `time.monotonic`.
        released_at: When `release` was last called, by the same clock.
    """

    def __init__(self, start: Path, home: Path | None = None) -> None:
        """Use the workspace at `home`. If `home` is None, use the nearest workspace in `start` or its parent folders.

        Nothing is created until the first write.
        """
        upward = [start, *start.parents]
        project = next((f for f in upward if (f / FOLDER_NAME).is_dir() or (f / SETTINGS_NAME).is_file()), start)
        self.start = start
        self.home = start / home.expanduser() if home else project_home_in(project) or project / FOLDER_NAME
        self.project_id = _project_id(self.home)
        self.project_name = self.home.parent.name if self.project_id else DEFAULT_PROJECT
        self.catalog = Catalog(self.home / CATALOG_NAME, self.project_name if self.project_id else None)
        self.is_demo = (self.home / DEMO_NAME).is_file()
        self.used_at = self.released_at = time.monotonic()
        self._kept: dict[Hashable, Any] = {}
        self._kept_until_idle: dict[Hashable, Any] = {}
        # The host's settings, such as a webhook, must apply neither to another project nor to simulated data.
        folders = [self.home.parent] if self.project_id else [self.home] if self.is_demo else None
        self._settings_files = [each / SETTINGS_NAME for each in folders or (*upward, self.home, self.home.parent)]

    @property
    def settings_file(self) -> Path | None:
        return next((path for path in self._settings_files if path.is_file()), None)

    @property
    def project(self) -> Path:
        """The folder to which paths in the settings are relative.

        For the default project, this is the folder of checkrein.toml, or `start` if there is no such file. For any
        other project, it is the project's folder, `projects/NAME`.
        """
        if self.project_id:
            return self.home.parent
        return self.settings_file.parent if self.settings_file else self.start

    @property
    def settings(self) -> Settings:
        """The current settings. They are reloaded when they change, so an edit reaches a running process."""
        path = self.settings_file
        if self.project_id and not path:
            self.catalog.create()  # raises for a deleted project, which must not run without its privacy rules
        variables = tuple((name, os.environ[name]) for name in os.environ if name.startswith("CHECKREIN_"))
        status = path.stat() if path else None
        return _load(path, bool(self.project_id), (variables, status and (status.st_mtime_ns, status.st_size)))

    def release(self) -> None:
        """Free the memory and the files that an idle workspace does not need. The workspace can still be used.

        This drops the results that `per_workspace` cached with `until_idle`, and closes the catalog's idle connections.
        """
        self._kept_until_idle, self.released_at = {}, time.monotonic()
        self.catalog.close()


def per_workspace(
    function: Callable[Concatenate[Workspace, P], T], *, until_idle: bool = False
) -> Callable[Concatenate[Workspace, P], T]:
    """Return a cached version of `function`, whose first argument is a workspace.

    The results are stored on that `Workspace` object. So, unlike in a cache of fixed size, no result is evicted when a
    server has many projects.

    With `until_idle`, the results are dropped by `Workspace.release`, which is called when a project is idle. Use
    `until_idle` for any large result.
    """

    def cached(workspace: Workspace, /, *args: P.args, **kwargs: P.kwargs) -> T:
        kept, key = workspace._kept_until_idle if until_idle else workspace._kept, (function, args, *kwargs.items())
        return cast(T, kept[key] if key in kept else kept.setdefault(key, function(workspace, *args, **kwargs)))

    return cached


def current_workspace() -> Workspace:
    """Return the workspace that the calling code should use.

    Within an `in_workspace` block, this is the workspace that was entered. Otherwise it is the workspace at
    CHECKREIN_HOME or, without that variable, the nearest workspace at or above the current folder. If CHECKREIN_PROJECT
    names a project and CHECKREIN_URL is not set, that project's workspace is returned in place of the one that was
    found.
    """
    if entered := _entered.get():
        return entered
    found = _find(os.getcwd(), os.environ.get("CHECKREIN_HOME"))  # noqa: PTH109 (text is a faster cache key)
    if (name := os.environ.get(PROJECT_VARIABLE, "").strip()) and not os.environ.get(URL_VARIABLE, "").strip():
        return _chosen_project(found, name)
    return found


def host_workspace() -> Workspace:
    """Return the default project's workspace, whatever project is current."""
    found = _find(os.getcwd(), os.environ.get("CHECKREIN_HOME"))  # noqa: PTH109
    return _find(str(found.home.parents[3]), str(found.home.parents[2])) if found.project_id else found


@contextmanager
def in_workspace(workspace: Workspace) -> Iterator[None]:
    """Make `current_workspace` return `workspace` within this block. Threads started in the block are not affected."""
    token = _entered.set(workspace)
    try:
        yield
    finally:
        _entered.reset(token)


def entered_project() -> str:
    """Return the current project's name for a log line, without searching for a workspace.

    Within an `in_workspace` block, this is the project that was entered. Otherwise it is the default project.
    """
    return entered.project_name if (entered := _entered.get()) else DEFAULT_PROJECT


def project_workspace(name: str, project_id: str = "") -> Workspace:
    """Return the workspace of this host's project `name`.

    If `project_id` is given, the workspace's path is built from the name and the id, without checking that the project
    exists.

    Raises:
        NotFoundError: If `name` is not a valid project name, or if no id is given and no project has this name.
    """
    host = host_workspace()
    if name == DEFAULT_PROJECT:
        return host
    folder = host.home / PROJECTS_NAME / name
    home = PROJECT_NAME.fullmatch(name) and (
        folder / f"{HOME_PREFIX}{project_id}" if project_id else project_home_in(folder)
    )
    if not home:
        raise NotFoundError(f"There is no project named {name[:100]!r}. `checkrein projects list` shows them.")
    return open_projects.get(home) or open_projects.setdefault(home, Workspace(folder, home))


def project_home_in(folder: Path) -> Path | None:
    """Return the path of the `workspace-ID` folder inside `folder`, if `folder` is a project's `projects/NAME` folder.

    Return None for any other folder, and for a project's folder that holds no workspace with a catalog.
    """
    if folder.parent.name != PROJECTS_NAME:
        return None
    homes = (home for home in folder.glob(f"{HOME_PREFIX}*") if _project_id(home))
    return next((home for home in homes if (home / CATALOG_NAME).is_file()), None)


def _project_id(home: Path) -> str:
    match = _PROJECT_HOME.fullmatch(home.name)
    return match[1] if match and home.parent.parent.name == PROJECTS_NAME else ""


@per_workspace
def _chosen_project(_found: Workspace, name: str) -> Workspace:
    """Return the workspace of the project `name`, which is the value of CHECKREIN_PROJECT.

    Only the default project takes settings from CHECKREIN_* variables. For any other project, warn if such variables
    are set. `_found` is used only by `per_workspace`, to hold the cached result.
    """
    from .settings import Settings

    workspace, prefix = project_workspace(name), "CHECKREIN_"
    given = (each for each in sorted(os.environ) if each.startswith(prefix) and os.environ[each])
    settings = set(Settings.model_fields) - {"env"}  # a task reads CHECKREIN_ENV itself
    ignored = [each for each in given if each.removeprefix(prefix).partition("__")[0].lower() in settings]
    if ignored and workspace.project_id:
        own = workspace.project / SETTINGS_NAME
        warn_once(f"The project {name} ignores {', '.join(ignored)}. Its settings are in {own}.")
    return workspace


@functools.lru_cache(maxsize=8)
def _find(folder: str, home: str | None) -> Workspace:
    return Workspace(Path(folder), Path(home) if home else None)


@functools.lru_cache(maxsize=256)
@delay_forks()
def _load(path: Path | None, only_file: bool, _state: object) -> Settings:
    """Load the settings. `_state` is only a cache key, which changes with the file and the environment."""
    from .settings import load_settings

    return load_settings(path, only_file=True) if only_file else load_settings(path)
