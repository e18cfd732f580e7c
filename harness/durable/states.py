"""A task's states, and every move between them."""

from typing import Literal

from ...core.errors import ConflictError

State = Literal["queued", "running", "suspended", "interrupted", "completed", "stopped", "failed"]

MOVES: dict[State, tuple[State, ...]] = {
    "queued": ("running", "suspended"),  # only a hosted task, which waits for a worker
    "running": ("completed", "stopped", "failed", "suspended", "interrupted", "queued"),
    "suspended": ("running", "queued"),  # it waits for a person, and holds no process
    "interrupted": ("running", "queued"),  # its process died, or gave it up
    "completed": (),
    "stopped": (),
    "failed": (),
}


def has_ended(state: State) -> bool:
    return not MOVES[state]


def check_not_ended(trace_id: str, state: State) -> None:
    if has_ended(state):
        short = trace_id[:8]
        raise ConflictError(f"The task {short} has ended as {state}. See it with `checkrein trace {short}`.")


def check_move(trace_id: str, old: State, new: State) -> None:
    check_not_ended(trace_id, old)
    if new not in MOVES[old]:
        raise ConflictError(f"The task {trace_id[:8]} is {old}.")
