"""Agents with a small context window, and checks of the requests that they send."""

import dataclasses
import json

from checkrein import tracing
from checkrein.harness import Agent, Prompt, ScriptedModel
from checkrein.harness.context import count_tokens
from checkrein.tracing import names
from checkrein.tracing.store import load_trace

WAYS = ["sliding", "summary", "tiers", "relevance", "importance"]
GAP = "[Earlier messages are left out here.]"


def agent_with(respond, context, instructions="Help.", **options):
    prompt = Prompt("windowed", "1.0.0", instructions, context=context)
    return Agent("windowed", prompt=prompt, model=ScriptedModel(respond), **options)


def is_summary(messages):
    return messages[0]["content"].startswith("Summarise this record")


def is_part(messages):
    return "<part>" in (messages[-1]["content"] or "")


def turns(agent):
    """Return the requests of the main conversation, without side calls."""
    return [each for each in agent.model.requests if not is_summary(each.messages) and not is_part(each.messages)]


def tokens(request):
    """Count a request's tokens: its text, plus three for each message."""
    texts = [json.dumps([dataclasses.asdict(tool) for tool in request.tools], separators=",:")] if request.tools else []
    for message in request.messages:
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        texts += [message["role"], (message["content"] or "") + "".join(c["name"] + c["arguments"] for c in calls)]
    return sum(count_tokens(request.model, text) for text in texts) + 3 * len(request.messages) + 3


def assert_paired(messages):
    """Assert that every tool result follows its call, and that every call has a result."""
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a result without its call"
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting, "a call without its result"
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
    assert not waiting, "a call without its result"


def splits(trace_id):
    assert tracing.flush()
    return [json.loads(call.span.attributes[names.CONTEXT]) for call in load_trace(trace_id).model_calls]


def chores(trace_id):
    assert tracing.flush()
    return [name for each in load_trace(trace_id).spans if (name := each.span.attributes.get(names.INTERNAL_STEP))]
