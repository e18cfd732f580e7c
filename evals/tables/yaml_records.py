"""YAML, in which a bare value stays text unless JSON would write it just so: `no`, `007` and `12:30` are text."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep
from .records import document_table, listed_table, unique_keys
from .table import Table

MAX_VALUES = 10_000_000  # aliases let a small file stand for a vast one

_TAG = "tag:yaml.org,2002:"
_CUT_OFF = re.compile(r" #\d")  # as in: Where is order #1042?


class _Loader(yaml.SafeLoader):
    def construct_bare(self, node: yaml.ScalarNode) -> Any:
        if node.value.lower() in ("true", "false"):
            return node.value.lower() == "true"
        value = parse_or_keep(node.value)
        return value if json.dumps(value) == node.value else node.value

    def construct_scalar(self, node: Any) -> Any:
        end = node.end_mark
        if isinstance(node, yaml.ScalarNode) and node.style is None and _CUT_OFF.match(end.buffer, end.pointer):
            raise yaml.MarkedYAMLError(problem="the text from # on would be lost as a comment", problem_mark=end)
        return super().construct_scalar(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        try:
            unique_keys([(str(key.value), None) for key, _ in node.value])
        except ValueError as error:
            raise yaml.MarkedYAMLError(problem=f"{error}; is a dash missing?", problem_mark=node.start_mark) from error
        return super().construct_mapping(node, deep)


for _kind in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(_TAG + _kind, _Loader.construct_bare)


def yaml_table(text: str, path: Path, keys: Collection[str]) -> Table:
    try:
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
        too_large = _size(documents, {}) > MAX_VALUES
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CheckreinError(
            f"{path}, line {line}: this is not valid YAML ({error.problem}). Check the indent, and put quotes "
            "around text that holds a colon or #, or starts with a sign."
        ) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise CheckreinError(f"{path} cannot be read as YAML ({error}). Mend it, or save it as JSON.") from error
    if too_large:
        raise CheckreinError(f"{path} stands for more than the limit of {MAX_VALUES:,} values. Split it.")
    return document_table(documents[0], path, keys) if len(documents) == 1 else listed_table(str(path), documents)


def _size(value: Any, known: dict[int, int]) -> int:
    if not isinstance(value, dict | list):
        return 1
    if id(value) not in known:
        known[id(value)] = 1 + sum(
            _size(part, known) for part in (value.values() if isinstance(value, dict) else value)
        )
    return known[id(value)]
