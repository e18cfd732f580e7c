"""Reading and writing prompt files: YAML front matter, followed by a Jinja template."""

import re
from pathlib import Path
from typing import Any

from ..core.errors import CheckreinError, format_validation_error
from ..core.files import read_text
from .agent_settings import parse_strategy
from .prompt import UNNAMED, Prompt, compile_template

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_STRAY_FRONT_MATTER = re.compile(  # front matter below a title, or with other delimiters than `---`
    r"(?:.*\n){0,5}?(name|version|model|params) ?[:=].*\n(?:.+\n)*?(?:-{2,}|[—–]-?|\+{3})[ \t]*$", re.MULTILINE
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")  # a dot that may be a thousands separator
_NON_COUNT_KEYS = re.compile(r"name|version|model|tools|examples|temperature|top_p|.*_penalty")


def read_prompt_file(path: Path) -> Prompt:
    """Parse and validate a prompt file. The file need not give a name or a version.

    Other prompts that the template includes are not yet resolved to fixed versions. `pin_blocks` does that.
    """
    text = re.sub(r"\r\n?", "\n", read_text(path))
    if not text.strip():
        raise CheckreinError(f"{path} is empty. Write the prompt in it, and save it.")
    match = _FRONT_MATTER.match(text)
    if not match and text.lstrip().startswith("---"):
        raise CheckreinError(f"{path}: the front matter never ends. Close it with a line of `---`.")
    if not match and (stray := _STRAY_FRONT_MATTER.match(text)):
        raise CheckreinError(
            f"{path}: `{stray[1]}` would be sent to the model as text. Front matter is YAML between two lines of "
            "`---`, with nothing above it. If this is text, begin the file with those two lines."
        )
    body = text[match.end() :] if match else text
    compile_template(body, str(path), first_line=text.count("\n") - body.count("\n") + 1)
    given = _parse_front_matter(match[1], path, text.count("\n", 0, match.start(1)) + 1) if match else {}
    return _build_prompt(given, body.strip(), path)


def format_prompt_file(prompt: Prompt) -> str:
    """Return the text of a prompt file for this version.

    For each other prompt that the template includes, a comment in the front matter gives the exact version used.
    """
    import yaml

    settings = {"name": prompt.name, "version": prompt.version} | prompt.content
    del settings["template"]
    pins = "".join(f"# {path} is {block.ref}\n" for path, block in prompt.blocks.items())
    settings.pop("blocks", None)
    if names := settings.pop("only_tools", None):
        settings["tools"] = [{"name": n, "description": prompt.tools[n]} if n in prompt.tools else n for n in names]
    return (
        f"---\n{yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=120)}{pins}---\n{prompt.template}\n"
    )


def _parse_front_matter(source: str, path: Path, line: int) -> dict[str, Any]:
    import yaml

    from ..core.yaml_documents import yaml_documents

    # All but `params` is read as text, so `1.10`, `no` and `007` stay as they were written.
    as_text, typed = (yaml_documents(source, path, loader, line) for loader in (yaml.BaseLoader, yaml.SafeLoader))
    match as_text, typed:
        case _, []:
            return {}
        case [dict(texts)], [dict(values)]:
            _reject_ambiguous_numbers(yaml.compose(source, yaml.SafeLoader), "", path, line)
            given = {key: text for key, text in texts.items() if values.get(key, text) is not None}
            return given | ({"params": values["params"]} if "params" in given else {})
    raise CheckreinError(f"{path}: the front matter must be lines of `key: value`, with a space after each colon.")


def _reject_ambiguous_numbers(node: Any, name: str, path: Path, line: int) -> None:
    """Reject values such as `max_tokens: 1.000` and `window: 8.000`, which YAML would read as 1 and 8."""
    if node.id == "mapping":
        for key, value in node.value:
            if not _NON_COUNT_KEYS.fullmatch(key.value):
                _reject_ambiguous_numbers(value, key.value, path, line)
    elif node.id == "sequence":
        for item in node.value:
            _reject_ambiguous_numbers(item, name, path, line)
    elif node.style is None and _THOUSANDS.fullmatch(text := node.value):
        whole = text.replace(".", "")
        raise CheckreinError(
            f"{path}, line {line + node.start_mark.line}: {name} is {text}, which may mean {float(text):g} or {whole}. "
            f"Write {whole}, or {text}0 for the smaller number."
        )


def _build_prompt(given: dict[str, Any], template: str, path: Path) -> Prompt:
    from pydantic import ValidationError

    from .front_matter import FrontMatter

    try:
        front = FrontMatter.model_validate(given)
    except ValidationError as error:
        raise CheckreinError(
            f"{path}: the front matter is invalid. {format_validation_error(error)}. "
            f"The front matter takes: {', '.join(FrontMatter.model_fields)}."
        ) from error
    parse_strategy(front.strategy, str(path))
    return Prompt(
        name=front.name or UNNAMED,
        version=front.version or "",
        template=template,
        model=front.model,
        params=front.params,
        tools=front.tool_descriptions(),
        only_tools=front.listed_tools(),
        examples=front.examples,
        strategy=front.strategy,
        scale=front.scale,
        tool_protocol=front.tool_protocol,
        mark_results=front.mark_results,
        memory=sorted(set(front.memory)),
        choose={str(what): most for what, most in front.choose.items()},
        context=front.context.changes(),
        **front.model_dump(include={"cache", "routes", "cascade", "early_reads"}, exclude_defaults=True),
    )
