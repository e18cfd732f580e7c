"""A workflow: a graph of agents, tools and approvals over a typed state.

It runs in rounds. The nodes that are ready run in parallel on the same state, and their updates are then applied in
the order that the nodes were listed. So timing changes nothing, and a resume or a replay takes the same way.
"""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ...core.errors import CheckreinError, explain_invalid
from ...core.jsontext import parse_or_keep, to_json
from ...core.messages import last_words
from ..agent import Agent
from ..layers.approval import without_preface
from ..scope import Scope
from ..steps import BoundError, LimitError
from ..strategies import parallel
from ..tools.base import Tool, as_name_list
from .nodes import Approval, Names, Node
from .team import Team, TeamError, TeamOptions, run_member, say
from .wiring import WorkflowGraph

if TYPE_CHECKING:
    from pydantic import BaseModel

Updates = dict[str, Any]


class Workflow(Team):
    """`state` is a pydantic model. An input that is a dict gives its fields, and any other is its first field.

    It begins at `start`, by default the first node. Its output is the field that `answer` names, or else the state.
    """

    def __init__(
        self,
        name: str,
        state: type[BaseModel],
        nodes: Sequence[Node],
        *,
        start: Names | None = None,
        answer: str | None = None,
        **options: Unpack[TeamOptions],
    ) -> None:
        self._fields = list(getattr(state, "model_fields", ()))
        if not isinstance(state, type) or not self._fields:
            raise CheckreinError(f"The state of the workflow {name} must be a pydantic model's class, with fields.")
        if not nodes or not all(isinstance(node, Node) for node in nodes):
            raise CheckreinError(f"The workflow {name} needs a list of one or more Nodes.")
        self._state, self._answer, self._nodes = state, answer, {node.name: node for node in nodes}
        self._wiring = WorkflowGraph(name, nodes, as_name_list(start or nodes[0].name))
        self._calls = {node.name: Tool(node.work) for node in nodes if not isinstance(node.work, Agent)}
        members = [node.work for node in nodes if isinstance(node.work, Agent)]
        tools = dict.fromkeys(tool.function for tool in self._calls.values())
        super().__init__(name, self._follow, members, tools, **options)
        self._check_fields()
        self._type_approvals()

    def _type_approvals(self) -> None:
        """Give each approval's schema the state's field types, so that a person's bad edit is refused at once."""
        from pydantic import PydanticUserError

        schemas = [
            self._calls[name].spec.parameters for name, node in self._nodes.items() if isinstance(node, Approval)
        ]
        with contextlib.suppress(PydanticUserError):  # a state with no JSON schema is checked on resume
            for schema in schemas:
                typed = self._state.model_json_schema(by_alias=False)
                schema["properties"] = {
                    name: typed.get("properties", {}).get(name, {}) for name in schema["properties"]
                }
                schema["$defs"] = typed.get("$defs", {})

    def _check_fields(self) -> None:
        used = [("its `answer`", self._answer)]
        for name, node in self._nodes.items():
            used += [(f"the `into` of {name}", node.into)]
            if name not in self._calls:
                used += [(f"the `input` of {name}", None if callable(node.input) else node.input)]
            elif node.input is None:
                needed = "properties" if isinstance(node, Approval) else "required"
                used += [(f"a parameter of {name}", each) for each in self._calls[name].spec.parameters.get(needed, ())]
            else:
                raise CheckreinError(f"The node {name} is a tool, which takes fields by name. Leave its `input` out.")
        for place, field in used:
            if field is not None and field not in self._fields:
                raise CheckreinError(f"In the workflow {self.name}, {place} is {self._no_field(field)}")

    async def _follow(self, scope: Scope) -> Any:
        state, due, visits = self._first_state(scope), set(self._wiring.start), Counter[str]()
        while due:
            ready = [self._nodes[name] for name in self._wiring.ready(due)]
            for node in ready:
                visits[node.name] += 1
                due.remove(node.name)
                if node.max_visits is not None and visits[node.name] > node.max_visits:
                    raise BoundError(f"It reached the limit of {node.max_visits} visits to {node.name}.")
            places = [scope.branch() for _ in ready] if len(ready) > 1 else [scope]
            outcomes = await parallel(self._visit(*each, state) for each in zip(places, ready, strict=True))
            done = {node.name: each for node, each in zip(ready, outcomes, strict=True) if each is not None}
            state = self._updated(state, done)
            for node in ready:
                due.update(node.after(state) if node.name in done else as_name_list(node.otherwise or ()))
        answer = getattr(state, self._answer) if self._answer else state
        say(scope, answer)
        return answer

    async def _visit(self, scope: Scope, node: Node, state: BaseModel) -> Updates | None:
        """None if the node failed, and has an `otherwise`."""
        try:
            value = await self._result_of(scope, node, state)
        except (LimitError, CheckreinError):
            raise
        except Exception:
            if node.otherwise is None:
                raise
            return None
        return {node.into: value} if node.into else value if isinstance(value, dict) else {}

    async def _result_of(self, scope: Scope, node: Node, state: BaseModel) -> Any:
        fields = dict(state)
        if isinstance(node.work, Agent):
            given = node.input(state) if callable(node.input) else fields[node.input] if node.input else fields
            return json.loads(to_json((await run_member(scope, node.work, given)).output))
        tool = self._calls[node.name]
        result = await scope.call(
            tool, {name: fields[name] for name in tool.spec.parameters["properties"] if name in fields}
        )
        content = without_preface(result.content)
        if result.error_type:
            raise TeamError(f"The node {node.name} failed: {content.removeprefix('Error: ').strip()}")
        return parse_or_keep(content) if result.is_json or not node.into else content

    def _first_state(self, scope: Scope) -> BaseModel:
        text = last_words(scope.messages, "user") or ""
        given = parse_or_keep(text)
        fields = given if isinstance(given, dict) else {self._fields[0]: given if self._takes_list(given) else text}
        return self._checked(fields, "The input")

    def _takes_list(self, given: Any) -> bool:
        return isinstance(given, list) and self._state.model_fields[self._fields[0]].annotation is not str

    def _updated(self, state: BaseModel, done: dict[str, Updates]) -> BaseModel:
        fields, setters = dict(state), dict[str, str]()
        for name, updates in done.items():
            for field, value in updates.items():
                if setters.setdefault(field, name) != name and fields[field] != value:
                    raise TeamError(
                        f"{setters[field]} and {name} ran in parallel, and both set {field}. Use two fields."
                    )
                fields[field] = value
        return self._checked(fields, f"The result of {' and '.join(done)}")

    def _checked(self, fields: Updates, source: str) -> BaseModel:
        from pydantic import ValidationError

        if unknown := fields.keys() - set(self._fields):
            raise TeamError(f"{source} has {self._no_field(min(unknown))}")
        try:
            return self._state.model_validate(fields, by_name=True)
        except ValidationError as error:
            raise TeamError(f"{source} does not fit {self._state.__name__}: {explain_invalid(error)}.") from error

    def _no_field(self, name: str) -> str:
        return f"{name}, which is no field of {self._state.__name__}. Its fields are: {', '.join(self._fields)}."
