"""`Workflow`: a graph of agents, tools and approvals that share a typed state.

A workflow runs in rounds. In each round, the nodes that are ready run in parallel on the same state. Their updates are
then applied in the order in which the nodes were listed. So it does not matter which node finishes first, and a resume
or a replay takes the same path.
"""

from __future__ import annotations

import contextlib
import graphlib
import inspect
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Unpack

from ...core.errors import CheckreinError, format_validation_error
from ...core.jsontext import parse_or_keep, to_json
from ...core.messages import last_message_text
from ..agent import Agent
from ..middleware.permissions import without_preface
from ..requests import BoundError, LimitError
from ..scope import Scope
from ..strategies import parallel
from ..tools.base import OPTIONS, Tool, ToolOptions, as_name_list
from .team import Team, TeamError, TeamOptions, append_reply, run_member

if TYPE_CHECKING:
    from pydantic import BaseModel


Names = str | Sequence[str]  # several names run in parallel
Condition = Callable[[Any], object] | bool
Updates = dict[str, Any]  # new values of the state's fields

_UNCHANGED = "\0"  # the value of a field that a person's edit leaves out


@dataclass(frozen=True)
class Node:
    """One node of a `Workflow`: what it runs, where its result goes, and which nodes follow.

    Args:
        name: The node's name, by which other nodes refer to it.
        work: An `Agent`, or a tool that takes any of the state's fields by name.
        input: An agent's input: a field's name, or a function of the state. The default is the whole state.
        into: The field that gets the result. Without it, a dict or a pydantic result updates the fields that it names.
        then: What runs next: a node's name, or several names to run in parallel. To choose between nodes, give a dict
            that maps a name, or a tuple of names, to a condition on the state. The first true condition wins.
        otherwise: The nodes to run if this one fails or a person rejects it. Without it, the task fails.
        max_visits: How many times the node may run before the task stops. Every cycle needs one node with this limit.
    """

    name: str
    work: Agent | Callable[..., Any]
    _: KW_ONLY
    input: str | Callable[[Any], Any] | None = None
    into: str | None = None
    then: Names | Mapping[str | tuple[str, ...], Condition] = ()
    otherwise: Names | None = None
    max_visits: int | None = None

    @property
    def choices(self) -> list[tuple[list[str], Condition]]:
        pairs = self.then.items() if isinstance(self.then, Mapping) else [(self.then, True)]
        return [(as_name_list(names), condition) for names, condition in pairs]

    @property
    def successors(self) -> list[str]:
        return [*(name for names, _ in self.choices for name in names), *as_name_list(self.otherwise or ())]

    def after(self, state: Any) -> list[str]:
        """Return the names of the nodes that follow, given the new state."""
        return next((names for names, holds in self.choices if (holds(state) if callable(holds) else holds)), [])


class Approval(Node):
    """A workflow node that suspends the task until a person approves or rejects it.

    Args:
        name: The node's name.
        show: The fields of the state that the person sees, and may edit.
        then: What runs after an approval, as for `Node`.
        otherwise: The nodes to run after a rejection. Without it, the task fails.
        max_visits: How many times the node may run before the task stops.
        seconds: How long to wait before the approval counts as rejected. The default is no limit.

    Raises:
        CheckreinError: If `show` has something other than field names.
    """

    def __init__(
        self,
        name: str,
        *,
        show: Names = (),
        then: Names | Mapping[str | tuple[str, ...], Condition] = (),
        otherwise: Names | None = None,
        max_visits: int | None = None,
        seconds: float | None = None,
    ) -> None:
        async def approved(**fields: Any) -> dict[str, Any]:
            return {name: value for name, value in fields.items() if value != _UNCHANGED}

        if not all(field.isidentifier() for field in as_name_list(show)):
            raise CheckreinError(f"The `show` of the approval {name} must name fields of the state.")
        parameters = [
            inspect.Parameter(field, inspect.Parameter.KEYWORD_ONLY, default=_UNCHANGED) for field in as_name_list(show)
        ]
        options = ToolOptions(effect="read", name=name, approval=True, approval_seconds=seconds)
        vars(approved).update({"__signature__": inspect.Signature(parameters), OPTIONS: options})
        super().__init__(name, approved, then=then, otherwise=otherwise, max_visits=max_visits)


class WorkflowGraph:
    """The edges of a workflow. It validates them, and decides which nodes must wait for which."""

    def __init__(self, workflow: str, nodes: Sequence[Node], start: list[str]) -> None:
        self.start = start
        self._edges = {node.name: node.successors for node in nodes}
        if problem := self._problem(nodes):
            raise CheckreinError(f"The workflow {workflow} {problem}")
        # A node's dominators are those on every path to it. A path that reaches the node through one of them is a
        # later cycle, and not a parallel branch to wait for.
        dominated = {node: self._edges.keys() - self._reach(start, avoiding={node}) for node in self._edges}
        dominators = {name: {node for node in dominated if name in dominated[node]} - {name} for name in self._edges}
        self._awaited = {
            name: {other for other in self._edges if other != name and name in self._reach([other], dominators[name])}
            for name in self._edges
        }

    def ready(self, due: Collection[str]) -> list[str]:
        """Return the nodes that can run now, out of the `due` nodes that the workflow has reached.

        A node where parallel branches join waits until no other due node can lead to it, so that it runs only once.
        """
        in_order = [name for name in self._edges if name in due]
        return [name for name in in_order if self._awaited[name].isdisjoint(due)] or in_order

    def _reach(self, origins: Iterable[str], avoiding: Collection[str] = ()) -> set[str]:
        reached, pending = set(), list(origins)
        while pending:
            if (name := pending.pop()) not in reached and name not in avoiding:
                reached.add(name)
                pending += self._edges[name]
        return reached

    def _problem(self, nodes: Sequence[Node]) -> str | None:
        if len(self._edges) < len(nodes):
            return "has two nodes with the same name. Rename one."
        for origin, names in [("its start", self.start), *self._edges.items()]:
            if unknown := [name for name in names if not isinstance(name, str) or name not in self._edges]:
                return f"goes from {origin} to {unknown[0]!r}, which is not one of its nodes: {', '.join(self._edges)}."
        if unreachable := self._edges.keys() - self._reach(self.start):
            return f"never reaches the node {min(unreachable)}. Name it in another node's `then`, or remove it."
        unbounded = {node.name: node.successors for node in nodes if node.max_visits is None}
        try:
            graphlib.TopologicalSorter(unbounded).prepare()
        except graphlib.CycleError as error:
            return f"has a cycle with no limit: {' -> '.join(reversed(error.args[1]))}. Give one node `max_visits`."
        return None


class Workflow(Team):
    """A team that runs a graph of nodes over a typed state.

    Args:
        name: The workflow's name in traces and reports.
        state: A pydantic model class. An input that is a dict fills its fields, and any other input fills its first
            field.
        nodes: The nodes of the graph.
        start: The name of the first node, or several to run in parallel. The default is the first of `nodes`.
        answer: The field of the state that is the output. The default is the whole state.
        **options: Any of `description`, `deps`, `guards`, `max_steps`, `max_tokens`, `max_usd`, `max_seconds`,
            `user_budget` and `durable`, as for `Agent`. The limits cover the whole team. `model` replaces the model of
            every member.

    Raises:
        CheckreinError: If a node is unreachable, a cycle has no `max_visits`, or a name matches no node or field.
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
        self._graph = WorkflowGraph(name, nodes, as_name_list(start or nodes[0].name))
        self._calls = {node.name: Tool(node.work) for node in nodes if not isinstance(node.work, Agent)}
        members = [node.work for node in nodes if isinstance(node.work, Agent)]
        tools = dict.fromkeys(tool.function for tool in self._calls.values())
        super().__init__(name, self._run_graph, members, tools, **options)
        self._check_fields()
        self._type_approvals()

    def _type_approvals(self) -> None:
        """Copy the types of the state's fields into each `Approval` node's JSON schema.

        A person's invalid edit is then rejected when it is submitted, and not later when the task resumes.
        """
        from pydantic import PydanticUserError

        schemas = [
            self._calls[name].spec.parameters for name, node in self._nodes.items() if isinstance(node, Approval)
        ]
        with contextlib.suppress(PydanticUserError):  # a state with no JSON schema is validated on resume instead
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

    async def _run_graph(self, scope: Scope) -> Any:
        state, due, visits = self._first_state(scope), set(self._graph.start), Counter[str]()
        while due:
            ready = [self._nodes[name] for name in self._graph.ready(due)]
            for node in ready:
                visits[node.name] += 1
                due.remove(node.name)
                if node.max_visits is not None and visits[node.name] > node.max_visits:
                    raise BoundError(f"It reached the limit of {node.max_visits} visits to {node.name}.")
            scopes = [scope.branch() for _ in ready] if len(ready) > 1 else [scope]
            outcomes = await parallel(self._visit(*each, state) for each in zip(scopes, ready, strict=True))
            done = {node.name: each for node, each in zip(ready, outcomes, strict=True) if each is not None}
            state = self._updated(state, done)
            for node in ready:
                due.update(node.after(state) if node.name in done else as_name_list(node.otherwise or ()))
        answer = getattr(state, self._answer) if self._answer else state
        append_reply(scope, answer)
        return answer

    async def _visit(self, scope: Scope, node: Node, state: BaseModel) -> Updates | None:
        """Run `node`, and return its updates to the state's fields.

        If the node fails and its `otherwise` names nodes to run instead, return None. A `LimitError` or a
        `CheckreinError` is always raised.
        """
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
        text = last_message_text(scope.messages, "user") or ""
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
            raise TeamError(
                f"{source} does not fit {self._state.__name__}: {format_validation_error(error)}."
            ) from error

    def _no_field(self, name: str) -> str:
        return f"{name}, which is no field of {self._state.__name__}. Its fields are: {', '.join(self._fields)}."
