from collections.abc import Callable
from typing import Any, TypeVar

from .access import KeyScope
from .workspace import Workspace


class Service:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.catalog = workspace.catalog


S = TypeVar("S", bound=Service)


F = TypeVar("F", bound=Callable[..., Any])


def operation(*scopes: KeyScope, also: KeyScope | None = None, split_argument: str | None = None) -> Callable[[F], F]:
    """Offer a service's method to callers that hold one of `scopes`, and `also` if given. An admin may call all.

    The arguments are the caller's word. `core.caller` says who the caller is.

    `split_argument` names a list that may go to a server in several calls, if it is too large for one. Their results,
    unless they are None, are joined with `+`.
    """

    def mark(method: F) -> F:
        method.scopes = frozenset({*scopes, "admin"})  # type: ignore[attr-defined]
        method.also = also  # type: ignore[attr-defined]
        method.split_argument = split_argument  # type: ignore[attr-defined]
        return method

    return mark
