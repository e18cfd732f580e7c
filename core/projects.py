"""Finding this host's projects and their API keys, and running code in a chosen project.

Each project is a workspace of its own, so code that calls `use` or `current_workspace` needs to know nothing about
projects. `workspace.py` describes the projects' folders, and `server/project_admin.py` creates and deletes projects.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from .access import DEFAULT_PROJECT, Caller, called_by
from .errors import NotFoundError
from .keys import Keys, project_in
from .workspace import (
    PROJECTS_NAME,
    Workspace,
    host_workspace,
    in_workspace,
    open_projects,
    per_workspace,
    project_workspace,
)

IDLE_SECONDS = 120  # a project that nobody has used for this long is idle
_RELEASE_PAUSE_SECONDS = 5

_next_release = 0.0


def all_projects() -> list[Workspace]:
    """Return each project's workspace: the default project's first, and the others in the order of their names."""
    found = [host := host_workspace()]
    for folder in sorted((host.home / PROJECTS_NAME).glob("*")):
        if folder.name != DEFAULT_PROJECT:
            with suppress(NotFoundError):
                found.append(project_workspace(folder.name))
    return found


def project_names() -> list[str]:
    """Return the names of all projects, the default project first."""
    return [workspace.project_name for workspace in all_projects()]


@contextmanager
def acting_as(caller: Caller) -> Iterator[None]:
    """Run the block as `caller`, in the caller's project. This does not check the caller's scopes.

    Raises:
        NotFoundError: If the project does not exist.
    """
    workspace = project_workspace(caller.project, caller.project_id)
    workspace.used_at = time.monotonic()
    release_idle_projects()
    with in_workspace(workspace), called_by(caller):
        yield


def find_caller(secret: str) -> Caller | None:
    """Return the `Caller` for the active API key that has this secret, or None if there is no such key.

    The key may belong to any project, or be a server-wide key.
    """
    with suppress(NotFoundError):
        keys = Keys(project_workspace(project_in(secret) or DEFAULT_PROJECT))
        if key := keys.find(secret):
            return keys.holder_of(key)
    keys = server_wide_keys()
    if keys.catalog.path.exists() and (key := keys.find(secret)):
        return replace(keys.holder_of(key), server_wide=True)
    return None


def server_wide_keys() -> Keys:
    """Return the `Keys` service that holds the server-wide keys.

    These keys are in a catalog of their own, so that no project's operations can list, create or revoke them.
    """
    return _server_wide_keys(host_workspace())


@per_workspace
def _server_wide_keys(host: Workspace) -> Keys:
    return Keys(Workspace(host.start, host.home / PROJECTS_NAME / ".server-wide"))


def release_idle_projects() -> None:
    """Drop the large caches and close the connections of each project that is idle or deleted.

    The default project is left alone. This is cheap to call often, because it does its work at most once every
    `_RELEASE_PAUSE_SECONDS`.
    """
    global _next_release
    if (now := time.monotonic()) < _next_release:
        return
    _next_release = now + _RELEASE_PAUSE_SECONDS
    for home, workspace in open_projects.copy().items():
        is_idle, exists = (
            now - max(workspace.used_at, workspace.released_at) > IDLE_SECONDS,
            workspace.catalog.path.exists(),
        )
        if is_idle or not exists:
            workspace.release()
        if not exists and now - workspace.used_at > IDLE_SECONDS:
            open_projects.pop(home, None)
