"""Where a server stores what it receives, and where it finds its API keys."""

from typing import Protocol

from ..core.access import Caller
from ..core.backend import use
from ..core.errors import CheckreinError
from ..core.keys import Keys
from ..core.projects import all_projects, find_caller, server_wide_keys
from ..core.service import S
from ..core.workspace import PROJECT_VARIABLE, current_workspace
from ..tracing.clickhouse.address import store_url
from ..tracing.store import Store, open_clickhouse


class Destination(Protocol):
    """Where a server stores the data that it receives, and looks up API keys.

    `WorkspaceDestination` and `ingest_only.IngestOnly` implement this.

    Attributes:
        name: The workspace's path or the database's address, for messages.
    """

    name: str

    def prepare(self) -> None:
        """Create any missing storage before the first request. If that is impossible, raise an error that says why."""

    def open(self, service: type[S]) -> S:
        """Return a service of the current project, or raise NotFoundError if this server does not offer it."""

    def find_key(self, secret: str) -> Caller | None:
        """Return the `Caller` for the active API key that has this secret, or None if there is no such key."""

    def has_keys(self) -> bool:
        """Return whether this server knows at least one active API key."""

    def check_health(self) -> None:
        """Raise UnavailableError if the current project's requests cannot be served."""


class WorkspaceDestination:
    """The destination of an ordinary server, which has the projects' workspaces and offers every service."""

    def __init__(self) -> None:
        self._workspace = current_workspace()
        self.name = str(self._workspace.home)
        if self._workspace.project_id:
            raise CheckreinError(
                f"The server serves all projects, and not only {self._workspace.project_name}. "
                f"Start it on the default project, without --project or {PROJECT_VARIABLE}."
            )

    def prepare(self) -> None:
        with self._workspace.catalog.write():  # creates the workspace, and checks that it is writable
            pass
        if url := store_url():
            open_clickhouse(self._workspace, url).claim()

    def open(self, service: type[S]) -> S:
        return use(service)

    def find_key(self, secret: str) -> Caller | None:
        return find_caller(secret)

    def has_keys(self) -> bool:
        return any(keys.by_digest() for keys in (*map(Keys, all_projects()), server_wide_keys()))

    def check_health(self) -> None:
        use(Keys).issued()  # any read shows that the catalog can be used
        use(Store).check_health()
