"""A task's states, and every move between them."""

from typing import Literal

from ...core.errors import CheckreinError

State = Literal["running", "suspended", "interrupted", "completed", "stopped", "failed"]

MOVES: dict[State, tuple[State, ...]] = {
    "running": ("completed", "stopped", "failed", "suspended", "interrupted"),
    "suspended": ("running",),  # it waits for a person, and holds no process
    "interrupted": ("running",),  # its process died, or gave it up
    "completed": (),
    "stopped": (),
    "failed": (),
}


def has_ended(state: State) -> bool:
    return not MOVES[state]


def check_move(trace_id: str, old: State, new: State) -> None:
    if new not in MOVES[old]:
        cause = f"has ended as {old}. See it with `checkrein trace {trace_id[:8]}`" if has_ended(old) else f"is {old}"
        raise CheckreinError(f"The task {trace_id[:8]} {cause}.")
