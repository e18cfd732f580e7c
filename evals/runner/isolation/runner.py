"""`IsolatedRunner`, which runs each trial with the code of its revision, outside the evaluation's process."""

import asyncio
import dataclasses
import os
import random
import shlex
import tempfile
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

from ....core.backend import use
from ....core.concurrency import call_nonblocking
from ....core.display import shorten
from ....core.errors import CheckreinError
from ....core.terminal import print_note
from ....harness import Agent
from ....harness.models import Model
from ....harness.programs import load_program
from ....tracing import flush
from ....versions import Prompt, PromptRegistry, resolve
from ....versions.lookup import PromptRef, is_registered
from ...datasets.dataset import Case
from ...revisions import WORKING_TREE, Checkout, Repository, check_out, edited_prompts, record_code
from ...runs.trial import RunCode
from ...scorers import Scorer
from ..target import BoundTarget, Target, TargetRef, VersionSpec, distinct_labels, every_version
from ..trial_runner import Attempt, Setup, TrialJob, TrialRunner
from ..trial_writer import import_path
from . import messages as m
from .remote_trial import ProcessDiedError, RemoteTrial, only_in_trial_process
from .revisions import Revision

_current_trial: ContextVar[RemoteTrial | None] = ContextVar("remote_trial", default=None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RevisionVersion(VersionSpec):
    """A version that also says which code runs.

    Attributes:
        given: The `--rev` value, or None if only `--python` was given.
        prompt_file: The `--prompt` value, if each revision has its own copy of that file.
    """

    revision: Revision
    given: str | None = None
    prompt_file: str | None = None


class IsolatedTarget(Target):
    """A target that is imported and run only in other processes, so this process has just its name.

    `bind` takes a `RevisionVersion`, which says in which revision the target runs.
    """

    def __init__(self, spec: str) -> None:
        self.program = load_program(spec)
        self.name, self.spec = self.program.name if self.program else spec.rpartition(":")[2], spec
        self.target = only_in_trial_process
        self.revisions: dict[int, tuple[BoundTarget, Revision]] = {}  # by the bound target's id

    def bind(self, version: VersionSpec, cases: Sequence[Case]) -> BoundTarget:
        assert isinstance(version, RevisionVersion)
        bound = version.revision.bind(version, cases)
        bound = dataclasses.replace(bound, program=self.program)  # so that its notes are printed once for all revisions
        self.name, self.revisions[id(bound)] = bound.name, (bound, version.revision)
        return bound

    def folder(self, version: VersionSpec) -> Path:
        assert isinstance(version, RevisionVersion)
        return version.revision.checkout.folder

    def code(self, version: VersionSpec, dataset: str, prompt: Prompt | None) -> RunCode:
        assert isinstance(version, RevisionVersion)
        revision, name = version.revision, prompt.name if prompt else None
        source = None if version.given else self.named_file()
        code = record_code(revision.checkout.folder, dataset=dataset, prompt=name, source=source)
        return dataclasses.replace(
            code,
            changed=code.changed and not revision.checkout.is_copy,  # a copy may have got the working tree's setup
            packages=revision.packages,
            revision=version.given,
            python=revision.python,
            prompt_file=version.prompt_file,
        )


class IsolatedRunner(TrialRunner):
    """A `TrialRunner` whose target runs in other processes.

    Use it as a context manager. Leaving the `with` block stops those processes.
    """

    target: IsolatedTarget

    def __init__(
        self,
        target: TargetRef,
        scorers: Sequence[Scorer],
        *,
        setup: Setup | str | None = None,
        allow: Iterable[str] = (),
        stand_ins: Mapping[str, Callable[..., Any] | str] | None = None,
        timeout: float | None = None,
        user_model: str | Model | None = None,
    ) -> None:
        named = IsolatedTarget(_importable(target, "target"))
        if named.program and named.program.kind != "command":
            raise CheckreinError(
                "--rev and --python cannot choose the code behind an HTTP address. Give the agent as cmd:COMMAND, or "
                "deploy each revision and evaluate its address."
            )
        if named.program:  # a command's setup runs in this process, and a Python target's in the trial process
            super().__init__(named, scorers, setup=setup, stand_ins=stand_ins, timeout=timeout, user_model=user_model)
            self._load = m.Load(named.spec, None, [], {})
        else:
            super().__init__(named, scorers, timeout=timeout, user_model=user_model)
            self._load = m.Load(
                named.spec,
                _importable(setup, "setup") if setup else None,
                [allow] if isinstance(allow, str) else list(allow),
                {tool: _importable(code, f"stand-in for {tool}") for tool, code in (stand_ins or {}).items()},
            )
        # Two processes with different seeds would order their sets differently, and differ slightly in speed.
        self._seed = os.environ.get("PYTHONHASHSEED") or str(random.SystemRandom().randrange(1, 1 << 32))
        self._open: dict[Revision, ExitStack] = {}
        self._groups: dict[Hashable, list[asyncio.Event]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close_revisions(list(self._open))

    def versions(
        self,
        revisions: Sequence[str | None],
        pythons: Sequence[str | Path | None],
        prompts: Sequence[PromptRef | None],
        models: Sequence[str | Model | None],
        params: Sequence[dict[str, Any] | None],
    ) -> list[VersionSpec]:
        """Start each revision, and return a version for each combination of revision, prompt, model and parameters."""
        if len(pythons) not in (1, len(revisions)):
            raise CheckreinError("Give one --python, or one for each --rev.")
        repository = Repository.around(Path.cwd()) if revisions != [None] else None
        commits = [repository.commit_of(given or "") if repository else WORKING_TREE for given in revisions]
        versions: list[VersionSpec] = []
        roots = []
        for number, (given, commit) in enumerate(zip(revisions, commits, strict=True)):
            name, python = "working-tree" if given == WORKING_TREE else given, pythons[number % len(pythons)]
            revision = self.open_revision(name or "", repository, commit, str(python) if python else None)
            roots.append(revision.checkout.root)
            if revision.checkout.shared:
                shared = shorten(", ".join(revision.checkout.shared), 300)
                print_note(f"{name} uses these from the working tree, because git does not track them: {shared}")
            if linked := ", ".join(revision.checkout.linked_data):
                print_note(f"These cannot be copied, so if {name} writes to them, it changes your own files: {linked}")
            found = [(_prompt_in(revision, ref), ref) if ref else (None, None) for ref in prompts]
            files = {id(prompt): str(ref) for prompt, ref in found if given and _is_file(ref)}
            own = every_version([prompt for prompt, _ in found], models, params)
            for version, label in zip(own, distinct_labels(own), strict=True):
                versions.append(
                    RevisionVersion(
                        version.prompt,
                        version.model,
                        version.params,
                        name=name and (f"{name}+{label}" if len(own) > 1 else name),
                        revision=revision,
                        given=given,
                        prompt_file=files.get(id(version.prompt)),
                    )
                )
        if repository and not any(prompts) and not self.target.program:
            _refuse_untested_prompts(edited_prompts(repository.root, roots))
        return versions

    def open_revision(
        self,
        name: str,
        repository: Repository | None,
        commit: str,
        python: str | None,
        replaced: Mapping[str, str | bytes] | None = None,
    ) -> Revision:
        """Check out `commit`, start the process that runs its target, and return the `Revision`.

        `replaced` names files to replace in the checkout, as for `check_out`. If `repository` is None, nothing is
        checked out, and the target runs in the current folder.
        """
        if python and self.target.program:
            raise CheckreinError("--python applies to a Python target. Name the interpreter in the command instead.")
        with ExitStack() as stack:
            folder, variables = Path.cwd().resolve(), {"PYTHONHASHSEED": self._seed}
            checkout = Checkout(folder, folder, folder)
            if repository:
                parent = tempfile.TemporaryDirectory(prefix="checkrein-", ignore_cleanup_errors=True)
                checkout = check_out(repository, commit, Path(stack.enter_context(parent)), replaced)
            if commit != WORKING_TREE:
                variables["CHECKREIN_RELEASE"] = commit
            revision = Revision(name, checkout, self._load, python, variables)
            stack.callback(revision.close)
            revision.start()
            self._open[revision] = stack.pop_all()
        return revision

    def close_revisions(self, revisions: Sequence[Revision]) -> None:
        """Stop the revisions' processes, remove their checkouts, and store their last spans."""
        with ExitStack() as stack:
            stack.callback(flush)
            for revision in revisions:
                stack.push(self._open.pop(revision))
                if revision.process:
                    revision.process.ask_to_exit()

    async def attempt(self, job: TrialJob) -> Attempt:
        """Run one trial in its revision's process, and return the result.

        If the process dies while several trials are running in it, any of them may be the cause. This trial is then run
        again alone, and is blamed only if the process dies again.

        The call returns only when the other versions' running trials of the same case have ended too. All versions
        therefore start their next case together. Otherwise a process that fell behind by chance would collect more
        running trials, and stay slower because of them.
        """
        async with self._together((job.case.id, job.number)):
            attempt, is_in_doubt = await self._attempt(job, alone=False)
            if is_in_doubt:
                again, _ = await self._attempt(job, alone=True)
                attempt = dataclasses.replace(again, scoring=[*again.scoring, *attempt.traces])  # keeps both costs
        return attempt

    async def enter_setup(self, job: TrialJob, stack: AsyncExitStack) -> Any:
        if remote := _current_trial.get():
            return await stack.enter_async_context(remote.set_up(job))
        return await super().enter_setup(job, stack)

    async def _deps_to_score(self, deps: Any) -> Any:
        if not isinstance(deps, RemoteTrial):
            return deps
        with suppress(ProcessDiedError):
            if any("deps" in scorer.takes for scorer in self.scorers):
                return await call_nonblocking(deps.deps)
        return None

    async def _attempt(self, job: TrialJob, *, alone: bool) -> tuple[Attempt, bool]:
        """Run the trial once, and return `(attempt, is_in_doubt)`.

        `is_in_doubt` is True if the process died, and another trial that ran in it may have been the cause.
        """
        _, revision = self.target.revisions[id(job.target)]
        async with revision.slot(alone=alone) as slot, self._together("warm-up") if slot.is_warm_up else nullcontext():
            _current_trial.set(remote := RemoteTrial(revision.process) if revision.process else None)
            attempt = await super().attempt(job)
        latency_ms = attempt.trial.latency_ms
        if remote and latency_ms is not None:
            latency_ms = remote.latency_ms or min(latency_ms, (self.timeout or latency_ms) * 1000)
        stalled_ms = remote.stalled_ms if remote else None
        trial = dataclasses.replace(
            attempt.trial, latency_ms=latency_ms, stalled_ms=stalled_ms, warm_up=slot.is_warm_up
        )
        return dataclasses.replace(attempt, trial=trial), bool(remote and remote.is_lost and slot.had_company)

    @asynccontextmanager
    async def _together(self, group: Hashable) -> AsyncIterator[None]:
        """Act as a barrier: on leaving the `with` block, wait until all who entered with the same `group` have left."""
        running = self._groups.setdefault(group, [])
        running.append(ended := asyncio.Event())
        try:
            yield
        finally:
            ended.set()
            if all(each.is_set() for each in running):
                del self._groups[group]
        for each in running:
            await each.wait()


def _refuse_untested_prompts(edited: dict[Path, str]) -> None:
    """Raise `CheckreinError` if the revisions differ in the file of a registered prompt.

    An agent gets such a prompt from the registry, so every revision would run the same text, and a gate would pass the
    edit without testing it. `edited` has the prompt's name for each prompt file that differs.
    """
    registered = {each.prompt.name for each in use(PromptRegistry).versions()} if edited else set()
    for path, name in edited.items():
        if name in registered:
            file = os.path.relpath(path)
            raise CheckreinError(
                f"The revisions differ in {file}, but an agent gets the prompt {name} from the registry, and would "
                f"ignore that edit. Add --prompt {shlex.quote(file)} to test it, or --prompt {name}@production to "
                "compare only the code."
            )


def _prompt_in(revision: Revision, ref: PromptRef) -> Prompt:
    """Return the prompt that `ref` names, for use in `revision`.

    If `ref` is a file's path, the revision's copy of the file is read. If the revision has no such file, the working
    tree's is read.
    """
    if isinstance(ref, Prompt) or not _is_file(ref):
        return resolve(ref)
    if (own := revision.checkout.counterpart(ref if isinstance(ref, str) else Path(ref))).is_file():
        return resolve(own)
    prompt = resolve(ref)
    print_note(f"{revision.name} has no file {ref}, so it runs with the working tree's.")
    return prompt


def _is_file(ref: PromptRef | None) -> bool:
    return not (ref is None or isinstance(ref, Prompt) or is_registered(ref))


def _importable(code: object, role: str) -> str:
    """Return the name by which another process imports the code, or raise `CheckreinError`."""
    if found := code.target() if isinstance(code, Agent) else import_path(code):
        return found
    raise CheckreinError(
        f'With `rev` or `python`, another process imports the {role}. Give its name, such as "agent.py:answer".'
    )
