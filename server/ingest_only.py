"""`checkrein serve --ingest-only`: an extra receiver that has no workspace, and writes straight to ClickHouse.

The receiver gets its API keys and privacy rules from the main server, which has the catalog, and refreshes them
periodically. The key with which the receiver calls the main server decides which projects the receiver serves. A
project's key lets it serve that project, and a server-wide key lets it serve every project.
"""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..core.access import DEFAULT_PROJECT, Caller, current_caller
from ..core.backend import current_backend
from ..core.errors import CheckreinError, NotFoundError, UnavailableError
from ..core.keys import Keys, hash_secret, project_in
from ..core.projects import all_projects
from ..core.service import S, Service, operation
from ..core.workspace import (
    KEY_VARIABLE,
    SETTINGS_NAME,
    URL_VARIABLE,
    Workspace,
    current_workspace,
    per_workspace,
    project_workspace,
)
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
    """One project's API keys, privacy rules and other settings, which a receiver fetches from the main server."""

    project: str
    project_id: str
    keys: dict[str, Caller]  # maps the hash of each active key's secret to the caller for that key
    rules: PrivacyRules | None  # None if the project's settings are invalid
    has_function: bool  # whether the main server also redacts with a user's function
    database: str | None  # the ClickHouse database that the main server reads


class Receivers(Service):
    """The service on the main server from which ingest-only servers fetch their `ReceiverConfig`."""

    @operation()
    def config(self) -> list[ReceiverConfig]:
        """Return a list with the configuration of the caller's project, or of every project for a server-wide key."""
        configs = []
        for workspace in all_projects() if current_caller().server_wide else [self.workspace]:
            with suppress(NotFoundError):  # it has just been deleted
                configs.append(_config_of(workspace))
        return configs


def _config_of(workspace: Workspace) -> ReceiverConfig:
    try:
        rules, has_function = workspace_filter(workspace).rules, bool(workspace.settings.privacy.function)
    except UnavailableError:
        rules, has_function = None, False
    database = open_clickhouse(workspace, store_url()).database if store_url() else None
    keys = Keys(workspace).by_digest()
    return ReceiverConfig(workspace.project_name, workspace.project_id, keys, rules, has_function, database)


class IngestOnly:
    """The `Destination` of an ingest-only server. Its only service is a `SpanWriter` for each project."""

    def __init__(self) -> None:
        main_server = current_backend()
        if not (main_server.urls and store_url()):
            raise CheckreinError(
                f"--ingest-only needs {STORE_VARIABLE}, the main server's address in {URL_VARIABLE}, "
                f"and an admin key of that server in {KEY_VARIABLE}."
            )
        self._main = main_server.open(Receivers)
        self.name = f"ClickHouse at {open_clickhouse(current_workspace(), store_url()).name}"
        errors = self._fetch()  # if any project can be served, leave these errors to the first `refresh`
        if not self._filters:
            raise errors[0]

    def refresh(self) -> None:
        """Fetch the current API keys and privacy rules from the main server.

        If this receiver cannot serve some project, raise the error that says why. The other projects are still updated
        and served.
        """
        if errors := self._fetch():
            raise errors[0]

    def _fetch(self) -> list[CheckreinError]:
        """Fetch and apply the keys and privacy rules. Return an error for each project that cannot be served."""
        configs, filters, errors = self._main.config(), {}, []
        for config in configs:
            try:
                filters[config.project_id] = self._privacy_filter(config)
            except CheckreinError as error:
                errors.append(error)
        # The keys are kept apart by project, because a project that was restored from another's backup has its keys.
        self._keys = {config.project: config.keys for config in configs}
        self._filters, self._first = filters, configs[0]
        self._expires_at = time.monotonic() + CONFIG_TTL_SECONDS if filters else 0.0
        return errors

    def _privacy_filter(self, config: ReceiverConfig) -> PrivacyFilter:
        """Return the privacy filter for a project's spans.

        Raise CheckreinError if this receiver must not store the project's spans, because it would write them to the
        wrong database, or could not redact them as the main server does.
        """
        workspace = project_workspace(config.project, config.project_id)
        if config.database != _storage(workspace).database:
            raise CheckreinError(f"The main server does not read {self.name}. Give both the same {STORE_VARIABLE}.")
        if config.rules is None:
            raise CheckreinError(f"The settings of the project {config.project} are invalid on the main server.")
        has_settings = workspace.settings_file or not workspace.project_id
        function = workspace.settings.privacy.function if has_settings else None
        if config.has_function and not function:
            raise CheckreinError(
                "The main server redacts with a function, and a receiver never fetches code. "
                f"Name the same function here, under [privacy] in {workspace.project / SETTINGS_NAME}."
            )
        return filter_for_rules(config.rules, function, workspace.project if function else Path())

    def prepare(self) -> None:
        self._first_storage().backlog()  # creates the tables

    def open(self, service: type[S]) -> S:
        workspace = current_workspace()
        privacy_filter = self._filters.get(workspace.project_id)
        if privacy_filter is None or time.monotonic() > self._expires_at:
            raise _lacks_config()
        if service is not SpanWriter:
            raise _not_served(service.__name__)
        return cast(S, _ReceiverWriter(_storage(workspace), privacy_filter))

    def find_key(self, secret: str) -> Caller | None:
        self._check_config_is_current()
        return self._keys.get(project_in(secret) or DEFAULT_PROJECT, {}).get(hash_secret(secret))

    def has_keys(self) -> bool:
        return any(self._keys.values())

    def check_health(self) -> None:
        self._check_config_is_current()
        self._first_storage().check_health()

    def _first_storage(self) -> ClickHouseStorage:
        return _storage(project_workspace(self._first.project, self._first.project_id))

    def _check_config_is_current(self) -> None:
        if time.monotonic() > self._expires_at:
            raise _lacks_config()


_storage = per_workspace(lambda workspace: open_clickhouse(workspace, store_url()))


def _lacks_config() -> UnavailableError:
    return UnavailableError("This receiver lacks the main server's current keys and rules. Its log says why.")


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
