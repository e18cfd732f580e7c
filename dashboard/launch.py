"""Starts the dashboard as a child process. This module does not import Streamlit."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import urlencode

from ..core.errors import CheckreinError, UnavailableError
from ..core.jsontext import to_json

HOST = "127.0.0.1"
KEYS_VARIABLE = "CHECKREIN_DASHBOARD_ASKS_FOR_KEYS"
START_SECONDS = 120
# Streamlit puts the script's folder on sys.path, so the script has a folder to itself and shadows nothing.
SCRIPT = Path(__file__).parent / "script" / "checkrein_dashboard.py"
_OPTIONS = {
    "server.headless": True,
    "server.fileWatcherType": "none",
    # These four override a .streamlit/config.toml that the user keeps for an app of their own.
    "server.baseUrlPath": "",
    "server.enableCORS": True,
    "server.enableXsrfProtection": True,
    "server.enableAgentApi": False,
    "browser.serverAddress": HOST,
    "browser.gatherUsageStats": False,
    "global.developmentMode": False,
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,
    "client.toolbarMode": "viewer",
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "theme.baseFontSize": 15,
    "theme.light.primaryColor": "#0072b2",
    "theme.dark.primaryColor": "#0878bd",
}


@dataclass(frozen=True)
class Dashboard:
    """A running dashboard."""

    host: str  # the address at which this machine reaches it
    port: int
    _process: subprocess.Popen[bytes]
    _log: IO[bytes]

    def url(self, **view: str) -> str:
        """Return the URL of a view, such as `url(page="compare", baseline="old", candidate="new")`."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}/" + (f"?{urlencode(view)}" if view else "")

    def wait(self) -> None:
        """Block until the dashboard's process exits, which happens only on an error. Then raise `UnavailableError`."""
        self._process.wait()
        raise self._failure("stopped")

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not _is_healthy(self.host, self.port):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.1)

    def _failure(self, what: str) -> UnavailableError:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return UnavailableError(f"The dashboard {what}. Its last output: {lines[-1].strip() if lines else 'none'}")


@contextmanager
def run_dashboard(port: int, host: str = HOST, *, needs_keys: bool = False) -> Iterator[Dashboard]:
    """Run the current workspace's dashboard for the duration of the block. Port 0 picks a free port."""
    port = _check_port(port, host)
    names = ["*"] if needs_keys else [host, "localhost"]  # without keys, guard against DNS rebinding
    options = _OPTIONS | {"server.address": host, "server.port": port, "server.allowedHosts": names}
    env = os.environ | {KEYS_VARIABLE: "yes" if needs_keys else ""}
    # -P keeps the user's folder off sys.path, where a file such as plotly.py would shadow a library.
    command = [sys.executable, "-P", "-m", f"{__package__}.child", str(SCRIPT), to_json(options)]
    with (
        tempfile.TemporaryFile() as log,
        # In its own session, the child does not get Ctrl-C. The parent does, and then kills the child.
        subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        ) as process,
    ):
        try:
            dashboard = Dashboard({"0.0.0.0": HOST, "::": "::1"}.get(host, host), port, process, log)
            dashboard._wait_until_ready()
            yield dashboard
        finally:
            process.kill()


def is_port_free(port: int, host: str = HOST) -> bool:
    try:
        return bool(_check_port(port, host))
    except CheckreinError:
        return False


def _check_port(port: int, host: str) -> int:
    """Check that the port can be bound, and return it. For port 0, return a free port."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        if os.name == "posix":  # like the server, so that a connection in TIME_WAIT does not block the port
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            raise CheckreinError(
                f"The dashboard cannot listen on {host}:{port}: {error.strerror}. "
                "Stop what is using that port, or choose another with `checkrein dashboard --port N`."
            ) from error
        return int(probe.getsockname()[1])


def _is_healthy(host: str, port: int) -> bool:
    from ..core.http_client import NoResponseError, request_once

    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    try:
        return request_once("GET", f"{url}/_stcore/health", timeout=5, use_proxy=False)[0] == 200
    except NoResponseError:
        return False
