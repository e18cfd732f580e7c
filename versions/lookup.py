"""Entering the current task in a rollout."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeGuard

from ..core.backend import Backend, use
from ..core.errors import NotFoundError, UnavailableError, warn_once
from ..tracing import names
from ..tracing.sdk.outbox import Outbox
from ..tracing.sdk.task_context import active_task
from ..tracing.sdk.tasks import set_task_attributes
from .arms import Assignment, assign, is_shadowed, takes_part
from .controller_launch import ensure_controller
from .files import read_prompt_file
from .prompt import UNNAMED, Prompt, pin_blocks
from .registry import PromptRegistry, split_ref
from .traffic import Traffic, VersionRoute, current_route


def enter_rollout(route: VersionRoute) -> Prompt:
    """The version of the task's arm. Only a production task that is being traced has one: no other can be judged."""
    rollout, recording = route.rollout, active_task()
    if not (rollout and route.candidate and recording and recording.span.is_recording()):
        return route.prompt
    known = recording.inherited
    if recording.purpose != names.PRODUCTION or not takes_part(rollout, known.get(names.ENV)):
        return route.prompt
    ensure_controller(recording.backend)
    trace_id = f"{recording.span.get_span_context().trace_id:032x}"
    if rollout.mode == "shadow":
        set_task_attributes({names.SHADOWED: rollout.id} if is_shadowed(rollout, trace_id) else {})
        return route.prompt
    if known.get(names.ROLLOUT) != rollout.id:
        assignment = assign(rollout, trace_id, known.get(names.USER), known.get(names.CONVERSATION))
        _record_assignment(recording.backend, assignment)
        set_task_attributes(assignment.attributes)
    return route.candidate if known[names.ARM] == "canary" else route.prompt


def _record_assignment(backend: Backend, assignment: Assignment) -> None:
    """A canary's assignment has left the process when this returns, so that a kill counts against it.

    The control's goes in batches, as spans do. Were it as sure, a canary that kills its process would turn the
    control's last tasks, whose spans die in the buffer, into failures too, and so hide behind them.
    """
    later = functools.partial(_outbox(backend).put, assignment)
    if assignment.canary:
        backend.send(Traffic, "record", {"assignments": [assignment]}, later)
    else:
        later()


@functools.lru_cache(maxsize=8)
def _outbox(backend: Backend) -> Outbox[Assignment]:
    return Outbox("canary assignments", backend.open(Traffic).record)


# JOINED: Which version of a prompt a task gets.


PromptRef = str | os.PathLike[str] | Prompt  # `name@version`, `name@label`, a file's path, or the prompt itself


@dataclass
class UnderTest:
    prompt: Prompt
    asked: bool = False
    others: list[str] = field(default_factory=list)  # the names of the other prompts that were asked for
    _stands_in_for: str | None = None

    def answers(self, name: str) -> bool:
        """A draft with no name stands in for the first prompt that is asked for."""
        if self._stands_in_for is None:
            self._stands_in_for = name if self.prompt.name == UNNAMED else self.prompt.name
        if name != self._stands_in_for:
            self.others.append(name)
            return False
        self.asked = True
        return True


_under_test: ContextVar[tuple[UnderTest, ...]] = ContextVar("under_test", default=())  # the innermost first


@contextmanager
def under_test(prompt: Prompt) -> Iterator[UnderTest]:
    """Within the block, whoever asks for any version of this prompt gets this one."""
    test = UnderTest(prompt)
    token = _under_test.set((test, *_under_test.get()))
    try:
        yield test
    finally:
        _under_test.reset(token)


@contextmanager
def pinned(prompts: Iterable[Prompt]) -> Iterator[None]:
    """`under_test` for several prompts."""
    with ExitStack() as stack:
        for prompt in prompts:
            stack.enter_context(under_test(prompt))
        yield


def registered_versions(refs: Iterable[str]) -> list[Prompt]:
    """Those of these versions that the registry has. It never has a draft or an agent's own instructions."""
    found = []
    for ref in (each for each in refs if not each.endswith("@inline")):
        with suppress(NotFoundError):
            found.append(use(PromptRegistry).get(ref))
    return found


def get_prompt(ref: PromptRef, *, fallback: str | os.PathLike[str] | None = None) -> Prompt:
    """The version that this task should use, which is also stamped on its trace.

    While a canary runs against the production label, this picks the task's arm.
    `fallback` names a prompt file to use when the registry cannot be reached, and has never been.
    """
    try:
        prompt = (
            enter_rollout(current_route(ref)) if _is_registered(ref) and not _under_test.get() else select_version(ref)
        )
    except UnavailableError as error:
        if fallback is None:
            raise
        warn_once(f"checkrein uses {fallback} in place of {ref}: {error}")
        prompt = resolve(Path(fallback))
    set_task_attributes({names.PROMPT_NAME: prompt.name, names.PROMPT_VERSION: prompt.version})
    return prompt


def enter_shadow(ref: PromptRef | None) -> None:
    """Join a shadow's sample ahead of time, for a prompt that a later step of the task may ask for."""
    if ref is not None and _is_registered(ref) and not _under_test.get():
        with suppress(NotFoundError, UnavailableError):  # that step will meet it
            if (route := current_route(ref)).rollout and route.rollout.mode == "shadow":
                enter_rollout(route)


def select_version(ref: PromptRef) -> Prompt:
    """The version that a task outside any canary gets."""
    for test in _under_test.get():
        if test.answers(split_ref(ref)[0] if _is_registered(ref) else resolve(ref).name):
            return test.prompt
    return current_route(ref).prompt if _is_registered(ref) else resolve(ref)


def resolve(ref: PromptRef) -> Prompt:
    """Exactly the version that `ref` names, whatever is under test."""
    if isinstance(ref, Prompt):
        return ref
    if _is_registered(ref):
        return use(PromptRegistry).get(ref)
    return pin_blocks(read_prompt_file(Path(ref)), lambda block: use(PromptRegistry).get(block)).as_draft()


def _is_registered(ref: PromptRef) -> TypeGuard[str]:
    return isinstance(ref, str) and not _is_path(ref)


def _is_path(ref: str) -> bool:
    return "/" in ref or os.sep in ref or ref.lower().endswith((".md", ".txt")) or ("." in ref and Path(ref).is_file())
