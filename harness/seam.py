"""The one function that every model call and tool call goes through. Each feature is a layer around it."""

import functools

from .context.window import window
from .executor import delegate, execute
from .layers.approval import approval
from .layers.audit import audit
from .layers.budget import budget, meter
from .layers.handover import stop_after_handoff
from .layers.intercept import block_writes, play_recording, stand_in
from .layers.journal import journal
from .layers.loops import detect_loops
from .layers.offering import allow_list
from .layers.once import at_most_once, track_uncertain_writes
from .layers.retry import fallback, retry
from .layers.text_protocol import text_protocol
from .layers.thinking import drop_stale_thinking
from .layers.timing import step_timeout, task_timeout
from .layers.trace import trace
from .layers.unfinished import finish_turn
from .saving.allowance import daily_budget
from .saving.cache import cache
from .saving.early import start_prefetch, use_prefetched
from .saving.rates import rate_limit
from .saving.routing import routing
from .steps import Middleware, Proceed, TurnMiddleware

# Around each turn of the conversation, outermost first. These may reshape the request, and take several steps.
TURN_MIDDLEWARE: list[TurnMiddleware] = [
    stop_after_handoff,
    start_prefetch,
    finish_turn,
    routing,  # nothing between it and the model may take a step after the reply
    window,  # the last that may change the messages
]

# Around each step, outermost first.
STEP_MIDDLEWARE: list[Middleware] = [
    # These see every step, so a resume or a replay decides just as the first run did.
    budget,
    detect_loops,
    track_uncertain_writes,
    delegate,
    # These may answer in place of the world.
    stand_in,
    play_recording,
    block_writes,
    journal,
    # These see only what really happens.
    allow_list,
    approval,
    daily_budget,
    task_timeout,
    at_most_once,
    audit,
    fallback,
    cache,
    drop_stale_thinking,
    retry,
    rate_limit,
    use_prefetched,
    trace,
    text_protocol,
    step_timeout,
]

# For a tool that another framework calls. That framework has its own loop, limits and retries.
EXTERNAL_TOOL_MIDDLEWARE: list[Middleware] = [stand_in, play_recording, block_writes, approval, audit, trace]

# For the harness's own steps, which no limit stops.
INTERNAL_STEP_MIDDLEWARE: list[Middleware] = [meter, play_recording, journal, trace]


def compose(layers: list[Middleware], end: Proceed) -> Proceed:
    return functools.reduce(lambda inner, layer: _around(inner, layer), reversed(layers), end)


def _around(inner: Proceed, layer: Middleware) -> Proceed:
    return lambda step: layer(step, inner)


perform = compose(STEP_MIDDLEWARE, execute)
perform_chore = compose(INTERNAL_STEP_MIDDLEWARE, execute)
