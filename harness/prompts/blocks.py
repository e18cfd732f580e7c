"""Templates that include registered prompts, with each block's version fixed once."""

import dataclasses
from collections.abc import Callable

from ...core.errors import CheckreinError, NotFoundError
from .prompt import Block, Prompt, compile_template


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
