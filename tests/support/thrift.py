"""Agents whose prompts set cost controls, such as a cache or routes, running against the model server."""

from pathlib import Path

from checkrein import tracing
from checkrein.harness import Agent
from checkrein.tracing.store import load_trace

from .in_process import checkrein

STRONG, CHEAP = "gpt-4o", "gpt-4o-mini"


def prompt_file(settings="", model=STRONG):
    path = Path("thrifty.md")
    path.write_text(f"---\nname: thrifty\nversion: 1.0.0\nmodel: {model}\n{settings}\n---\nBe brief.\n")
    return path


def thrifty(settings="", **options):
    """Return such an agent. `settings` are lines of the prompt's front matter."""
    checkrein("prompts", "add", prompt_file(settings, options.pop("strong", STRONG)))
    return Agent("thrifty", prompt="thrifty@1.0.0", **options)


def trace_of(result):
    assert tracing.flush()
    return load_trace(result.trace_id)


def marks(spans, name):
    return [span.span.attributes.get(name) for span in spans]


def models_asked(server):
    return [request["model"] for request in server.requests]
