"""A real `checkrein serve` on loopback, with a workspace of its own."""

import json
import os
import subprocess
import time
from pathlib import Path

import urllib3

from checkrein.core.keys import Keys
from checkrein.core.workspace import Workspace
from support.commands import CHECKREIN

SCOPES = ("ingest", "memory", "read", "run", "approve", "work", "admin")


class Server:
    """The server process. It runs in `folder`, and reads its settings from a checkrein.toml there."""

    def __init__(self, folder, *flags, keys=False, dashboard=False, env=None, **popen):
        self.folder, self._env, self._popen = Path(folder), env or {}, popen
        self.folder.mkdir(parents=True, exist_ok=True)
        self.workspace = Workspace(self.folder, Path(".checkrein"))
        self.keys = {scope: Keys(self.workspace).create(scope, [scope])[1] for scope in SCOPES} if keys else {}
        self._flags = [*flags, *["--require-keys"] * keys, "--dashboard-port=0" if dashboard else "--no-dashboard"]
        self.port = self.grpc_port = 0

    def start(self):
        """Start the server. A restart reuses the same ports."""
        command = [CHECKREIN, "serve", "--json", f"--port={self.port}", f"--grpc-port={self.grpc_port}", *self._flags]
        env = {name: value for name, value in os.environ.items() if not name.startswith(("CHECKREIN_", "OTEL_"))}
        env["CHECKREIN_STORE"] = os.environ.get("CHECKREIN_STORE", "")
        env |= {"CHECKREIN_HOME": str(self.workspace.home), **self._env}
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=env, stdout=subprocess.PIPE, stderr=log, **self._popen
            )
        with self.process.stdout as output:
            line = output.readline()
        assert line, (self.folder / "server.log").read_text()
        self.url, self.grpc_url = (json.loads(line)[name] for name in ("url", "grpc_url"))
        self.port, self.grpc_port = (int(url.rpartition(":")[2]) for url in (self.url, self.grpc_url))
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def variables(self, scope="admin"):
        """Return the environment variables that make a process use this server."""
        return {"CHECKREIN_URL": self.url, "CHECKREIN_API_KEY": self.keys.get(scope, "")}

    def connect(self, monkeypatch, scope="admin"):
        for name, value in self.variables(scope).items():
            monkeypatch.setenv(name, value)

    def request(self, path, body=None, headers=None, scope="admin"):
        """Send a GET, or a POST if there is a body. A dict or a list is sent as JSON."""
        if isinstance(body, dict | list):
            body = json.dumps(body)
        sent = {"Content-Type": "application/json"}
        if scope in self.keys:
            sent["Authorization"] = f"Bearer {self.keys[scope]}"
        with urllib3.PoolManager(retries=False, timeout=120) as pool:
            method = "GET" if body is None else "POST"
            return pool.request(method, self.url + path, body=body, headers=sent | (headers or {}))

    def log(self):
        return [json.loads(line) for line in (self.folder / "server.log").read_text().splitlines()]

    def dashboard_url(self):
        return eventually(lambda: next((line["dashboard_url"] for line in self.log() if "dashboard_url" in line), None))

    def empty(self):
        """Delete all data except the API keys, so that the next test can reuse this process."""
        with self.workspace.catalog.write() as db:
            db.execute("PRAGMA defer_foreign_keys = ON")
            tables = (
                "SELECT name FROM sqlite_schema WHERE type = 'table' AND name "
                "NOT IN ('api_keys', 'migrations', 'sqlite_sequence')"
            )
            for (table,) in db.execute(tables).fetchall():
                db.execute(f"DELETE FROM {table}")
        (self.folder / "checkrein.toml").unlink(missing_ok=True)


def eventually(check, seconds=120):
    """Call `check` until it returns a true value, and return that value."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result
