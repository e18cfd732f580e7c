"""The nodes of a workflow: what each does with the state, and which come after it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ...core.errors import CheckreinError
from ..agent import Agent
from ..tools.base import OPTIONS, ToolOptions, as_name_list

Names = str | Sequence[str]  # several run in parallel
Condition = Callable[[Any], object] | bool

_UNCHANGED = "\0"  # of a field that a person's edit leaves out


@dataclass(frozen=True)
class Node:
    """`work` is an Agent, or a tool that takes any of the state's fields by name.

    An agent is given `input`: a field's name, or a function of the state. By default it is the whole state.
    The result goes `into` a field. Without that, a result that is a dict or a model updates the fields that it names.
    `then` names what runs next. As a dict, it is the first key whose condition on the state holds.
    `otherwise` runs next if the node fails or a person rejects it. `max_visits` bounds a cycle.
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
        return next((names for names, holds in self.choices if (holds(state) if callable(holds) else holds)), [])


class Approval(Node):
    """Suspends the task until a person decides. They see the fields in `show`, and may change them."""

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
