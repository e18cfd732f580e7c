"""`Revision`: one checkout of the target's code, the process that runs it, and the rules for when a trial may start."""

import asyncio
import dataclasses
import itertools
import os
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from ....core.concurrency import call_nonblocking
from ....core.errors import CheckreinError
from ....core.targets import COMMAND_PREFIX, is_program
from ....core.workspace import current_workspace
from ....harness.models import Model
from ....harness.programs import CommandTarget
from ....versions import ModelOverrides
from ...datasets.dataset import Case
from ...revisions import Checkout, environment_without_repository
from ..target import BoundTarget, Target, VersionSpec
from . import messages as m
from .process import Died, TrialProcess
from .remote_trial import RemoteTarget, only_in_trial_process, portable_case

_SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".sh", ".jar", ".dll")


@dataclasses.dataclass(eq=False)
class TrialSlot:
    """One trial's permission to run in a revision. `had_company` says whether another trial overlapped with it."""

    is_warm_up: bool  # it is the first trial since the revision started
    is_alone: bool  # no other trial may start
    had_company: bool = False


class Revision:
    """Runs the target from one checkout.

    A Python target runs in a trial process. A `cmd:` target is started in the checkout's folder.

    Args:
        name: How messages refer to the revision.
        checkout: The revision's files.
        load: The names of the target, setup and stand-ins, with their paths in the working tree.
        python: The `--python` value, if any.
        variables: Environment variables to add.

    Attributes:
        packages: The versions of the packages in the process's environment, once it has loaded the target.
    """

    def __init__(
        self, name: str, checkout: Checkout, load: m.Load, python: str | None, variables: dict[str, str]
    ) -> None:
        self.name, self.checkout, self.python, self._load = name, checkout, python, load
        self.packages: dict[str, str] = {}
        self.process: TrialProcess | None = None
        self._variables = variables | self._path_variables()
        self._loading: Future[Any] | None = None
        self._keys, self._is_warm = itertools.count(), False
        self._slots: set[TrialSlot] = set()
        self._entrance, self._left = asyncio.Lock(), asyncio.Event()

    def start(self) -> None:
        """Start the process and have it import the target, without waiting for that."""
        if is_program(self._load.target):
            return
        self.close()
        # Python would write its caches into the user's working tree.
        flags = [] if self.checkout.is_copy else ["-B"]
        variables = environment_without_repository() | self._variables
        self.process = TrialProcess(_interpreter(self.python), self.checkout, variables, flags)
        load, named = self._load, self._own_ref
        stand_ins = {tool: named(ref) for tool, ref in load.stand_ins.items()}
        request = m.Load(named(load.target), load.setup and named(load.setup), load.allow, stand_ins)
        self._loading, self._is_warm = self.process.request(request), False

    def bind(self, version: VersionSpec, cases: Sequence[Case]) -> BoundTarget:
        """Return the target, set up to run as `version`. Raise `CheckreinError` if it cannot run in this revision."""
        version = VersionSpec(version.prompt, version.model, version.params)
        if is_program(self._load.target):
            return Target(self._command()).bind(version, cases)
        if isinstance(version.model, Model):
            raise CheckreinError(
                f'A Model object cannot go to another process. Give the name, as in model="{version.model_name}".'
            )
        if self.process is None or self.process.death:
            self.start()
        request = m.Bind(next(self._keys), version, [*map(portable_case, cases)])
        found: m.Bound = self._result(self._loaded().request(request))
        return RemoteTarget(
            found.name,
            only_in_trial_process,
            (),
            found.prompt,
            found.is_agent,
            found.as_written,
            found.settings,
            ModelOverrides() if found.is_agent else version.overrides(),
            request=request,
        )

    @asynccontextmanager
    async def slot(self, *, alone: bool) -> AsyncIterator[TrialSlot]:
        """Wait until a trial may run, and restart the process if it has died. Run the trial inside the block.

        With `alone`, no other trial runs in this revision at the same time. A process's first trial always runs alone.
        The target's one-time work, such as a late import, then slows down only that trial.
        """
        async with self._entrance:
            while self._slots and (alone or self._has_died or any(each.is_alone for each in self._slots)):
                self._left.clear()
                await self._left.wait()
            if self._has_died:
                await call_nonblocking(self.start)
                await call_nonblocking(self._loaded)
            self._slots.add(slot := TrialSlot(not self._is_warm, alone or not self._is_warm))
            for each in self._slots:
                each.had_company |= len(self._slots) > 1
        try:
            yield slot
        finally:
            self._is_warm = True
            self._slots.remove(slot)
            self._left.set()

    def close(self) -> None:
        if self.process:
            self.process.close()

    @property
    def _has_died(self) -> bool:
        return bool(self.process and self.process.death)

    def _loaded(self) -> TrialProcess:
        assert self.process and self._loading
        self.packages = self._result(self._loading).packages
        return self.process

    def _result(self, reply: Future[Any]) -> Any:
        received, where = reply.result(), f"In {self.name}: " if self.checkout.is_copy else ""
        if isinstance(received, Died) and self.process and not self.process.has_greeted:
            raise CheckreinError(
                f"{_interpreter(self.python)} cannot run the target, for the reason printed above. It must be "
                "Python 3.11 or later, in an environment that has checkrein-sdk."
            )
        if isinstance(received, Died):
            raise CheckreinError(f"{where}{self._load.target} does not import. {received.reason}")
        if isinstance(received, m.Raised):
            text = received.text if received.is_ours else f"{received.kind}: {received.text}"
            raise CheckreinError(where + text.replace(f"{self.checkout.root}{os.sep}", ""))
        return received

    def _own_ref(self, ref: str) -> str:
        """Rewrite a `file.py:name` reference to point into this checkout. A `module:name` is returned unchanged."""
        location, _, name = ref.rpartition(":")
        if not location.endswith(".py") or not self.checkout.is_copy:
            return ref
        path = self.checkout.counterpart(location)
        return ref if path == self.checkout.folder / location else f"{path}:{name}"

    def _path_variables(self) -> dict[str, str]:
        """Return the environment variables that make the target use this checkout's code and the user's workspace."""
        installed = sys.prefix, sys.base_prefix
        added = [each for each in sys.path if each and not any(Path(each).is_relative_to(top) for top in installed)]
        own = [] if self.python or is_program(self._load.target) else map(self.checkout.counterpart, added)
        folders = dict.fromkeys([*self.checkout.python_path(), *map(str, own)])
        variables = {"CHECKREIN_HOME": str(current_workspace().home), "PWD": str(self.checkout.folder)}
        if self.checkout.is_copy:
            variables["UV_NO_SYNC"] = "1"  # `uv run` would install the checkout into the user's environment
        return variables | ({"PYTHONPATH": os.pathsep.join(folders)} if folders else {})

    def _command(self) -> CommandTarget:
        """Return the `cmd:` target, set up to run in this revision's checkout.

        Raise `CheckreinError` if the command names a script or executable that this revision lacks, such as a build
        output. The trial could otherwise run the working tree's code.
        """
        checkout, spec = self.checkout, self._load.target
        command = CommandTarget(spec.replace(f"{checkout.tree}{os.sep}", f"{checkout.root}{os.sep}"), checkout.folder)
        command.spec = command.identity = spec
        command.variables = self._variables
        for word in shlex.split(spec.removeprefix(COMMAND_PREFIX), posix=os.name != "nt") if checkout.is_copy else ():
            original, path = Path(word), checkout.counterpart(word)
            is_program_file = os.path.isfile(word) and (word.endswith(_SCRIPT_SUFFIXES) or os.access(word, os.X_OK))  # noqa: PTH113
            if not is_program_file or {"node_modules", ".venv", "venv"} & set(original.parts):
                continue
            is_shared = any(path.is_relative_to(checkout.root / name) for name in checkout.shared)
            if not path.exists() or (is_shared and not original.name.startswith("python")):
                raise CheckreinError(
                    f"{self.name} has no file {word}. If a build makes that file, give a command that builds it "
                    "first, or that runs the source."
                )
        return command


def _interpreter(python: str | None) -> str:
    """Return the absolute path of the interpreter that `python`, the value of `--python`, names.

    The value may be an interpreter's path or name, or a virtual environment's folder. None means the current
    interpreter. Symbolic links are not resolved, because a virtual environment's interpreter is a link to the base
    Python, which lacks the environment's packages.
    """
    if python is None:
        return sys.executable
    given = Path(python).expanduser()
    options = [given / "bin" / "python", given / "Scripts" / "python.exe"] if given.is_dir() else [given.absolute()]
    if found := next(filter(None, map(shutil.which, [*map(str, options), python])), None):
        return str(Path(found).absolute())
    raise CheckreinError(f"--python {python}: there is no such interpreter. Give a path such as .venv/bin/python.")
