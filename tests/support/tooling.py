"""Agents with a scripted model, and the tool results that the model received."""

from checkrein import tracing
from checkrein.core.messages import UNTRUSTED_PREFIX
from checkrein.harness import Agent, Prompt, ScriptedModel
from checkrein.tracing.store import load_trace

call = ScriptedModel.call


def scripted(*script, front=None, **settings):
    """Return such an agent. `front` holds the prompt's front matter."""
    prompt = Prompt("helper", "1.0.0", "Help.", **(front or {}))
    return Agent("helper", prompt=prompt, model=ScriptedModel(script, name="gpt-4o-mini"), **settings)


def stored(result):
    assert tracing.flush()
    return load_trace(result.trace_id)


def told(result):
    return [
        message["content"].removeprefix(UNTRUSTED_PREFIX) for message in result.messages if message["role"] == "tool"
    ]


def offered(agent):
    return [tool.name for tool in agent.model.requests[-1].tools]
