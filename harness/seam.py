"""The one function that every model call and tool call goes through. Each feature is a layer around it."""

import functools

from .executor import execute
from .layers.budget import budget
from .layers.retry import retry
from .layers.trace import trace
from .steps import Layer, Proceed

LAYERS: list[Layer] = [retry, budget, trace]  # outermost first


def _around(inner: Proceed, layer: Layer) -> Proceed:
    return lambda step: layer(step, inner)


perform: Proceed = functools.reduce(_around, reversed(LAYERS), execute)
