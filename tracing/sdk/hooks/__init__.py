"""Hooks in HTTP client libraries, which pass each model call through the handlers of the current context.

A POST to a URL that a wire protocol recognizes becomes an `HttpCall`. All other traffic is left alone.
A handler is a function that sees the call before it is sent, and may change it or answer it.

| module            | job                                                                       |
| ----------------- | ------------------------------------------------------------------------- |
| `calls`           | What a handler receives and returns.                                      |
| `dispatch`        | Runs the handlers, and reports the reply to those that watch it.          |
| `installation`    | Hooks each library once the application has imported it.                  |
| `httpx_hook`      | httpx and httpx2, with any transport.                                     |
| `botocore_hook`   | botocore, and so boto3.                                                   |
| `aiohttp_hook`    | aiohttp.                                                                  |
| `aws_signing`     | Signs a changed request again, where its SDK had already signed it.       |
| `urls`            | Keeps a URL's credentials and query string from the handlers.             |
"""

from .calls import CallHandler, Forward, HttpCall, HttpReply, ReplyWatcher
from .dispatch import HttpExchange, bypass_hooks, handling, is_hooked, read_call, set_recorder
from .installation import hook_on_import, install_hooks
from .urls import with_secrets

__all__ = [
    "CallHandler",
    "Forward",
    "HttpCall",
    "HttpExchange",
    "HttpReply",
    "ReplyWatcher",
    "bypass_hooks",
    "handling",
    "hook_on_import",
    "install_hooks",
    "is_hooked",
    "read_call",
    "set_recorder",
    "with_secrets",
]
