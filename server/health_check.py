"""The container's health check: `python -m checkrein.server.health_check [PORT]` exits with 0 if the server is healthy.

The check tries HTTP and then HTTPS, so it works whether or not the server uses TLS.
"""

import sys

from ..core.http_client import health_status


def _check(port: str = "4318") -> str | None:
    """Return a message that says what is wrong with the server on this machine's `port`, or None if it is healthy."""
    for scheme in ("http", "https"):
        if status := health_status(f"{scheme}://127.0.0.1:{port}/healthz", timeout=10):
            return None if status == 200 else f"/healthz answered {status}."
    return f"No server answers on port {port}."


if __name__ == "__main__":
    sys.exit(_check(*sys.argv[1:]))
