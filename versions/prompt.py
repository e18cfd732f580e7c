"""One version of a prompt."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..core.errors import CheckreinError, NotFoundError, describe_exception
from ..core.messages import Message, placed

if TYPE_CHECKING:
    from jinja2 import Template


DRAFT_PREFIX = "draft-"
UNNAMED = "draft"
# As checkrein, pydantic-ai and LangChain write them. Ollama's tags, as in `mistral:7b`, are part of a model's name.
_PROVIDER = re.compile(
    r"^(?:gateway/)?(?:openai|anthropic|azure|bedrock|cerebras|cohere|deepseek|fireworks|google|groq|huggingface|litellm"
    r"|mistral|mistralai|moonshotai|ollama|openrouter|together|vercel|vllm|xai)(?:[-_](?:chat|responses|openai|genai|vertexai|vertex|gla|cloud|converse))?"
    r":(?!v?\d|latest$|instruct)"
)


@dataclass(frozen=True)
class Example:
    input: str
    output: str


@dataclass(frozen=True)
class Block:
    ref: str  # the exact version
    template: str


@dataclass(frozen=True)
class Prompt:
    """A template with all else that shapes the model's behaviour."""

    name: str
    version: str  # semantic, or for a file that is not registered, `draft-` and its content's hash
    template: str
    model: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    tools: dict[str, str] = field(default_factory=dict)  # descriptions, in place of the functions' docstrings
    only_tools: list[str] | None = None
    examples: list[Example] = field(default_factory=list)
    strategy: str = "react"
    scale: list[int] | None = None  # of a judge's rubric: its worst grade and its best
    context: dict[str, Any] = field(default_factory=dict)  # what differs from the defaults of `ContextSettings`
    tool_protocol: str = "native"
    mark_results: str = "untrusted"  # which tools' results the model is told not to obey
    memory: list[str] = field(default_factory=list)  # which of notes, facts and lessons
    choose: dict[str, int] = field(default_factory=dict)  # the most examples and tools that a task gets
    cache: dict[str, Any] = field(default_factory=dict)  # of replies: `ttl`, and whether it is `shared`
    routes: list[dict[str, str]] = field(default_factory=list)  # each a `when` and a `model`
    cascade: dict[str, str] = field(default_factory=dict)  # the cheap `model`, and any `check`
    early_reads: bool = False
    blocks: dict[str, Block] = field(default_factory=dict)  # by the includes that lead to each, joined with `/`

    def __str__(self) -> str:
        return self.ref

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def model_name(self) -> str | None:
        """The model without its provider, as a provider's own client takes it: `gpt-4o` for `openai:gpt-4o`."""
        return self.model and _PROVIDER.sub("", self.model)

    @property
    def content(self) -> dict[str, Any]:
        """What the version says. Defaults are left out, so that a new setting changes no old hash."""
        given, default = dataclasses.asdict(self), dataclasses.asdict(Prompt(self.name, self.version, ""))
        return {"template": self.template} | {key: value for key, value in given.items() if value != default[key]}

    def as_draft(self) -> Prompt:
        digest = hashlib.sha256(json.dumps(self.content, sort_keys=True).encode()).hexdigest()
        return dataclasses.replace(self, version=DRAFT_PREFIX + digest[:8])

    def render(self, /, **variables: Any) -> str:
        """The template, filled in. Values go in as they are, and are never read as templates."""
        from jinja2 import TemplateNotFound, UndefinedError

        blocks = tuple((path, block.template) for path, block in self.blocks.items())
        template = compile_template(self.template, self.ref, blocks=blocks)
        try:
            return template.render(variables)
        except UndefinedError as error:
            raise CheckreinError(
                f"The prompt {self.ref} lacks a variable: {error.message}. Pass it in `variables`, or to `render`."
            ) from error
        except TemplateNotFound as error:
            raise CheckreinError(
                f'The prompt {self.ref} includes "{error.name}", and only a prompt file can. Move it into one.'
            ) from error
        except Exception as error:
            raise CheckreinError(f"The prompt {self.ref} cannot be filled in: {describe_exception(error)}.") from error

    def opening(self, variables: Mapping[str, Any]) -> list[Message]:
        """The messages before the conversation: the instructions, and the examples as earlier turns."""
        instructions = self.render(**variables)
        messages: list[Message] = [{"role": "system", "content": instructions}] if instructions else []
        for example in self.examples:
            turns = {"user": example.input, "assistant": example.output}
            messages += [placed({"role": role, "content": text}, "system") for role, text in turns.items()]
        return messages


@functools.lru_cache(maxsize=256)
def compile_template(
    source: str, place: str, first_line: int = 1, blocks: tuple[tuple[str, str], ...] = ()
) -> Template:
    from jinja2 import DictLoader, StrictUndefined, TemplateSyntaxError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Composing(ImmutableSandboxedEnvironment):
        def join_path(self, template: str, parent: str) -> str:
            return f"{parent}/{template}"

    try:
        return Composing(undefined=StrictUndefined, loader=DictLoader(dict(blocks))).from_string(source)
    except TemplateSyntaxError as error:
        raise CheckreinError(
            f"{place}, line {error.lineno + first_line - 1}: the template is not valid Jinja: {error.message}. "
            "Put text with literal {{ or {% between {% raw %} and {% endraw %}."
        ) from error


# JOINED: Templates that include registered prompts, with each block's version fixed once.


def pin_blocks(prompt: Prompt, find: Callable[[str], Prompt]) -> Prompt:
    """The prompt with a copy of each block that it includes, and of the blocks that those have pinned."""
    blocks = {}
    for ref in _included(prompt):
        try:
            block = find(ref)
        except NotFoundError as error:
            raise NotFoundError(f'The prompt {prompt.name} includes "{ref}". {error}') from error
        blocks[ref] = Block(block.ref, block.template)
        blocks |= {f"{ref}/{path}": inner for path, inner in block.blocks.items()}
    return dataclasses.replace(prompt, blocks=blocks)


def _included(prompt: Prompt) -> list[str]:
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
