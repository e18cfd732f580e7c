"""What an evaluation checks before it runs a command or an HTTP target."""

from collections.abc import Collection, Sequence

from ...core.errors import CheckreinError
from ...core.terminal import print_note
from ...harness.programs import CommandTarget, ProgramTarget
from ...versions import Prompt
from ..datasets.dataset import Case


def announce_tools(program: ProgramTarget, stand_ins: Collection[str]) -> None:
    """Warn that the program's tools really run in every trial.

    Raise `CheckreinError` if there are `stand_ins`, because a program's tools cannot be replaced.
    """
    if stand_ins:
        raise CheckreinError(
            f"{program.name} runs its own tools, so --stand-in cannot replace {', '.join(stand_ins)}. "
            "Point the agent at test data instead."
        )
    print_note(f"checkrein cannot hold back the tools of {program.name}, so they really run in every trial.")


def check_version(program: ProgramTarget, prompt: Prompt | None, has_overrides: bool, cases: Sequence[Case]) -> None:
    """Raise `CheckreinError` if `program`, a command or an HTTP target, cannot run the version under test.

    An HTTP target cannot if `has_overrides` is true, which means that `--model` or `--param` was given. No program can
    if one of `cases` lacks a variable that `prompt` needs.
    """
    if has_overrides and not isinstance(program, CommandTarget):
        raise CheckreinError(
            "--model and --param cannot reach the model calls of an HTTP target. Put them in a prompt version, whose "
            "`model` and `params` the target gets in the request, or run the agent as cmd:COMMAND."
        )
    if prompt is None:
        return
    for case in cases:
        try:
            prompt.render(**case.variables)
        except CheckreinError as error:
            raise CheckreinError(f"Case {case.id}: {error}") from error
