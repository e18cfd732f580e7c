"""Parsing the YAML in a user's file. A file is rejected where YAML's rules would silently drop some of its text."""

import re
from pathlib import Path
from typing import Any

import yaml

from .display import shorten
from .errors import CheckreinError

MAX_VALUES = 10_000_000  # aliases can expand a small file enormously

_CUT_OFF = re.compile(r" #[^\s#]")  # as in "order #1042" and "a #tag"; a real comment has a space after its #
_NUMBER_OR_BOOLEAN_WITH_COMMENT = re.compile(r"(?:[-+]?[\d.]+|true|false) #\D", re.IGNORECASE)
_HINT = "Check the indent, and put quotes around text that holds a colon, a comma or #, or starts with a sign."


def yaml_documents(text: str, path: Path, loader: type[yaml.SafeLoader | yaml.BaseLoader], line: int = 1) -> list[Any]:
    """Parse `text` as YAML, and return its documents, leaving out empty ones.

    For error messages, `path` is the file that `text` comes from, and `line` is the line at which it starts. `loader`
    decides whether scalars are typed or are all strings.
    """
    try:
        reader, documents = loader(text), []
        while reader.check_node():
            node = reader.get_node()
            if _checked_size(node, text, {}) > MAX_VALUES:
                raise CheckreinError(f"{path} expands to more than the limit of {MAX_VALUES:,} values. Split it.")
            documents.append(reader.construct_document(node))
    except yaml.MarkedYAMLError as error:
        line += error.problem_mark.line if error.problem_mark else 0
        raise CheckreinError(f"{path}, line {line}: this is not valid YAML ({error.problem}). {_HINT}") from error
    except yaml.reader.ReaderError as error:
        line += text.count("\n", 0, error.position)
        raise CheckreinError(
            f"{path}, line {line}: YAML does not allow the control character U+{error.character:04X}. Remove it."
        ) from error
    except RecursionError as error:
        raise CheckreinError(f"{path}: values nest too deeply, or hold themselves. Flatten them.") from error
    except (ValueError, LookupError, AttributeError) as error:  # an invalid date or tagged value
        raise CheckreinError(f"{path} cannot be read as YAML ({error}). Put quotes around that value.") from error
    return [document for document in documents if document not in (None, "")]


def _checked_size(node: Any, text: str, sizes: dict[yaml.Node, int]) -> int:
    """Return the number of values in a YAML node, with aliases expanded.

    Raise a YAML error if parsing would silently drop text, as in the unquoted value `order #1042`. `sizes` caches the
    results by node.
    """
    if isinstance(node, yaml.ScalarNode):
        is_cut_off = _CUT_OFF.match(text, node.end_mark.index) and not _NUMBER_OR_BOOLEAN_WITH_COMMENT.match(
            text, node.start_mark.index
        )
        if node.style is None and is_cut_off:
            problem = "the text from # on would be lost as a comment; if it is one, put a space after the #"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.end_mark)
        return 1
    if node not in sizes:
        parts = node.value
        if isinstance(node, yaml.MappingNode):
            _check_keys(node, text)
            parts = [value for _, value in node.value]
        sizes[node] = 1 + sum(_checked_size(part, text, sizes) for part in parts)
    return sizes[node]


def _check_keys(mapping: yaml.MappingNode, text: str) -> None:
    """Raise a YAML error if a mapping repeats a key, or if a `{...}` mapping has a key with no value.

    A key with no value usually comes from an unquoted comma: `{text: Hello, world}` has the key `world`.
    """
    seen = set()
    for key, value in mapping.value:
        name = str(key.value) if isinstance(key, yaml.ScalarNode) else text[key.start_mark.index : key.end_mark.index]
        if name in seen:
            problem = f"one record has the key {shorten(name, 40)!r} twice; is a dash missing?"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        if mapping.flow_style and value.value == "" and ":" not in text[key.end_mark.index : value.end_mark.index]:
            problem = f"{shorten(name, 40)!r} has no value; between braces, a comma ends the text or number before it"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(name)
