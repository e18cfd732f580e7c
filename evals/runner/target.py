"""Loading the target under test, and setting it up to run with a given prompt, model and parameters.

The target is an `Agent`, a program, or any function that takes a case's input.
"""

import copy
import dataclasses
import functools
import importlib
import inspect
import itertools
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.concurrency import call_nonblocking, consume_generator, with_shared_loop
from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...core.messages import Message, assistant_message
from ...core.targets import load_target
from ...harness import Agent, Result
from ...harness.models import Model
from ...harness.models.hosted import HostedModel
from ...harness.models.providers import model_named
from ...harness.programs import CommandTarget, ProgramTarget, load_program
from ...harness.targets import named_arguments
from ...tracing import names
from ...tracing.sdk.provider import make_global
from ...tracing.sdk.tasks import TracedTask, set_task_attributes
from ...versions import ModelOverrides, resolve, under_test
from ...versions.prompt import Prompt
from ...versions.settings_used import MODEL, ignored_setting
from ..datasets.dataset import Case
from ..revisions import record_code
from ..runs.trial import RunCode
from .program_checks import check_version

TargetRef = Agent | Callable[..., Any] | ProgramTarget | str
OPTIONAL_ARGUMENTS = (
    "deps",
    "variables",
    "user",
    "metadata",
    "history",
    "conversation",
)  # passed to a function that names them


@dataclass(frozen=True)
class VersionSpec:
    """One version to evaluate: a prompt, and a model and parameters that override the prompt's.

    Whatever is left unset stays as the target has it.
    """

    prompt: Prompt | None = None
    model: str | Model | None = None
    params: dict[str, Any] = field(default_factory=dict)
    name: str | None = None  # for its run, if the label would not tell it from the other versions

    @property
    def model_name(self) -> str | None:
        return self.model.name if isinstance(self.model, Model) else self.model

    @property
    def parts(self) -> list[str]:
        named = [self.prompt.ref if self.prompt else "", self.model_name or ""]
        return [*filter(None, named), *(f"{key}={to_text(value)}" for key, value in self.params.items())]

    @property
    def label(self) -> str:
        return "+".join(self.parts)

    def applied_to(self, prompt: Prompt) -> Prompt:
        """Return a copy of `prompt` with this version's model and parameters.

        If the model is given as `OLD=NEW`, return `prompt` unchanged. That form is applied to the target's HTTP
        requests instead.
        """
        if self.overrides().has_pairs:
            return prompt
        return dataclasses.replace(prompt, model=self.model_name or prompt.model, params=prompt.params | self.params)

    def overrides(self) -> ModelOverrides:
        """Return the changes of model and parameters to apply to the target's HTTP requests, if it is not an `Agent`.

        The model is included only if it was given by name. A `Model` object has its own client and address, so it
        cannot be put into another client's request.
        """
        overrides = ModelOverrides(self.model if isinstance(self.model, str) else None, self.params)
        if self.prompt and self.prompt.model:
            overrides.restrict_to(self.prompt.model)
        return overrides


def every_version(
    prompts: Sequence[Prompt | None], models: Sequence[str | Model | None], params: Sequence[dict[str, Any] | None]
) -> list[VersionSpec]:
    """Return one version for each combination of prompt, model and parameters."""
    return [VersionSpec(p, m, dict(given or {})) for p, m, given in itertools.product(prompts, models, params)]


def distinct_labels(versions: Sequence[VersionSpec]) -> list[str]:
    """Return a short, unique name for each version, for use in a run's or a file's name.

    Each name has only what distinguishes the version, such as "1.1.0" if the versions differ only in their prompt. If
    such names would be empty or not unique, return "1", "2" and so on.
    """
    shared = set.intersection(*(set(version.parts) for version in versions))
    labels = ["+".join(part.rpartition("@")[2] for part in v.parts if part not in shared) for v in versions]
    labels = [version.name or label for version, label in zip(versions, labels, strict=True)]
    return labels if all(labels) and len(set(labels)) == len(labels) else [str(n + 1) for n in range(len(versions))]


class NotCompletedError(Exception):
    """Raised when an agent returns a `Result` whose status is not "completed", as after a failure or at a limit."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.reason or f"The task was {result.status}.")
        self.__cause__ = result.error


@dataclass(frozen=True)
class BoundTarget:
    """The agent or function under test, set up to run as one version (a prompt, a model and parameters)."""

    name: str
    function: Callable[..., Any]  # called with the input, and with `takes` as keyword arguments
    takes: Sequence[str]
    prompt: Prompt | None  # the prompt under test
    is_agent: bool = False
    as_written: Prompt | None = None  # a function's prompt, before --model and --param changed it
    settings: Any = None  # everything visible that affects its answers, for the run's fingerprint
    overrides: ModelOverrides = field(default_factory=ModelOverrides)  # applied to a function's requests
    program: ProgramTarget | None = None  # if the target is a command or an HTTP address

    async def answer(
        self, case: Case, deps: Any, outputs: list[Any], messages: AsyncIterator[Any] | None = None
    ) -> None:
        """Run the target on `case`, as one trace, and append its answer to the list `outputs`.

        A conversation appends one answer per turn. The caller owns the list, so that it keeps the earlier answers if a
        later turn raises. `messages` yields a simulated user's messages, which replace the case's own.
        """
        conversation = uuid.uuid4().hex if case.turns or messages else None
        given = {"deps": deps, "user": case.user, "conversation": conversation}
        given |= copy.deepcopy({"variables": case.variables, "metadata": case.metadata})
        inputs = copy.deepcopy([turn.input for turn in case.turns] if case.turns else [case.input])
        if self.is_agent and not conversation:
            await self._turn(inputs[0], given, [], outputs)
            return
        whole = inputs if case.turns else inputs[0]
        with TracedTask(
            self.name, input=whole, user=case.user, conversation=conversation, metadata=case.metadata
        ) as task:
            if self.prompt:
                set_task_attributes({names.PROMPT_NAME: self.prompt.name, names.PROMPT_VERSION: self.prompt.version})
            history: list[Message] = []
            async for input in messages or _scripted(inputs):
                history = await self._turn(input, given, history, outputs)
                task.output = outputs[-1]

    async def _turn(
        self, input: Any, given: dict[str, Any], history: list[Message], outputs: list[Any]
    ) -> list[Message]:
        """Run one turn, and return the conversation's messages so far."""
        available = given | {"history": list(history)}
        bound = self._with_arguments(input, {name: available[name] for name in self.takes})
        returned = await consume_generator(await call_nonblocking(with_shared_loop(bound)))
        if not isinstance(returned, Result):
            outputs.append(returned)
            return [*history, {"role": "user", "content": to_text(input)}, assistant_message(to_text(returned))]
        outputs.append(returned.output)
        if returned.status != "completed":
            raise NotCompletedError(returned)
        return returned.messages

    def _with_arguments(self, input: Any, optional: dict[str, Any]) -> Callable[[], Any]:
        """Return a callable with no parameters that calls the target with `input` and the keyword arguments `optional`.

        If the case was made from a trace, `input` may be a dict of the function's arguments by name. Its items are then
        passed as keyword arguments. If a name is in both dicts, the value in `optional` is used unless that value is
        empty. For `conversation`, the value in `optional` is always used.
        """
        with suppress(ValueError):  # some built-in functions have no signature
            named = {} if self.is_agent else named_arguments(self.function, input)
            if named and next(iter(inspect.signature(self.function).parameters)) in named:
                # A trial must not continue the production conversation that its case came from.
                own = {name: value for name, value in optional.items() if value or name == "conversation"}
                return functools.partial(self.function, **optional | named | own)
        return functools.partial(self.function, input, **optional)


async def _scripted(inputs: list[Any]) -> AsyncIterator[Any]:
    for input in inputs:
        yield input


class Target:
    """The agent or function under test, loaded and validated."""

    def __init__(self, ref: TargetRef) -> None:
        self.program = load_program(ref)
        found: Any = self.program.answer if self.program else load_target(ref) if isinstance(ref, str) else ref
        owner = getattr(found, "__self__", None)
        self.target: Agent | Callable[..., Any] = owner if isinstance(owner, Agent) else found
        if not isinstance(self.target, Agent) and not callable(self.target):
            raise CheckreinError(
                f"The target {ref if isinstance(ref, str) else 'given'} is a {type(found).__name__}, which cannot be "
                "called. Give an Agent, or a function that takes a case's input and returns the answer."
            )
        self.name: str = getattr(self.target, "name", None) or getattr(found, "__name__", type(found).__name__)
        self.name = str(self.name).strip("<>")
        self.spec = ref if isinstance(ref, str) else self.name
        if self.program:
            self.name, self.spec = self.program.name, self.program.spec

    def code(self, version: VersionSpec, dataset: str, prompt: Prompt | None) -> RunCode:
        """Return a record of the code that runs as `version`, such as its commit and a digest of its files.

        The digest leaves out the files of the dataset named `dataset` and of `prompt`, the prompt under test.
        """
        defined = getattr(inspect.unwrap(self.target), "__code__", None) if callable(self.target) else None
        source = Path(defined.co_filename) if defined and not self.program else self.named_file()
        code = record_code(Path.cwd(), dataset=dataset, prompt=prompt.name if prompt else None, source=source)
        return dataclasses.replace(code, packages={}) if self.program else code

    def folder(self, version: VersionSpec) -> Path:
        """Return the folder in which `version` runs."""
        return Path.cwd()

    def named_file(self) -> Path | None:
        """Return the path of the file that defines the target, judging by its `file.py:name`, `module:name` or command.

        Return None if there is no such file. The file is not necessarily tracked by git.
        """
        if self.program:
            return self.program.source if isinstance(self.program, CommandTarget) else None
        location = self.spec.rpartition(":")[0]
        file = location if location.endswith(".py") else getattr(sys.modules.get(location), "__file__", None)
        return Path(file) if file else None

    def write_tools(self) -> list[str]:
        """Return the names of an Agent's tools that write. A function's tools are unknown until it calls them."""
        return self.target.write_tools() if isinstance(self.target, Agent) else []

    def own_setup(self) -> Callable[[Case], Any] | None:
        """Return a setup function that calls the agent's own `deps` factory once per trial.

        All the trial's turns and scorers then share that `deps` value. Return None if the target is not an `Agent`, or
        has no such factory.
        """
        make = self.target.deps if isinstance(self.target, Agent) else None
        return (lambda case: nullcontext(make())) if make else None

    def bind(self, version: VersionSpec, cases: Sequence[Case]) -> BoundTarget:
        """Return the target set up to run as `version`.

        Raise `CheckreinError` for any problem that can be found without calling a model, such as a function that cannot
        accept a case's input.
        """
        if isinstance(self.target, Agent):
            return _bind_agent(self.target, version, cases)
        if version.prompt is None and isinstance(version.model, Model):
            raise CheckreinError(
                f"The function {self.name} calls models with its own client, so it cannot use a Model object. "
                f'Give the name, as in model="{version.model_name}".'
            )
        make_global()  # so that any instrumentation's spans land in the trial's trace
        takes = _accepted_arguments(self.target, self.name)
        converses = any(case.goal or len(case.turns or ()) > 1 for case in cases)
        if converses and not {"history", "conversation", "deps"} & set(takes):
            raise CheckreinError(
                f"The dataset has conversations, and {self.name} has no way to see their earlier turns. "
                "Give it a parameter `history` (the messages so far) or `conversation` (an id)."
            )
        prompt = version.prompt and version.applied_to(version.prompt)
        bound = BoundTarget(
            self.name, self.target, takes, prompt, False, version.prompt, prompt, overrides=version.overrides()
        )
        if program := self.program:
            check_version(program, prompt, bool(version.model or version.params), cases)
            function = functools.partial(program.answer, prompt=prompt)
            return dataclasses.replace(bound, function=function, settings=[prompt, program.identity], program=program)
        return bound

    def without_pairs(self, version: VersionSpec) -> VersionSpec:
        """Simplify a model given as `OLD=NEW` to just `NEW`, if the target is an `Agent`, and return the version.

        The `OLD=NEW` form is for a function, whose models are known only when it calls them. An agent's model is known
        in advance, so raise `CheckreinError` if it is not `OLD`. Any other version is returned unchanged.
        """
        agent = self.target
        if not (isinstance(agent, Agent) and isinstance(version.model, str) and version.overrides().has_pairs):
            return version
        prompt = version.prompt or (resolve(agent.prompt) if agent.prompt else None)
        own = VersionSpec(model=agent.model).model_name or (prompt.model if prompt else None)
        if "," in version.model or not (new := version.overrides().replacement(own)):
            raise CheckreinError(
                f"--model {version.model} names a model other than that of the agent {agent.name}, which is "
                f"{own or 'not set'}. For an Agent, give --model NEW, or change its other models in a prompt version."
            )
        return dataclasses.replace(version, model=new)

    def check_models(self, versions: Sequence[VersionSpec]) -> None:
        """Raise `CheckreinError` if the versions' prompts name different models, which the agent would ignore.

        That happens when the agent was created with `Agent(model=...)`, which overrides a prompt's model.
        """
        if not isinstance(self.target, Agent) or not (own := VersionSpec(model=self.target.model).model_name):
            return
        prompts = [version.prompt for version in versions if version.prompt and not version.model]
        for prompt, other in itertools.permutations(prompts, 2):
            if reason := ignored_setting(prompt, {MODEL: [own]}, other):
                raise CheckreinError(reason)


def _bind_agent(original: Agent, version: VersionSpec, cases: Sequence[Case]) -> BoundTarget:
    agent = copy.copy(original)
    agent.model = version.model or agent.model
    # Resolve the agent's prompt once, so that neither a moved label nor a canary changes it during the run.
    prompt = version.prompt or (resolve(agent.prompt) if agent.prompt else None)
    if prompt is None and version.params:
        agent.prompt, agent.instructions = Prompt(agent.name, "inline", agent.instructions or ""), None
        prompt = agent.prompt
    prompt = prompt and version.applied_to(prompt)
    with under_test(prompt) if prompt else nullcontext() as test:
        agent.check()
        if prompt and test and not test.asked:
            uses = f"it uses {', '.join(dict.fromkeys(test.others))}" if test.others else "it has `instructions`"
            raise CheckreinError(
                f"The agent {agent.name} never asks for the prompt {prompt.name} ({uses}), so {prompt.ref} would "
                f'change nothing. Give a version of its own prompt, or make it Agent(prompt="{prompt.name}").'
            )
        for case in {frozenset(case.variables): case for case in reversed(cases)}.values():
            try:
                agent.check(case.variables)
            except CheckreinError as error:
                raise CheckreinError(f"Case {case.id}: {error}") from error
    _load_sdk(agent.model or (prompt.model if prompt else None))
    settings = [prompt, agent.instructions, VersionSpec(model=agent.model).model_name]
    return BoundTarget(agent.name, agent.arun, OPTIONAL_ARGUMENTS, prompt, is_agent=True, settings=settings)


def _load_sdk(named: str | Model | None) -> None:
    """Import the provider's SDK now, so that importing it does not add to the first trials' latency."""
    if isinstance(model := model_named(named) if isinstance(named, str) else named, HostedModel):
        importlib.import_module(model.sdk)


def _accepted_arguments(function: Callable[..., Any], name: str) -> list[str]:
    """Return the names in `OPTIONAL_ARGUMENTS`, such as `deps` and `user`, that `function` has as parameters.

    `**kwargs` does not count, because a framework would pass those arguments on to other code.
    """
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return []
    takes = [parameter for parameter in list(signature.parameters)[1:] if parameter in OPTIONAL_ARGUMENTS]
    try:
        signature.bind("input", **dict.fromkeys(takes))
    except TypeError as error:
        raise CheckreinError(
            f"The target {name} cannot be called with a case's input ({error}). It must take the input first, "
            f"and may take any of: {', '.join(OPTIONAL_ARGUMENTS)}. Wrap it in a function that does."
        ) from error
    return takes
