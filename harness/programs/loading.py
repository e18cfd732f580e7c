"""Reading a target that is written as `cmd:COMMAND` or as an HTTP address."""

from pathlib import Path

from ...core.targets import COMMAND_PREFIX, is_program
from .base import ProgramTarget


def load_program(ref: object, folder: Path | None = None) -> ProgramTarget | None:
    """Return the `ProgramTarget` for `ref` if `ref` is a string of the form `cmd:COMMAND`, or a URL.

    If `ref` is already a `ProgramTarget`, return it. For anything else, return None. A command runs in `folder`, which
    defaults to the current one.

    Raises:
        CheckreinError: If the command or the address is invalid.
    """
    if isinstance(ref, ProgramTarget):
        return ref
    if not (isinstance(ref, str) and is_program(ref)):
        return None
    from .command import CommandTarget
    from .http_target import HttpTarget

    return CommandTarget(ref, folder) if ref.startswith(COMMAND_PREFIX) else HttpTarget(ref)
