"""`get_prompt`, and the rules for which version of a prompt a task gets.

If an evaluation, replay or shadow has set a version to test, the task gets that version. Otherwise, if a canary is
running, the task gets the version of its arm. Otherwise it gets the version that it asked for.
"""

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
from .controller_launch import ensure_controller, may_assign
from .files import read_prompt_file
from .prompt import UNNAMED, Prompt, pin_blocks
from .registry import PromptRegistry, split_ref
from .traffic import Traffic, VersionRoute, current_route

PromptRef = str | os.PathLike[str] | Prompt  # `name@version`, `name@label`, a file's path, or the prompt itself


@dataclass
class UnderTest:
    """A prompt version that an evaluation, replay or shadow gives the agent, whichever version the agent asks for.

    It also records which prompts the agent asked for.
    """

    prompt: Prompt
    asked: bool = False  # whether the agent asked for this prompt
    others: list[str] = field(default_factory=list)  # the names of the other prompts that were asked for
    _stands_in_for: str | None = None

    def answers(self, name: str) -> bool:
        """Record that the agent asked for the prompt `name`, and return whether this version should be used for it.

        If this version comes from a file that gives no name, it is used for the first prompt that the agent asks for.
        """
        if self._stands_in_for is None:
            self._stands_in_for = name if self.prompt.name == UNNAMED else self.prompt.name
        if name != self._stands_in_for:
            self.others.append(name)
            return False
        self.asked = True
        return True


_under_test: ContextVar[tuple[UnderTest, ...]] = ContextVar("under_test", default=())  # innermost first


def get_prompt(ref: PromptRef, *, fallback: str | os.PathLike[str] | None = None) -> Prompt:
    """Return the version of a prompt that the current task should use, and record it on the task's trace.

    Call this in each task, not once at start-up. During a canary against the production label it returns the
    version of the task's arm, and during an evaluation, replay or shadow it returns the version under test.

    Args:
        ref: "name@1.2.0", "name@label", a bare name for its production label, a prompt file's path, or a `Prompt`.
        fallback: A prompt file to use if the server is unreachable and this process has never fetched `ref`. After a
            successful fetch, an outage returns the last version seen.

    Returns:
        The version, with its template, model and parameters.

    Raises:
        NotFoundError: The registry has no such prompt, version or label.
        UnavailableError: The registry is unreachable, no version is cached, and there is no `fallback`.
        CheckreinError: The prompt file is missing or invalid.
    """
    try:
        if is_registered(ref) and not _under_test.get():
            prompt = _enter_rollout(current_route(ref))
        else:
            prompt = select_version(ref)
    except UnavailableError as error:
        if fallback is None:
            raise
        warn_once(f"checkrein cannot fetch {ref}, and uses {fallback} instead: {error}")
        prompt = resolve(Path(fallback))
    set_task_attributes({names.PROMPT_NAME: prompt.name, names.PROMPT_VERSION: prompt.version})
    return prompt


def select_version(ref: PromptRef) -> Prompt:
    """Return the version of a prompt to use, without assigning the task to a canary or a shadow.

    If `under_test` has set a version of this prompt, that one is returned. Otherwise it is the one that `ref` names.
    """
    for test in _under_test.get():
        if test.answers(split_ref(ref)[0] if is_registered(ref) else resolve(ref).name):
            return test.prompt
    return current_route(ref).prompt if is_registered(ref) else resolve(ref)


def resolve(ref: PromptRef) -> Prompt:
    """Return exactly the version that `ref` names, even if `under_test` has set another.

    If `ref` is a file's path, the result is an unregistered version, named "draft-" plus a hash of its content.
    """
    if isinstance(ref, Prompt):
        return ref
    if is_registered(ref):
        return use(PromptRegistry).get(ref)
    return pin_blocks(read_prompt_file(Path(ref)), lambda block: use(PromptRegistry).get(block)).as_draft()


def registered_versions(refs: Iterable[str]) -> list[Prompt]:
    """Return the versions among `refs` that the registry has. Drafts and inline instructions are never registered."""
    found = []
    for ref in (each for each in refs if not each.endswith("@inline")):
        with suppress(NotFoundError):
            found.append(use(PromptRegistry).get(ref))
    return found


@contextmanager
def under_test(prompt: Prompt) -> Iterator[UnderTest]:
    """Within the block, answer every request for any version of this prompt with `prompt`."""
    test = UnderTest(prompt)
    token = _under_test.set((test, *_under_test.get()))
    try:
        yield test
    finally:
        _under_test.reset(token)


@contextmanager
def pinned(prompts: Iterable[Prompt]) -> Iterator[None]:
    """Apply `under_test` to several prompts at once."""
    with ExitStack() as stack:
        for prompt in prompts:
            stack.enter_context(under_test(prompt))
        yield


def enter_shadow(ref: PromptRef | None) -> None:
    """Mark the current task for shadowing, if the prompt `ref` has a running shadow rollout that samples this task.

    `get_prompt` normally does this. Call this to do it sooner, for a prompt that only a later step may ask for, such as
    a sub-agent's.
    """
    if ref is not None and is_registered(ref) and not _under_test.get():
        with suppress(NotFoundError, UnavailableError):  # the later step reports the error
            if (route := current_route(ref)).rollout and route.rollout.mode == "shadow":
                _enter_rollout(route)


def _enter_rollout(route: VersionRoute) -> Prompt:
    """Enter the current task into `route.rollout`, and return the prompt version that the task should use.

    In a canary, the task is assigned to an arm and gets that arm's version. In a shadow, the task always gets the
    baseline, and its trace is marked if it is sampled for shadowing.

    Only traced production tasks take part, since no others can be measured. Any other task gets `route.prompt`.
    """
    rollout, task = route.rollout, active_task()
    if not (rollout and route.candidate and task and task.span.is_recording()):
        return route.prompt
    attributes = task.inherited
    if task.purpose != names.PRODUCTION or not takes_part(rollout, attributes.get(names.ENV)):
        return route.prompt
    ensure_controller(task.backend)
    trace_id = f"{task.span.get_span_context().trace_id:032x}"
    if rollout.mode == "shadow":
        set_task_attributes({names.SHADOWED: rollout.id} if is_shadowed(rollout, trace_id) else {})
        return route.prompt
    if attributes.get(names.ROLLOUT) != rollout.id:
        if not may_assign(task.backend, rollout.id):
            return route.prompt
        assignment = assign(rollout, trace_id, attributes.get(names.USER), attributes.get(names.CONVERSATION))
        _record_assignment(task.backend, assignment)
        set_task_attributes(assignment.attributes)
    return route.candidate if attributes[names.ARM] == "canary" else route.prompt


def _record_assignment(backend: Backend, assignment: Assignment) -> None:
    """Record which arm a task was assigned to.

    An assignment to the candidate is sent before this returns, so that a task whose process is killed still counts as a
    failure of the candidate.

    Assignments to the control are batched, as spans are. Suppose that they were sent at once too, and the candidate
    killed the process. The control's latest tasks would lose their buffered spans and count as failures as well, so the
    two arms would look alike.
    """
    enqueue = functools.partial(_outbox(backend).put, assignment)
    if assignment.canary:
        backend.send(Traffic, "record", {"assignments": [assignment]}, enqueue)
    else:
        enqueue()


@functools.lru_cache(maxsize=8)
def _outbox(backend: Backend) -> Outbox[Assignment]:
    return Outbox("canary assignments", backend.open(Traffic).record)


def is_registered(ref: PromptRef) -> TypeGuard[str]:
    """Return whether `ref` is a reference to the registry, such as "support@1.2.0", and not a file or a `Prompt`.

    This does not check that the registry has such a version.
    """
    return isinstance(ref, str) and not _is_path(ref)


def _is_path(ref: str) -> bool:
    return "/" in ref or os.sep in ref or ref.lower().endswith((".md", ".txt")) or ("." in ref and Path(ref).is_file())
