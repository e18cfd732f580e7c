"""Creating, listing, backing up and deleting projects, and reporting their cost. All of it is safe while a server runs.

A project is created by moving a finished workspace into the project's folder, and deleted by moving the project's
folder away. Both moves are atomic, so an interrupted command leaves either a whole project or none.
"""

import functools
import logging
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ..core.access import DEFAULT_PROJECT, actor
from ..core.catalog import Catalog
from ..core.errors import CheckreinError, ConflictError, NotFoundError, UnavailableError
from ..core.files import make_private_folder
from ..core.jsontext import to_json
from ..core.keys import Keys
from ..core.projects import all_projects, release_idle_projects
from ..core.service import Service, operation
from ..core.terminal import progress
from ..core.workspace import (
    CATALOG_NAME,
    HOME_PREFIX,
    PROJECT_NAME,
    PROJECTS_NAME,
    SETTINGS_NAME,
    Workspace,
    host_workspace,
    in_workspace,
    project_home_in,
    project_workspace,
)
from ..tracing.clickhouse.address import store_url
from ..tracing.queries.records import CostQuery, CostReport
from ..tracing.store import Store, open_clickhouse
from ..tracing.store.backup import back_up
from ..tracing.store.maintenance import maintenance_lock

# For this long after a project is deleted, a process such as an ingest-only server may still write data for it.
WATCH_DELETED_SECONDS = 900
OWN_FILES_NAME = "project"  # in a backup, the folder of the project's settings, datasets and other files
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d")
_DELETED = re.compile(rf"\.deleted\.({PROJECT_NAME.pattern})\.([0-9a-f]{{12}})\.(\d+)")  # the name, id and time

logger = logging.getLogger("checkrein.server")


@dataclass(frozen=True)
class ProjectInfo:
    """A project, as `checkrein projects list` shows it.

    Attributes:
        folder: The folder of its checkrein.toml and its datasets.
        keys: The number of its active API keys.
        bytes: The size of its catalog, spans and media, not counting any data in ClickHouse.
        database: The name of its ClickHouse database, or None if the server does not use ClickHouse.
    """

    name: str
    folder: str
    keys: int
    bytes: int
    database: str | None


class Projects(Service):
    """The operations that manage projects, or that read all of them. Over HTTP, they need a server-wide key."""

    needs_server_wide_key = True

    @operation()
    def existing(self) -> list[ProjectInfo]:
        """Return every project, the default project first."""
        found = []
        for workspace in all_projects():
            with suppress(NotFoundError):  # it has just been deleted
                found.append(_describe(workspace))
        return found

    @operation()
    def create(self, name: str, backup: str | None = None) -> ProjectInfo:
        """Create the project `name`, and return its description.

        The project starts empty, unless `backup` is given. `backup` is the absolute path of a backup or a workspace,
        whose data is copied into the project.

        If the folder `projects/NAME` already has a checkrein.toml, that file is kept. Otherwise the project gets the
        backup's saved settings, if there are any, or else a new file with only the default project's privacy rules.
        """
        if not PROJECT_NAME.fullmatch(name) or _WINDOWS_DEVICE.fullmatch(name):
            raise CheckreinError(
                f"{name[:100]!r} cannot name a project. Use up to 40 lower-case letters, digits and dashes, as in "
                "web-shop. Do not start with a dash, and do not use the name of a Windows device, such as con."
            )
        source = None if backup is None else _outside_projects(backup)
        if source and not (source / CATALOG_NAME).is_file():
            raise CheckreinError(f"{source} is not a backup or a workspace, since it has no {CATALOG_NAME}.")
        with _changing_projects() as root:
            folder = root / name
            if name == DEFAULT_PROJECT or project_home_in(folder):
                raise ConflictError(f"The project {name} exists already. Choose another name.")
            draft = root / ".new"
            shutil.rmtree(draft, ignore_errors=True)  # left by a command that was killed
            try:
                _prepare(draft, name, source)
                make_private_folder(folder)
                for path in (draft / OWN_FILES_NAME).iterdir():
                    if not (folder / path.name).exists():  # keep any file that is already in the project's folder
                        shutil.move(path, folder / path.name)
                shutil.move(draft / "data", folder / f"{HOME_PREFIX}{secrets.token_hex(6)}")
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        logger.info(f"Created the project {name}.", extra={"by": actor()})
        return _describe(project_workspace(name))

    @operation()
    def backup(self, name: str, folder: str) -> int:
        """Copy a project to a new or empty folder on this host, verify the copy, and return its size in bytes."""
        workspace, target = project_workspace(name), _outside_projects(folder)
        back_up(workspace, target, functools.partial(progress, f"Copying {name}"))
        if workspace.project_id:  # the default project's own files are the user's, and lie outside the workspace
            try:
                shutil.copytree(
                    workspace.project, target / OWN_FILES_NAME, ignore=shutil.ignore_patterns(workspace.home.name)
                )
            except OSError as error:
                raise CheckreinError(f"The backup in {target} lacks some of {workspace.project}: {error}.") from error
        return _size(target)

    @operation()
    def delete(self, name: str) -> None:
        """Delete a project with its data, keys and settings.

        If maintenance or a backup of the project is running, first wait for it to end.
        """
        if name == DEFAULT_PROJECT:
            raise CheckreinError("The default project cannot be deleted. `checkrein prune` deletes its traces.")
        workspace = project_workspace(name)
        with maintenance_lock(workspace), _changing_projects() as root:
            workspace.catalog.create()  # raises if another command has deleted the project meanwhile
            deleted = root / f".deleted.{name}.{workspace.project_id}.{time.time():.0f}"
            deleted.mkdir()
            try:
                workspace.project.rename(deleted / name)
            except OSError:
                deleted.rmdir()
                raise
        workspace.release()
        logger.info(f"Deleted the project {name}.", extra={"by": actor()})
        try:
            _erase(deleted)
        except CheckreinError as error:
            raise UnavailableError(
                f"The project {name} is deleted, but some of its data remains until a running server can erase it. "
                f"{error}"
            ) from error

    @operation()
    def cost(self, query: CostQuery) -> dict[str, CostReport]:
        """Return each project's cost report, at that project's own prices."""
        reports, workspaces = {}, all_projects()
        with progress("Reading projects", len(workspaces)) as advance:
            for workspace in workspaces:
                try:
                    with in_workspace(workspace):
                        reports[workspace.project_name] = Store(workspace).cost(query)
                except CheckreinError as error:
                    if workspace.catalog.path.exists() or not workspace.project_id:  # else it has just been deleted
                        raise CheckreinError(f"In the project {workspace.project_name}: {error}") from error
                if workspace.project_id:
                    workspace.release()  # or one report would keep every project's caches in memory
                advance()
        return reports


def clean_up() -> None:
    """Free the memory of idle projects, and erase any data that remains of deleted projects.

    The server calls this periodically.
    """
    release_idle_projects()
    for deleted in (host_workspace().home / PROJECTS_NAME).glob(".deleted.*"):
        _erase(deleted)


def _prepare(draft: Path, name: str, source: Path | None) -> None:
    """Build the new project `name` in the temporary folder `draft`, so that a failure leaves no partial project.

    The workspace goes in `draft/data`. The settings and the project's other files go in the sub-folder
    `OWN_FILES_NAME`. If `source` is given, the workspace and any such files are copied from that backup.
    """
    own = draft / OWN_FILES_NAME
    make_private_folder(own)
    if source:
        back_up(Workspace(source, source), draft / "data", functools.partial(progress, "Copying files"))
        if (source / OWN_FILES_NAME).is_dir():
            shutil.copytree(source / OWN_FILES_NAME, own, dirs_exist_ok=True)
    else:
        Catalog(draft / "data" / CATALOG_NAME).create()
    if not (own / SETTINGS_NAME).exists():
        (own / SETTINGS_NAME).write_text(_first_settings(name), encoding="utf-8")
    Catalog(draft / "data" / CATALOG_NAME).close()


def _erase(deleted: Path) -> None:
    """Erase a deleted project's files and its ClickHouse database.

    `deleted` is the folder into which the project was moved. A process that has not yet noticed the deletion may write
    new data in the project's former place, and that data is erased too. For this reason the emptied folder `deleted` is
    kept for `WATCH_DELETED_SECONDS`. While it exists, `clean_up` calls this function again.
    """
    if not (parts := _DELETED.fullmatch(deleted.name)):
        return
    name, workspace = parts[1], project_workspace(parts[1], parts[2])
    with _changing_projects():
        if workspace.catalog.path.exists():  # the deletion was killed before it moved the project
            shutil.rmtree(deleted, ignore_errors=True)
            return
        for folder in filter(Path.exists, (deleted / name, workspace.home)):
            shutil.rmtree(folder.resolve())  # a project's folder may be a link to another disk
        with suppress(OSError):  # the folder is gone already, or a new project of the same name uses it
            workspace.project.rmdir()
    if store_url():
        open_clickhouse(workspace, store_url()).drop()
    if time.time() - int(parts[3]) > WATCH_DELETED_SECONDS:
        shutil.rmtree(deleted, ignore_errors=True)


@contextmanager
def _changing_projects() -> Iterator[Path]:
    """Hold the lock for creating and deleting projects, and yield the folder that holds the projects."""
    host = host_workspace()
    host.catalog.create()
    root = host.home / PROJECTS_NAME
    try:
        make_private_folder(root)
        with FileLock(root / ".lock"):
            yield root
    except OSError as error:
        raise UnavailableError(f"The folder {root} cannot be changed: {error}. Check its disk and rights.") from error


def _outside_projects(folder: str) -> Path:
    """Check the path of a backup's folder, and return it as a `Path`.

    Raise CheckreinError if the path is relative, or if it is inside the folder that holds the projects.
    """
    path, root = Path(folder), host_workspace().home / PROJECTS_NAME
    if "\0" in folder or not path.is_absolute():
        raise CheckreinError(f"{folder!r} is a folder on the server's host, so give its absolute path.")
    if path.resolve().is_relative_to(root.resolve()):
        raise CheckreinError(f"A backup cannot be inside {root}. Choose another folder.")
    return path


def _first_settings(name: str) -> str:
    """Return the text of a new project's checkrein.toml, which has only the default project's privacy rules."""
    host = host_workspace()
    privacy = host.settings.privacy
    rules = privacy.model_dump(exclude_defaults=True, exclude={"patterns"})
    place, _, function = (privacy.function or "").rpartition(":")
    if (beside := host.project / (place if place.endswith(".py") else f"{place.replace('.', '/')}.py")).is_file():
        rules["function"] = f"{beside}:{function}"
    lines = [f"# The settings of the project {name}. Those of the default project do not apply to it."]
    for title, table in (("privacy", rules), ("privacy.patterns", privacy.patterns)):
        if table:  # these values read the same in TOML as in JSON
            lines += ["", f"[{title}]", *(f"{key} = {to_json(value)}" for key, value in table.items())]
    return "\n".join(lines) + "\n"


def _describe(workspace: Workspace) -> ProjectInfo:
    size = sum(_size(workspace.home / part) for part in (CATALOG_NAME, f"{CATALOG_NAME}-wal", "segments", "media"))
    database = open_clickhouse(workspace, store_url()).database if store_url() else None
    return ProjectInfo(workspace.project_name, str(workspace.project), len(Keys(workspace).by_digest()), size, database)


def _size(path: Path) -> int:
    """Return the size of a file, or of all files in a folder."""
    total = 0
    for file in filter(Path.is_file, (path, *path.rglob("*"))):
        with suppress(FileNotFoundError):  # compaction has replaced it
            total += file.stat().st_size
    return total
