"""Reading tables from YAML files.

YAML's implicit types would corrupt answers such as `no`, `007` and `12:30`, so those stay text here. An unquoted value
becomes a number only if it is written exactly as JSON would write it, and a boolean only if it is `true` or `false`.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from ...core.jsontext import parse_or_keep, to_stable_json
from ...core.yaml_documents import yaml_documents
from .records import document_table, listed_table
from .table import Table


class QuestionLoader(yaml.SafeLoader):
    """A YAML loader that allows a question mark in unquoted text within braces, as in `{input: Why?}`.

    YAML 1.2 allows this, but PyYAML's own loader ends the text at the `?`.
    """

    _in_plain_text = False

    def scan_plain(self) -> Any:
        self._in_plain_text = True
        try:
            return super().scan_plain()
        finally:
            self._in_plain_text = False

    def peek(self, index: int = 0) -> Any:
        character = self.buffer[self.pointer + index]  # the buffer holds all of a text, and then a NUL
        return "x" if character == "?" and self._in_plain_text else character


class _Loader(QuestionLoader):
    def construct_bare(self, node: yaml.ScalarNode) -> Any:
        text = self.construct_scalar(node)
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        value = parse_or_keep(text)
        return value if to_stable_json(value) == text else text


for _kind in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.construct_bare)


def yaml_table(text: str, path: Path, keys: Collection[str]) -> Table:
    documents = yaml_documents(text, path, _Loader)
    return document_table(documents[0], path, keys) if len(documents) == 1 else listed_table(str(path), documents)
