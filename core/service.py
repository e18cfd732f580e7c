"""Services, which own the stored state, and the `operation` decorator, which exposes their methods.

A package keeps its state behind a `Service`. Other code calls only the methods marked `@operation`, through
`backend.use`. Their arguments and results are typed values that can be written as JSON, so a backend can run them in
this process or on a server. To serve a new service, add it to `SERVICES` in `server/services.py`.
"""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from .access import KeyScope
from .workspace import Workspace


class Service:
    """Base class for a group of operations on one workspace."""

    needs_server_wide_key: ClassVar[bool] = False  # set it if the operations reach beyond the caller's project

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.catalog = workspace.catalog


S = TypeVar("S", bound=Service)
F = TypeVar("F", bound=Callable[..., Any])


def operation(*scopes: KeyScope, also: KeyScope | None = None, split_argument: str | None = None) -> Callable[[F], F]:
    """Mark a service's method as one that callers may use, both on a local workspace and over HTTP.

    The method must not trust its arguments to say who is calling, because a caller can send anything. It should use
    `access.current_caller` for that.

    Args:
        *scopes: The caller's API key needs one of these scopes. An admin key may call every operation.
        also: A scope that the key needs in addition.
        split_argument: The name of a list argument that may be sent in several requests if it is too large for one. The
            results are combined with `+`, unless they are None.
    """

    def mark(method: F) -> F:
        method.scopes = frozenset({*scopes, "admin"})  # type: ignore[attr-defined]
        method.also = also  # type: ignore[attr-defined]
        method.split_argument = split_argument  # type: ignore[attr-defined]
        return method

    return mark
