"""The check behind `Guard.judge`. Its model calls are steps of the task, so they are billed, limited and replayed."""

from __future__ import annotations

import secrets
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...core.errors import CheckreinError, format_validation_error
from ...core.jsontext import parse_lenient_json, to_json
from ...core.messages import Message, last_message_text, message_text, tool_calls
from ...core.workspace import current_workspace
from ...versions.agent_settings import read_context_settings
from ...versions.lookup import PromptRef
from ...versions.rubrics import grade_type, grading_prompt, load_rubric, wrap_in_tags
from ..context import count_tokens
from ..context.budget import ASSUMED_WINDOW, window_of
from ..context.texts import abridge, format_call, split
from ..models import Model
from ..models.providers import model_named
from ..output import BadOutputError, schema_of
from ..scope import Scope
from ..task import Place
from .enforcement import Objection

MIN_MATERIAL_TOKENS = 500  # tokens, for the text to grade and its context

_PLACE_NOTES = {
    "input": "The assistant has not answered yet. Judge the user's message, which stands in the answer's place.",
    "tool_results": "The assistant has not answered yet. Judge a tool's result, which stands in the answer's place.",
}


class RubricJudge:
    """Grades a text against a rubric, and objects to a grade below `at_least`."""

    def __init__(self, rubric: PromptRef, model: str | Model | None, at_least: int | None, name: str | None) -> None:
        self.name = name or Path(str(rubric).partition("@")[0]).stem
        self._rubric, self._model, self._at_least = rubric, model, at_least

    def prepare(self) -> dict[str, Any]:
        """Return the plan for grading, which includes the rubric's prompt, the model and the passing grade.

        The plan also has a random code, which goes in the tags around the text to grade. All these values can differ
        from one call to the next. They are gathered here so that one step can record them for a resume or a replay.
        """
        rubric, settings = load_rubric(self._rubric), current_workspace().settings.judge
        if rubric.grades_documents:
            raise CheckreinError(f"The rubric {rubric.name} grades retrieved documents, which a guard does not see.")
        low, high = rubric.scale
        at_least = (low + high) // 2 + 1 if self._at_least is None else self._at_least
        if not low < at_least <= high:
            raise CheckreinError(f"The guard {self.name} has `at_least` {at_least}. Give {low + 1} to {high}.")
        prompt = grading_prompt(rubric, {**settings.params, **rubric.prompt.params})
        return {
            "rubric": rubric.name,
            "opening": prompt.opening({}),
            "reads_instructions": rubric.reads_instructions,
            "model": rubric.prompt.model or settings.model,
            "params": prompt.params,
            "scale": rubric.scale,
            "at_least": at_least,
            "code": secrets.token_hex(4),
        }

    async def inspect(self, scope: Scope, place: Place, text: str) -> Objection:
        """Grade `text`, and return the objection, which is empty if the text passes.

        A long text is graded in pieces, and the first piece that fails gives the objection.
        """

        def model_of(plan: dict[str, Any]) -> Model:
            chosen = self._model or plan["model"] or scope.model
            return model_named(chosen) if isinstance(chosen, str) else chosen

        def prepare(on: Place) -> dict[str, Any]:
            model = model_of(plan := self.prepare())
            window = window_of(read_context_settings(scope.prompt.context if model is scope.model else {}), model)
            rubric = count_tokens(model, to_json(plan["opening"]))
            return plan | {"room": max((window or ASSUMED_WINDOW) * 3 // 4 - rubric, MIN_MATERIAL_TOKENS)}

        model = model_of(plan := await scope.recorded(f"guard {self.name}", prepare, on=place))
        for parts in await _fit_to_window(
            scope, model, _material(scope, place, text, plan["reads_instructions"]), plan["room"]
        ):
            if objection := await _grade(scope, model, plan, parts):
                return objection
        return {}


async def _grade(scope: Scope, model: Model, plan: dict[str, Any], parts: dict[str, str]) -> Objection:
    """Ask the model for one grade. An invalid reply is retried once."""
    form = grade_type(*plan["scale"])
    messages = [*plan["opening"], {"role": "user", "content": wrap_in_tags(parts, plan["code"])}]
    for _ in range(2):
        reply = await scope.ask(messages, model=model, params=plan["params"], output_schema=schema_of(form))
        try:
            verdict = form.model_validate(parse_lenient_json(message_text(reply))).model_dump()
            return {} if verdict["grade"] >= plan["at_least"] else {"reason": verdict["reason"] or "a low grade"}
        except ValueError as error:
            problem = format_validation_error(error) if isinstance(error, ValidationError) else "it is no JSON"
            repair = f"That is not valid: {problem}. Reply with only the JSON object."
            messages = [*messages, reply, {"role": "user", "content": repair}]
    raise BadOutputError(f"the judge gave no verdict: {problem}")


async def _fit_to_window(scope: Scope, model: Model, parts: dict[str, str], room: int) -> list[dict[str, str]]:
    """Fit the judge's input into `room` tokens, and return one dict like `parts` for each grading call needed.

    `parts["answer"]` is the text to grade, and the other items are its context. If they do not all fit, the context is
    shortened. The text to grade is never shortened, but is split across several calls.
    """
    if len(await split(scope, model, "\n".join(parts.values()), room)) == 1:
        return [parts]
    text = parts.pop("answer")
    for name, part in parts.items():
        parts[name] = await abridge(scope, model, part, room // (3 if name == "steps" else 12))
    return [parts | {"answer": piece} for piece in await split(scope, model, text, room // 2)]


def _material(scope: Scope, place: Place, text: str, reads_instructions: bool) -> dict[str, str]:
    """Return the judge's input, as a dict of named sections.

    The section "answer" is `text`, the text to grade. The other sections give its context, such as the user's request.
    """
    parts = {
        "request": place != "input" and last_message_text(scope.messages, "user"),
        "context": _PLACE_NOTES.get(place),
    }
    if place == "output":
        parts["instructions"] = reads_instructions and last_message_text(scope.opening, "system")
        parts["steps"] = "\n".join(line for message in scope.messages for line in _step_lines(message))
    return {name: part for name, part in parts.items() if part} | {"answer": text}


def _step_lines(message: Message) -> list[str]:
    if message["role"] == "tool":
        return [f"a tool gave: {message_text(message)}"]
    return [f"assistant asks for tool {format_call(call)}" for call in tool_calls(message)]
