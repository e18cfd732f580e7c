"""The shape of a workflow: whether it is sound, and which nodes must wait for which."""

import graphlib
from collections.abc import Collection, Iterable, Sequence

from ...core.errors import CheckreinError
from .nodes import Node


class WorkflowGraph:
    def __init__(self, workflow: str, nodes: Sequence[Node], start: list[str]) -> None:
        self.start = start
        self._edges = {node.name: node.successors for node in nodes}
        if problem := self._problem(nodes):
            raise CheckreinError(f"The workflow {workflow} {problem}")
        # A way to a node that leads through one of its gates comes round again, and is no branch to wait for.
        beyond = {gate: self._edges.keys() - self._reach(start, avoiding={gate}) for gate in self._edges}
        gates = {name: {gate for gate in beyond if name in beyond[gate]} - {name} for name in self._edges}
        self._awaited = {
            name: {other for other in self._edges if other != name and name in self._reach([other], gates[name])}
            for name in self._edges
        }

    def ready(self, due: Collection[str]) -> list[str]:
        """Where branches join, the node waits for all that may still come to it, and so runs once."""
        in_order = [name for name in self._edges if name in due]
        return [name for name in in_order if self._awaited[name].isdisjoint(due)] or in_order

    def _reach(self, origins: Iterable[str], avoiding: Collection[str] = ()) -> set[str]:
        reached, ahead = set(), list(origins)
        while ahead:
            if (name := ahead.pop()) not in reached and name not in avoiding:
                reached.add(name)
                ahead += self._edges[name]
        return reached

    def _problem(self, nodes: Sequence[Node]) -> str | None:
        if len(self._edges) < len(nodes):
            return "has two nodes of one name. Rename one."
        for origin, names in [("its start", self.start), *self._edges.items()]:
            if unknown := [name for name in names if not isinstance(name, str) or name not in self._edges]:
                return f"goes from {origin} to {unknown[0]!r}, which names none of its nodes: {', '.join(self._edges)}."
        if lost := self._edges.keys() - self._reach(self.start):
            return f"never comes to the node {min(lost)}. Name it in another's `then`, or remove it."
        unbounded = {node.name: node.successors for node in nodes if node.max_visits is None}
        try:
            graphlib.TopologicalSorter(unbounded).prepare()
        except graphlib.CycleError as error:
            return f"has a cycle with no bound: {' -> '.join(reversed(error.args[1]))}. Give one node `max_visits`."
        return None
