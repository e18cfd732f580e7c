"""API keys. A secret is 256 random bits, so a plain hash of it is safe to store and fast to check."""

import hashlib
import secrets
import sqlite3
import time
from dataclasses import dataclass, replace
from typing import get_args

from .access import Caller, KeyScope, current_caller
from .errors import CheckreinError, NotFoundError
from .service import Service, operation


@dataclass(frozen=True)
class Key:
    """An API key, without its secret."""

    id: str  # the start of the secret
    name: str
    scopes: list[KeyScope]
    created_ns: int
    revoked_ns: int | None = None


class Keys(Service):
    """The workspace's API keys. A key is active until it is revoked.

    A key's secret has the form `ck_ID_RANDOM`. In any project but the default one, the form is `ck_ID_RANDOM_PROJECT`.
    The project's name tells the server which project's catalog holds the key.
    """

    @operation()
    def create(self, name: str | None, scopes: list[KeyScope]) -> tuple[Key, str]:
        """Create a key, and return it with its secret. Only the secret's hash is stored."""
        key_id = f"ck_{secrets.token_hex(4)}"
        name = key_id if name is None else name
        if not name.strip() or not name.isprintable() or not scopes:
            raise CheckreinError("A key needs a name of printable characters, and at least one scope.")
        key = Key(key_id, name, sorted(set(scopes)), time.time_ns())
        secret = f"{key.id}_{secrets.token_hex(32)}"
        if self.workspace.project_id:
            secret += f"_{self.workspace.project_name}"
        with self.catalog.write() as db:
            if db.execute("SELECT 1 FROM api_keys WHERE name = ? AND revoked_ns IS NULL", (name,)).fetchone():
                raise CheckreinError(f"A key named {name!r} exists already. Choose another name, or revoke that key.")
            row = (key.id, name, hash_secret(secret), " ".join(key.scopes), key.created_ns)
            db.execute("INSERT INTO api_keys VALUES (?, ?, ?, ?, ?, NULL)", row)
        return key, secret

    @operation()
    def issued(self) -> list[Key]:
        """Return every key, including revoked ones, oldest first."""
        with self.catalog.read() as db:
            return [_to_key(row) for row in db.execute("SELECT * FROM api_keys ORDER BY created_ns")]

    @operation()
    def revoke(self, id_or_name: str) -> Key:
        with self.catalog.write() as db:
            query = "UPDATE api_keys SET revoked_ns = ? WHERE ? IN (id, name) AND revoked_ns IS NULL RETURNING *"
            rows = db.execute(query, (time.time_ns(), id_or_name)).fetchall()
        if not rows:
            raise NotFoundError(f"No key in use has the id or name {id_or_name!r}. `checkrein keys list` shows them.")
        return _to_key(rows[0])

    @operation()
    def find(self, secret: str) -> Key | None:
        """Return the active key that has this secret, or None."""
        with self.catalog.read() as db:
            query = "SELECT * FROM api_keys WHERE digest = ? AND revoked_ns IS NULL"
            row = db.execute(query, (hash_secret(secret),)).fetchone()
        return _to_key(row) if row else None

    @operation(*get_args(KeyScope))
    def caller(self) -> Caller:
        """Return the `Caller` of this operation, so that a client can learn its own name, scopes and project."""
        return replace(current_caller(), project=self.workspace.project_name)

    def holder_of(self, key: Key) -> Caller:
        """Return the `Caller` that stands for anyone who uses `key`, which is one of this workspace's keys."""
        return Caller(key.name, key.scopes, True, self.workspace.project_name, self.workspace.project_id)

    def by_digest(self) -> dict[str, Caller]:
        """Return a dict that maps the hash of each active key's secret to the `Caller` for that key."""
        with self.catalog.read() as db:
            rows = db.execute("SELECT * FROM api_keys WHERE revoked_ns IS NULL")
            return {row["digest"]: self.holder_of(_to_key(row)) for row in rows}


def project_in(secret: str) -> str | None:
    """Return the project name at the end of an API key's secret, without checking that the key or the project exists.

    Return None if the secret has no project name. The default project's keys and server-wide keys have none.
    """
    parts = secret.split("_")
    return parts[3] if len(parts) == 4 and parts[0] == "ck" else None


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _to_key(row: sqlite3.Row) -> Key:
    return Key(row["id"], row["name"], row["scopes"].split(), row["created_ns"], row["revoked_ns"])
