"""Reading a JSON or YAML file as one nested value, such as a promptfoo configuration.

Numbers follow YAML 1.2, so that a file means the same here as in tools written in JavaScript.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ...core.files import read_text
from ...core.jsontext import json_documents
from ...core.yaml_documents import yaml_documents
from .yaml_records import QuestionLoader


class _CoreLoader(QuestionLoader):
    def construct_bare(self, node: yaml.ScalarNode) -> Any:
        text = self.construct_scalar(node)
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        with suppress(ValueError):
            return text if "_" in text else int(text) if re.fullmatch(r"[-+]?\d+", text) else float(text)
        return text


for _kind in ("bool", "int", "float", "timestamp", "value"):
    _CoreLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", _CoreLoader.construct_bare)
_CoreLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), "-+.0123456789")


def read_document(path: Path) -> Any:
    """Return the value in a JSON or YAML file. If it holds several, return them as a list."""
    text = read_text(path).replace("\r\n", "\n")
    if path.suffix.lower() == ".json":
        documents = [value for _, value in json_documents(text, path)]
    else:
        documents = yaml_documents(text, path, _CoreLoader)
    return documents[0] if len(documents) == 1 else documents


def parse_yaml_value(text: str) -> Any:
    """Parse text as YAML, which includes JSON. Return the text itself if it is not valid."""
    try:
        return yaml.load(text, _CoreLoader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError):
        return text
