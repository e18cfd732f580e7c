"""Where a server stores what it receives, and where it finds its API keys."""

from typing import Protocol

from ..core.backend import use
from ..core.keys import Key, Keys
from ..core.service import S
from ..core.workspace import current_workspace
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
        """Return a service, or raise NotFoundError if this server does not offer it."""

    def find_key(self, secret: str) -> Key | None:
        """Return the active API key that has this secret, or None."""

    def has_keys(self) -> bool:
        """Return whether there is any active API key."""

    def check_health(self) -> None:
        """Raise UnavailableError if requests cannot be served."""


class WorkspaceDestination:
    """The destination of an ordinary server, which has a workspace and offers every service."""

    def __init__(self) -> None:
        self._workspace = current_workspace()
        self.name = str(self._workspace.home)

    def prepare(self) -> None:
        with self._workspace.catalog.write():  # creates the workspace, and checks that it is writable
            pass
        if url := store_url():
            open_clickhouse(self._workspace, url).claim()

    def open(self, service: type[S]) -> S:
        return use(service)

    def find_key(self, secret: str) -> Key | None:
        return use(Keys).find(secret)

    def has_keys(self) -> bool:
        return any(not key.revoked_ns for key in use(Keys).issued())

    def check_health(self) -> None:
        self.has_keys()  # any read shows that the catalog can be used
        use(Store).check_health()
