"""A tool that a JSON schema describes, and no Python signature."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from ...core.jsontext import loose_json
from ..models.base import ToolSpec
from .coercing import coerce_to_schema
from .tools import BadArgumentsError, Tool, ToolOptions, call_by_name


class SchemaTool(Tool):
    def __init__(self, function: Callable[..., Any], options: ToolOptions, spec: ToolSpec) -> None:
        super().__init__(function, options)
        self.spec, self.context_names = spec, []

    def bind(self, arguments: str) -> dict[str, Any]:
        try:
            given = loose_json(arguments.strip() or "{}")
        except ValueError as error:
            raise BadArgumentsError(f"Invalid JSON: {error}") from error
        if self._faults(given) and (faults := self._faults(given := coerce_to_schema(given, self.spec.parameters))):
            raise BadArgumentsError("; ".join(faults))
        return dict(given)

    def replaced_by(self, stand_in: Callable[..., Any]) -> Tool:
        options = dataclasses.replace(self.options, effect="read", approval=False)
        return SchemaTool(lambda **arguments: call_by_name(stand_in, arguments), options, self.spec)

    def _faults(self, given: Any) -> list[str]:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        if not isinstance(given, dict):
            return ["Input should be an object"]
        schema = self.spec.parameters
        with contextlib.suppress(Exception):  # a schema that cannot be read is left to its server
            # With an empty registry, no address in the schema is ever fetched.
            found = validator_for(schema, Draft202012Validator)(schema, registry=Registry()).iter_errors(given)
            return [": ".join(filter(None, [".".join(map(str, each.path)), each.message])) for each in found]
        return []
