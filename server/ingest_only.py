"""`checkrein serve --ingest-only`: an extra receiver that has no workspace, and writes straight to ClickHouse.

It gets its API keys and privacy rules from the main server, which has the catalog, and refreshes them periodically.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..core.backend import current_backend
from ..core.errors import CheckreinError, NotFoundError, UnavailableError
from ..core.keys import Key, Keys, hash_secret
from ..core.service import S, Service, operation
from ..core.workspace import KEY_VARIABLE, URL_VARIABLE, current_workspace
from ..tracing.clickhouse.address import STORE_VARIABLE, store_url
from ..tracing.ingest import Ingested
from ..tracing.privacy.filters import PrivacyFilter, filter_for_rules, workspace_filter
from ..tracing.privacy.rules import PrivacyRules
from ..tracing.span import Span
from ..tracing.store import SpanWriter, open_clickhouse

if TYPE_CHECKING:
    from ..tracing.clickhouse.storage import ClickHouseStorage

REFRESH_SECONDS = 5
CONFIG_TTL_SECONDS = 600  # how long a receiver keeps working while the main server is unreachable


@dataclass(frozen=True)
class ReceiverConfig:
    """The API keys, privacy rules and other settings that an ingest-only server fetches from the main server."""

    keys: dict[str, Key]  # the active keys, by the hashes of their secrets
    rules: PrivacyRules
    has_function: bool  # whether the main server also redacts with a user's function
    database: str | None  # the ClickHouse database that the main server reads


class Receivers(Service):
    """The service on the main server from which ingest-only servers fetch their `ReceiverConfig`."""

    @operation()
    def config(self) -> ReceiverConfig:
        url, workspace = store_url(), self.workspace
        rules, has_function = workspace_filter(workspace).rules, bool(workspace.settings.privacy.function)
        database = open_clickhouse(workspace, url).round_log.server.database if url else None
        return ReceiverConfig(Keys(workspace).by_digest(), rules, has_function, database)


class IngestOnly:
    """The `Destination` of an ingest-only server. Its only service is a `SpanWriter`."""

    def __init__(self) -> None:
        main_server = current_backend()
        if not (main_server.urls and store_url()):
            raise CheckreinError(
                f"--ingest-only needs {STORE_VARIABLE}, the main server's address in {URL_VARIABLE}, "
                f"and an admin key of that server in {KEY_VARIABLE}."
            )
        self._main = main_server.open(Receivers)
        self._storage = open_clickhouse(current_workspace(), store_url())
        self.name = f"ClickHouse at {self._storage.name}"
        self.refresh()

    def refresh(self) -> None:
        """Fetch the main server's current keys and privacy rules."""
        config, workspace = self._main.config(), current_workspace()
        if config.database != self._storage.round_log.server.database:
            raise CheckreinError(f"The main server does not read {self.name}. Give both the same {STORE_VARIABLE}.")
        function = workspace.settings.privacy.function
        if config.has_function and not function:
            self._expires_at = 0.0
            raise CheckreinError(
                "The main server redacts with a function, and a receiver never fetches code. "
                "Name the same function here, under [privacy] in checkrein.toml."
            )
        privacy_filter = filter_for_rules(config.rules, function, workspace.project if function else Path())
        self._keys, self._writer = config.keys, _ReceiverWriter(self._storage, privacy_filter)
        self._expires_at = time.monotonic() + CONFIG_TTL_SECONDS

    def prepare(self) -> None:
        self._storage.backlog()  # creates the tables

    def open(self, service: type[S]) -> S:
        self._check_config_is_current()
        if service is not SpanWriter:
            raise _not_served(service.__name__)
        return cast(S, self._writer)

    def find_key(self, secret: str) -> Key | None:
        self._check_config_is_current()
        return self._keys.get(hash_secret(secret))

    def has_keys(self) -> bool:
        return bool(self._keys)

    def check_health(self) -> None:
        self._check_config_is_current()
        self._storage.check_health()

    def _check_config_is_current(self) -> None:
        if time.monotonic() > self._expires_at:
            raise UnavailableError("This receiver lacks the main server's current keys and rules. Its log says why.")


class _ReceiverWriter(SpanWriter):
    """A writer that applies the main server's privacy rules, and never touches a workspace."""

    def __init__(self, storage: ClickHouseStorage, privacy_filter: PrivacyFilter) -> None:
        super().__init__(current_workspace())
        self._storage, self._privacy_filter = storage, privacy_filter

    @property
    def privacy_filter(self) -> PrivacyFilter:
        return self._privacy_filter

    def write(self, ingested: Ingested) -> None:
        for rows in ingested.row_batches:
            self._storage.deliver(rows)
        if ingested.scores:
            self._storage.scores.add(ingested.scores)

    def append_replay(self, spans: list[Span]) -> None:
        raise _not_served("append_replay")  # its check needs the catalog

    def privacy(self) -> PrivacyRules:
        raise _not_served("privacy")  # this copy of the rules may be out of date

    def redact(self, texts: list[str]) -> list[str]:
        raise _not_served("redact")


def _not_served(name: str) -> NotFoundError:
    return NotFoundError(f"This server only takes in spans and scores. Ask the main server for {name}.")
