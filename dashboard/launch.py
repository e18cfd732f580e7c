"""Starts the dashboard as a child process. This module does not import Streamlit."""

from __future__ import annotations

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import urlencode

from ..core.errors import CheckreinError, UnavailableError, missing_extra
from ..core.jsontext import to_json

if TYPE_CHECKING:
    from ..core.settings import SignInSettings
    from ..core.tls import Certificate

HOST = "127.0.0.1"
KEYS_VARIABLE = "CHECKREIN_DASHBOARD_ASKS_FOR_KEYS"
PUBLIC_URL_VARIABLE = "CHECKREIN_DASHBOARD_URL"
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
    scheme: str = "http"

    def url(self, **view: str) -> str:
        """Return the URL of a view, such as `url(page="compare", baseline="old", candidate="new")`."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}/" + (f"?{urlencode(view)}" if view else "")

    def wait(self) -> None:
        """Block until the dashboard's process exits, which happens only on an error. Then raise `UnavailableError`."""
        self._process.wait()
        raise self._failure("stopped")

    def _wait_until_ready(self) -> None:
        from ..core.http_client import health_status

        deadline = time.monotonic() + START_SECONDS
        while health_status(f"{self.url()}_stcore/health", timeout=5) != 200:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.1)

    def _failure(self, what: str) -> UnavailableError:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return UnavailableError(f"The dashboard {what}. Its last output: {lines[-1].strip() if lines else 'none'}")


@contextmanager
def run_dashboard(
    port: int,
    host: str = HOST,
    *,
    needs_keys: bool = False,
    certificate: Certificate | None = None,
    public_url: str = "",
) -> Iterator[Dashboard]:
    """Run the current workspace's dashboard for the duration of the block.

    Args:
        port: The port to listen on, or 0 for a free one.
        host: The address to listen on.
        needs_keys: Whether visitors must sign in, with an API key or through OpenID Connect.
        certificate: The certificate with which to serve HTTPS.
        public_url: The address at which browsers reach the dashboard, from `parse_public_url`.
    """
    port = _check_port(port, host)
    names = ["*"] if needs_keys else [host, "localhost"]  # without keys, guard against DNS rebinding
    options = _OPTIONS | {"server.address": host, "server.port": port, "server.allowedHosts": names}
    options["server.sslCertFile"] = str(certificate.chain_file) if certificate else ""
    options["server.sslKeyFile"] = str(certificate.key_file) if certificate else ""
    env = os.environ | {KEYS_VARIABLE: "yes" if needs_keys else "", PUBLIC_URL_VARIABLE: public_url}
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
            local = {"0.0.0.0": HOST, "::": "::1"}.get(host, host)
            dashboard = Dashboard(local, port, process, log, "https" if certificate else "http")
            dashboard._wait_until_ready()
            yield dashboard
        finally:
            process.kill()


def parse_public_url(text: str) -> str:
    """Check `text`, the value of `--dashboard-url`, and return it in the normal form that browsers use.

    That form has the scheme and host in lower case, no default port, and a slash at the end. Raise CheckreinError if
    the dashboard cannot be served at that URL.
    """
    found = re.fullmatch(r"(https?)://([\w.-]+|\[[\da-f:]+\])(?::(\d+))?((?:/[\w.~-]+)*)/?", text.strip(), re.A | re.I)
    if not found:
        raise CheckreinError(
            f"--dashboard-url is {text!r}. Give an address such as https://example.com/checkrein/, with no query, and "
            "with only letters, digits and . _ ~ - in its path."
        )
    scheme, host, port, path = found[1].lower(), found[2].lower(), found[3], found[4]
    if path.split("/")[1:2] in (["static"], ["media"]):
        raise CheckreinError(f"--dashboard-url cannot have the path {path}, which the dashboard itself uses.")
    is_default = port in (None, "443" if scheme == "https" else "80")
    return f"{scheme}://{host}{'' if is_default else f':{port}'}{path}/"


def check_sign_in(settings: SignInSettings) -> None:
    """Raise CheckreinError if people could not sign in with these settings. This does not contact the provider."""
    if missing := [name for name in ("issuer", "client_id") if not getattr(settings, name)]:
        raise CheckreinError(f"[sign_in] needs {' and '.join(missing)}, from your OpenID provider.")
    if not find_spec("authlib"):
        raise CheckreinError(missing_extra("[sign_in]", "sign-in"))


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
