"""The workspace: the folder of stored data, and its settings.

The folder is searched for in the current directory and then in its parents, as git searches for a repository.
"""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING

from .catalog import Catalog
from .forks import delay_forks

if TYPE_CHECKING:
    from .settings import Settings


FOLDER_NAME = ".checkrein"
SETTINGS_NAME = "checkrein.toml"
URL_VARIABLE = "CHECKREIN_URL"  # names a server, which is then used in place of a workspace
KEY_VARIABLE = "CHECKREIN_API_KEY"


class Workspace:
    """A workspace's paths, catalog and settings.

    Attributes:
        start: The folder from which the workspace was searched.
        home: The folder that holds the data.
    """

    def __init__(self, start: Path, home: Path | None = None) -> None:
        """Use the workspace at `home`. If `home` is None, use the nearest workspace in `start` or its parent folders.

        Nothing is created until the first write.
        """
        upward = [start, *start.parents]
        project = next((f for f in upward if (f / FOLDER_NAME).is_dir() or (f / SETTINGS_NAME).is_file()), start)
        self.start = start
        self.home = start / home.expanduser() if home else project / FOLDER_NAME
        self.catalog = Catalog(self.home / "catalog.sqlite")
        self._settings_files = [folder / SETTINGS_NAME for folder in (*upward, self.home, self.home.parent)]

    @property
    def settings_file(self) -> Path | None:
        return next((path for path in self._settings_files if path.is_file()), None)

    @property
    def project(self) -> Path:
        """The folder of checkrein.toml, or `start` if there is none. Paths in the settings are relative to it."""
        return self.settings_file.parent if self.settings_file else self.start

    @property
    def settings(self) -> Settings:
        """The current settings. They are reloaded when they change, so an edit reaches a running process."""
        path = self.settings_file
        variables = tuple((name, os.environ[name]) for name in os.environ if name.startswith("CHECKREIN_"))
        status = path.stat() if path else None
        return _load(path, (variables, status and (status.st_mtime_ns, status.st_size)))


def current_workspace() -> Workspace:
    """Return the workspace at CHECKREIN_HOME, or else the nearest one at or above the current folder."""
    return _find(os.getcwd(), os.environ.get("CHECKREIN_HOME"))  # noqa: PTH109 (text is a faster cache key)


@functools.lru_cache(maxsize=8)
def _find(folder: str, home: str | None) -> Workspace:
    return Workspace(Path(folder), Path(home) if home else None)


@functools.lru_cache(maxsize=8)
@delay_forks()
def _load(path: Path | None, _state: object) -> Settings:
    """Load the settings. `_state` is only a cache key, which changes with the file and the environment."""
    from .settings import load_settings

    return load_settings(path)
