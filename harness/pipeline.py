"""The pipeline: the ordered lists of middleware that every model call and tool call passes through.

`Scope` calls the functions at the end of this module. The `middleware` package says how to add a middleware.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import cast

from ..tracing.span import Attributes
from .context.window import window
from .execute import delegate, execute
from .guards.enforcement import append_tool_results as append_tool_results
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
from .middleware.unfinished_replies import finish_side_call, finish_turn
from .models import ModelReply, ModelRequest
from .requests import Answer, Ask, Request, ToolRequest
from .run_mode import block_writes, play_recording, stand_in
from .scope import Scope
from .step import Middleware, Proceed, Step, TurnMiddleware

# Around each turn of the conversation, outermost first. These may change the request, and may take several steps.
TURN_MIDDLEWARE: list[TurnMiddleware] = [
    stop_after_handoff,
    start_prefetch,
    finish_turn,
    routing,  # no later middleware may take a step after the reply
    window,  # fits the messages to the context window, so no later middleware may add any
]

# Around each step, outermost first.
STEP_MIDDLEWARE: list[Middleware] = [
    # These see every step, even a recorded one, so a resume or a replay makes the same decisions as the first run.
    budget,
    detect_loops,
    track_uncertain_writes,
    delegate,
    # These may answer or refuse a step, so that it does not run.
    stand_in,
    play_recording,
    block_writes,
    journal,
    # These see only live steps.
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
    # These see each attempt of a live step, so a failed attempt gets its own span.
    rate_limit,
    use_prefetched,
    trace,
    text_protocol,
    step_timeout,
]

# For a tool that another framework calls. That framework has its own loop, limits and retries.
EXTERNAL_TOOL_MIDDLEWARE: list[Middleware] = [stand_in, play_recording, block_writes, approval, audit, trace]

# For `Scope.recorded` steps, which no limit stops.
INTERNAL_STEP_MIDDLEWARE: list[Middleware] = [meter, play_recording, journal, trace]


def compose(middleware: list[Middleware], innermost: Proceed) -> Proceed:
    """Return a function that passes a step through `middleware`, outermost first, and then to `innermost`."""

    def wrap(inner: Proceed, outer: Middleware) -> Proceed:
        return lambda step: outer(step, inner)

    return functools.reduce(wrap, reversed(middleware), innermost)


_perform = compose(STEP_MIDDLEWARE, execute)
_perform_internal = compose(INTERNAL_STEP_MIDDLEWARE, execute)


async def run_turn(scope: Scope, request: ModelRequest) -> ModelReply:
    """Get the model's next reply in the conversation, through the turn middleware. This may take several steps."""

    async def ask_once(request: ModelRequest) -> ModelReply:
        return cast(ModelReply, await run_step(scope, request))

    def wrap(inner: Ask, outer: TurnMiddleware) -> Ask:
        return lambda request: outer(scope, request, inner)

    innermost: Ask = ask_once
    return await functools.reduce(wrap, reversed(TURN_MIDDLEWARE), innermost)(request)


async def run_side_call(scope: Scope, request: ModelRequest) -> ModelReply:
    """Get a finished reply to a model call that is not part of the conversation."""

    async def ask_once(request: ModelRequest) -> ModelReply:
        return cast(ModelReply, await _perform(Step(request, scope, scope.next_path(), is_side_call=True)))

    return await finish_side_call(request, ask_once)


def run_step(scope: Scope, request: Request) -> Awaitable[Answer]:
    """Run one model or tool call through the step middleware.

    This is a plain function that returns an awaitable. The step's path (its position in the task) is therefore assigned
    at once, and does not depend on the order in which parallel steps are awaited.
    """
    return _perform(Step(request, scope, scope.next_path()))


def run_internal_step(scope: Scope, request: ToolRequest) -> Awaitable[Answer]:
    """Run the function of a `Scope.recorded` call as a step."""
    return _perform_internal(Step(request, scope, scope.next_path()))


async def run_embedding(
    scope: Scope,
    request: ModelRequest,
    send: Callable[[Attributes], Awaitable[Attributes]],
    *,
    retries: int,
    past_limits: bool,
) -> None:
    """Make an embedding call under the daily budget, retries and rate limits. It does not count as a step.

    `send` makes one attempt. It takes extra attributes for its span, and returns the attributes that price the call.
    With `past_limits`, the call is made and counted even if the daily budget is used up.
    """

    async def attempt(step: Step) -> Answer:
        step.notes.charge = await send(step.request.extra_attributes)
        return ModelReply({})

    middleware: list[Middleware] = [
        functools.partial(daily_budget, is_step=False, refuses=not past_limits),
        functools.partial(retry, times=retries),
        rate_limit,
    ]
    await compose(middleware, attempt)(Step(request, scope))
