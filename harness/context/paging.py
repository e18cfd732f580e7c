"""Send long tool results to the model one page at a time. The conversation and the trace keep the whole result."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import CheckreinError
from ...core.messages import Message, message_text, tool_calls
from ...versions.agent_settings import MIN_PAGE_TOKENS, ContextSettings
from ..models import ModelRequest
from ..run_mode import current_mode
from ..scope import Scope
from ..step import running_step
from ..tools.base import Tool, ToolOptions
from .texts import count_bytes, cut_at, find_ends, with_text

_FOOTER_TOKENS = 40


@dataclass
class PagedOutputs:
    """A scope's long tool results, each split into pages.

    The model asks for a result by its number, counted from 1. Tool call ids would not do, since models and providers
    reuse them.
    """

    pages: list[list[str]] = field(default_factory=list)
    first_pages: dict[str, str] = field(default_factory=dict)  # keyed by the result's full text
    given: list[Message] = field(default_factory=list)
    sent: list[Message] = field(default_factory=list)

    def page(self, output: int, page: int) -> str:
        pages = self.pages[output - 1]
        more = f" For more, call {PAGER.name} with page {page + 1}." if page < len(pages) else ""
        return f"{pages[page - 1]}\n[Output {output}, page {page} of {len(pages)}.{more}]"


async def read_tool_output(output: int, page: int) -> str:
    """Read another page of a long output."""
    step = running_step.get()
    assert step is not None
    outputs = step.scope.state(PagedOutputs)
    if not 1 <= output <= len(outputs.pages):
        raise LookupError(f"there is no output {output}. So far {len(outputs.pages)} were cut")
    if not 1 <= page <= len(outputs.pages[output - 1]):
        raise LookupError(f"output {output} has pages 1 to {len(outputs.pages[output - 1])}")
    return outputs.page(output, page)


PAGER = Tool(read_tool_output, ToolOptions(effect="read"))


async def page_long_results(scope: Scope, request: ModelRequest, settings: ContextSettings) -> ModelRequest:
    """Return the request with each long tool result replaced by its first page, and with the paging tool added."""
    outputs = scope.state(PagedOutputs)
    if request.messages[: len(outputs.given)] != outputs.given:
        outputs.sent = []
    sent = [*outputs.sent, *request.messages[len(outputs.sent) :]]
    if results := {n: message_text(sent[n]) for n in range(len(outputs.sent), len(sent)) if sent[n]["role"] == "tool"}:
        for index, page in (await _first_pages(scope, request, settings, results)).items():
            sent[index] = with_text(sent[index], page)
    outputs.given, outputs.sent = list(request.messages), sent
    # Adding a tool invalidates the provider's prompt cache, so a prompt with `context` settings always has the paging
    # tool.
    if not outputs.pages and not scope.prompt.context:
        return request
    if not scope.tools:
        return dataclasses.replace(request, messages=list(outputs.sent))
    if scope.tools.get(PAGER.name, PAGER) is not PAGER:
        raise CheckreinError(f"The harness has a tool named {PAGER.name}, for long results. Rename yours.")
    scope.tools = scope.tools | {PAGER.name: PAGER}
    tools = [*(spec for spec in request.tools if spec.name != PAGER.name), PAGER.spec]
    return dataclasses.replace(request, messages=list(outputs.sent), tools=tools)


async def _first_pages(
    scope: Scope, request: ModelRequest, settings: ContextSettings, results: dict[int, str]
) -> dict[int, str]:
    """Split the long tool results into pages, and return a dict from message index to first page.

    A replay uses the recorded page boundaries instead of computing them again. Redaction may have changed the length of
    a recorded result, so the computed boundaries could differ.
    """
    outputs, limit = scope.state(PagedOutputs), settings.tool_output
    if settings.window:
        limit = max(min(limit, settings.window * settings.shares.rest // 200), MIN_PAGE_TOKENS)
    firsts = {index: outputs.first_pages[text] for index, text in results.items() if text in outputs.first_pages}
    long = [n for n, text in results.items() if count_bytes(text) > limit and not _is_a_page(request.messages, n)]
    uncut, was_cut = set(long) - firsts.keys(), current_mode().replays_next(scope, "context.page")
    if not (uncut if was_cut is None else was_cut):
        return firsts

    def cut(tokens: int) -> list[dict[str, Any] | None]:
        found = [(text, find_ends(request.model, text, tokens) if n in uncut else []) for n, text in results.items()]
        return [{"first": text[: ends[0]], "ends": ends} if ends else None for text, ends in found]

    cuts = await scope.recorded("context.page", cut, tokens=limit - _FOOTER_TOKENS)
    for (index, text), made in zip(results.items(), cuts, strict=False):
        if made:
            outputs.pages.append([made["first"], *cut_at(text, made["ends"])[1:]])
            firsts[index] = outputs.first_pages[text] = outputs.page(len(outputs.pages), 1)
    return firsts


def _is_a_page(messages: list[Message], index: int) -> bool:
    """Return whether the message at `index` is itself a result of the paging tool."""
    calls = next((tool_calls(message) for message in reversed(messages[:index]) if message["role"] != "tool"), [])
    return any(call.name == PAGER.name and call.id == messages[index].get("tool_call_id") for call in calls)
