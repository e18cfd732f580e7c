"""The `Prompt` record, the rendering of its Jinja template, and the pinning of the prompts that it includes."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..core.errors import CheckreinError, NotFoundError, describe_exception
from ..core.jsontext import to_stable_json
from ..core.messages import Message, placed

if TYPE_CHECKING:
    from jinja2 import Template


DRAFT_PREFIX = "draft-"
UNNAMED = "draft"
# Provider prefixes of checkrein, pydantic-ai and LangChain. An Ollama tag, as in `mistral:7b`, is not a prefix.
_PROVIDER = re.compile(
    r"^(?:gateway/)?((?:openai|anthropic|azure|bedrock|cerebras|cohere|deepseek|fireworks|gemini|google|groq"
    r"|huggingface|litellm|mistral|mistralai|moonshotai|ollama|openrouter|together|vercel|vertex|vllm|xai)"
    r"(?:[-_](?:chat|responses|openai|genai|vertexai|vertex|gla|cloud|converse))?):(?!v?\d|latest$|instruct)"
)


def split_model(model: str) -> tuple[str | None, str]:
    """Split "openai:gpt-6-sol" into its provider and the name that the provider's own client takes."""
    found = _PROVIDER.match(model)
    return (found[1], model[found.end() :]) if found else (None, model)


@dataclass(frozen=True)
class Example:
    """A few-shot example, sent to the model as an earlier exchange."""

    input: str
    output: str


@dataclass(frozen=True)
class Block:
    """A copy of an included prompt's template, fixed at one version. It is stored in the prompt that includes it."""

    ref: str  # the exact version
    template: str


@dataclass(frozen=True)
class Prompt:
    """One immutable version of a prompt: a template, and the other settings that shape the model's behaviour.

    Get one from `get_prompt`. The fields from `strategy` to `early_reads` are applied only by checkrein's `Agent`,
    except `scale`, which a judge reads.

    Attributes:
        name: The prompt's name.
        version: A semantic version, or "draft-" and a hash of the content for an unregistered file.
        template: The instructions, as a Jinja template.
        model: The model, possibly with its provider, as in "openai:gpt-6-sol".
        params: Parameters for each model call, such as `temperature`.
        tools: Tool descriptions by tool name, which replace the functions' docstrings.
        only_tools: If set, the names of the only tools to offer.
        examples: Few-shot examples.
        strategy: The reasoning strategy, such as "react" or "vote(samples=7)".
        scale: For a judge's rubric, its worst and its best grade.
        context: The context window settings that differ from the defaults.
        tool_protocol: How tools are called: "native", "json" or "react".
        mark_results: Which tool results are marked as untrusted data: "untrusted", "all" or "none".
        memory: The kinds of memory to use, among "notes", "facts" and "lessons".
        choose: The maximum number of "examples" and of "tools" to select for a task.
        cache: The reply cache's `ttl`, and whether it is `shared` between users.
        routes: Model routing rules, each with a `when` expression and a `model`.
        cascade: The cheap `model` to try first, and an optional `check` expression.
        early_reads: Whether read tools may start before the model's reply is complete.
        blocks: The pinned includes, keyed by their chain of references joined with "/".
    """

    name: str
    version: str
    template: str
    model: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    tools: dict[str, str] = field(default_factory=dict)
    only_tools: list[str] | None = None
    examples: list[Example] = field(default_factory=list)
    strategy: str = "react"
    scale: list[int] | None = None
    context: dict[str, Any] = field(default_factory=dict)
    tool_protocol: str = "native"
    mark_results: str = "untrusted"
    memory: list[str] = field(default_factory=list)
    choose: dict[str, int] = field(default_factory=dict)
    cache: dict[str, Any] = field(default_factory=dict)
    routes: list[dict[str, str]] = field(default_factory=list)
    cascade: dict[str, str] = field(default_factory=dict)
    early_reads: bool = False
    blocks: dict[str, Block] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.ref

    @property
    def ref(self) -> str:
        """The reference to this exact version, such as "support@1.2.0"."""
        return f"{self.name}@{self.version}"

    @property
    def model_name(self) -> str | None:
        """The model without its provider, as the provider's own client takes it: "gpt-6-sol" for "openai:gpt-6-sol"."""
        return self.model and split_model(self.model)[1]

    @property
    def content(self) -> dict[str, Any]:
        """The fields that define this version. Defaults are left out, so adding a setting changes no old hash."""
        given, default = dataclasses.asdict(self), dataclasses.asdict(Prompt(self.name, self.version, ""))
        return {"template": self.template} | {key: value for key, value in given.items() if value != default[key]}

    def as_draft(self) -> Prompt:
        """Return a copy whose version is "draft-" and a hash of its content."""
        digest = hashlib.sha256(to_stable_json(self.content, sort_keys=True).encode()).hexdigest()
        return dataclasses.replace(self, version=DRAFT_PREFIX + digest[:8])

    def render(self, /, **variables: Any) -> str:
        """Render the template.

        Args:
            **variables: The template's variables. Values are inserted as they are, and never read as templates.

        Returns:
            The instructions, as text.

        Raises:
            CheckreinError: A variable is missing, or the template is invalid or fails.
        """
        from jinja2 import TemplateNotFound, UndefinedError

        blocks = tuple((path, block.template) for path, block in self.blocks.items())
        template = compile_template(self.template, self.ref, blocks=blocks)
        try:
            return template.render(variables)
        except UndefinedError as error:
            raise CheckreinError(
                f"The prompt {self.ref} is missing a variable: {error.message}. Pass it in `variables`, or to `render`."
            ) from error
        except TemplateNotFound as error:
            raise CheckreinError(
                f'The prompt {self.ref} includes "{error.name}", but includes work only in prompt files. '
                "Move the prompt into a file."
            ) from error
        except Exception as error:
            raise CheckreinError(f"The prompt {self.ref} cannot be rendered: {describe_exception(error)}.") from error

    def opening(self, variables: Mapping[str, Any]) -> list[Message]:
        """Return the messages that precede the conversation: the instructions, then the examples as earlier turns."""
        instructions = self.render(**variables)
        messages: list[Message] = [{"role": "system", "content": instructions}] if instructions else []
        for example in self.examples:
            turns = {"user": example.input, "assistant": example.output}
            messages += [placed({"role": role, "content": text}, "system") for role, text in turns.items()]
        return messages


@functools.lru_cache(maxsize=256)
def compile_template(
    source: str, source_name: str, first_line: int = 1, blocks: tuple[tuple[str, str], ...] = ()
) -> Template:
    """Compile a template in Jinja's sandbox.

    `source_name` and `first_line` say where the template comes from, for the message of a syntax error.
    """
    from jinja2 import DictLoader, StrictUndefined, TemplateSyntaxError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class BlockEnvironment(ImmutableSandboxedEnvironment):
        def join_path(self, template: str, parent: str) -> str:
            return f"{parent}/{template}"

    try:
        return BlockEnvironment(undefined=StrictUndefined, loader=DictLoader(dict(blocks))).from_string(source)
    except TemplateSyntaxError as error:
        raise CheckreinError(
            f"{source_name}, line {error.lineno + first_line - 1}: the template is not valid Jinja: {error.message}. "
            "Put text with literal {{ or {% between {% raw %} and {% endraw %}."
        ) from error


def pin_blocks(prompt: Prompt, find: Callable[[str], Prompt]) -> Prompt:
    """Return `prompt` with a copy of every template that it includes stored in its `blocks`.

    `find` looks up an included prompt by its reference. Indirect includes are copied too. Moving a label later
    therefore does not change what `prompt` renders.
    """
    blocks = {}
    for ref in _included_refs(prompt):
        try:
            block = find(ref)
        except NotFoundError as error:
            raise NotFoundError(f'The prompt {prompt.name} includes "{ref}". {error}') from error
        blocks[ref] = Block(block.ref, block.template)
        blocks |= {f"{ref}/{path}": inner for path, inner in block.blocks.items()}
    return dataclasses.replace(prompt, blocks=blocks)


def _included_refs(prompt: Prompt) -> list[str]:
    if "{%" not in prompt.template:
        return []
    from jinja2.meta import find_referenced_templates

    environment = compile_template(prompt.template, prompt.ref).environment
    refs = list(find_referenced_templates(environment.parse(prompt.template)))
    if None in refs:
        raise CheckreinError(
            f"The prompt {prompt.name} includes a block by a variable, whose version cannot be pinned. "
            'Name it in quotes, as in {% include "tone@production" %}, and choose among several with {% if %}.'
        )
    return sorted(set(filter(None, refs)))
