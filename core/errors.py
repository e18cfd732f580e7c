"""The errors that a user can fix, and helpers that word errors and warnings.

The command line prints a `CheckreinError`'s message and exits with status 2. The server maps each class to an HTTP
status, and the remote backend raises the same class again in the client.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError

_UNKNOWN_NAME_ERRORS = ("extra_forbidden", "unexpected_keyword_argument")  # pydantic's, for a model and a dataclass


class CheckreinError(Exception):
    """An error in usage, input or environment. The message says where it is, its cause, and how to fix it."""


class NotFoundError(CheckreinError):
    """The workspace has nothing with the given name or id."""


class ConflictError(CheckreinError):
    """A valid request conflicts with the current state, such as a task's status."""


class UnavailableError(CheckreinError):
    """The workspace or the server cannot be used at the moment. A retry may succeed."""


class TooLargeError(CheckreinError):
    """A request is over a size limit. Smaller requests may succeed."""


class AccessError(CheckreinError):
    """The server requires an API key, or a key with another scope."""


def format_validation_error(error: ValidationError) -> str:
    """Return a pydantic error on one line, with each problem as `field: cause`."""
    return format_error_details(error.errors(include_url=False))


def format_error_details(details: Iterable[Mapping[str, Any]]) -> str:
    """Return the items of a pydantic error's `errors()` on one line, each as `field: cause`."""
    problems = []
    for detail in details:
        field = ".".join(str(part) for part in detail["loc"])
        is_unknown = detail["type"] in _UNKNOWN_NAME_ERRORS
        cause = "not a known name" if is_unknown else detail["msg"].removeprefix("Value error, ")
        problems.append(f"{field}: {cause}" if field else cause)
    return "; ".join(problems)


def describe_exception(error: BaseException) -> str:
    """Return an exception as `Type: message`. An HTTP header's value in the message is removed, as it may be a key."""
    return f"{type(error).__name__}: {without_header_values(str(error))}" if str(error) else type(error).__name__


def without_header_values(text: str) -> str:
    """Replace the value in an error message about an invalid HTTP header with "[removed]".

    HTTP libraries quote the value in such a message, and it may be a secret, such as an API key that ends in a newline.
    """
    return re.sub(r"""(?i)(header value\b[^'"\n]{0,40}?)b?(['"])(?:\\.|(?!\2)[^\\\n])*\2""", r"\1[removed]", text)


def missing_extra(feature: str, extra: str) -> str:
    """Return an error message that says that `feature` needs the optional packages of `extra`.

    The message has a `pip install` command. It names the packages themselves rather than `checkrein[extra]`, so it
    works wherever checkrein was installed from.
    """
    import shlex
    from importlib.metadata import requires

    marker = f'; extra == "{extra}"'
    packages = [line.removesuffix(marker) for line in requires("checkrein") or [] if line.endswith(marker)]
    return f"{feature} needs the extra {extra}. Run `pip install {shlex.join(packages)}`."


@functools.lru_cache(maxsize=64)
def warn_once(message: str) -> None:
    """Log a warning unless it was logged recently, so that it is not repeated for every task."""
    import logging  # `checkrein --help` imports this module, and does not need logging

    logging.getLogger("checkrein").warning(message)
