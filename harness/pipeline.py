"""The one function that every model call and tool call goes through. Each feature is a layer around it."""

import functools

from .context.window import window
from .execute import delegate, execute
from .middleware.cache import cache
from .middleware.daily_budget import daily_budget
from .middleware.handoff import stop_after_handoff
from .middleware.journal import at_most_once, journal, track_uncertain_writes
from .middleware.limits import budget, meter, step_timeout, task_timeout
from .middleware.loop_detection import detect_loops
from .middleware.permissions import allow_list, approval, audit
from .middleware.prefetch import start_prefetch, use_prefetched
from .middleware.rate_limits import rate_limit
from .middleware.retries import drop_stale_thinking, fallback, retry
from .middleware.routing import routing
from .middleware.spans import trace
from .middleware.text_protocol import text_protocol
from .middleware.unfinished_replies import finish_turn
from .run_mode import block_writes, play_recording, stand_in
from .step import Middleware, Proceed, TurnMiddleware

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
