"""Errors that a user can mend. The command line prints their message and exits with status 2."""

from __future__ import annotations

import functools
import logging
import shlex
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class CheckreinError(Exception):
    """Bad usage or bad input. The message names the place, the cause and the mend."""


class NotFoundError(CheckreinError):
    """A name or id that the workspace does not hold."""


class ConflictError(CheckreinError):
    """A request that is well formed, and does not fit what has happened so far."""


class UnavailableError(CheckreinError):
    """The workspace or the server cannot be used now; a later try may work."""


class TooLargeError(CheckreinError):
    """A request past a limit. Smaller ones may work."""


class AccessError(CheckreinError):
    """The server wants a key, or one with another scope."""


_UNKNOWN_NAME = ("extra_forbidden", "unexpected_keyword_argument")  # for a model, and for a dataclass


def format_validation_error(error: ValidationError) -> str:
    """Pydantic's findings on one line, each as `field: cause`."""
    findings = []
    for finding in error.errors(include_url=False):
        place = ".".join(str(part) for part in finding["loc"])
        cause = "not a known name" if finding["type"] in _UNKNOWN_NAME else finding["msg"].removeprefix("Value error, ")
        findings.append(f"{place}: {cause}" if place else cause)
    return "; ".join(findings)


def describe_exception(error: BaseException) -> str:
    """An exception as `Type: message`."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


# JOINED: The message for a feature whose optional packages are not installed.


def missing_extra(feature: str, extra: str) -> str:
    """It names the extra's own packages, so the command works wherever checkrein was installed from."""
    from importlib.metadata import requires

    marker = f'; extra == "{extra}"'
    packages = [line.removesuffix(marker) for line in requires("checkrein") or [] if line.endswith(marker)]
    return f"{feature} needs the extra {extra}. Run `pip install {shlex.join(packages)}`."


# JOINED: A warning that every task would otherwise repeat.


@functools.lru_cache(maxsize=64)
def warn_once(message: str) -> None:
    logging.getLogger("checkrein").warning(message)
