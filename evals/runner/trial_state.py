"""The user's `setup`, which gives each trial state of its own."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from ...core.errors import CheckreinError
from ...core.targets import load_target
from ..dataset import Case

Setup = Callable[[Case], Any]


def setup_named(ref: Setup | str) -> Setup:
    """A generator function needs no decorator, as a pytest fixture does not."""
    setup: Setup = load_target(ref) if isinstance(ref, str) else ref
    try:
        inspect.signature(setup).bind("case")
    except TypeError as error:
        raise CheckreinError(
            f"The setup {getattr(setup, '__name__', ref)} cannot be called with a case ({error}). "
            "Write it as `def setup(case):`, and let it yield the trial's deps."
        ) from error
    if inspect.isasyncgenfunction(setup):
        return asynccontextmanager(setup)
    return contextmanager(setup) if inspect.isgeneratorfunction(setup) else setup


async def enter_setup(setup: Setup, case: Case, stack: AsyncExitStack) -> Any:
    """The trial's deps. Sync code begins and ends on one thread of its own, so that it holds up no other trial."""
    thread, context = ThreadPoolExecutor(1), contextvars.copy_context()
    stack.callback(thread.shutdown, wait=False)

    async def aside(function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.wrap_future(thread.submit(context.run, function, *arguments))

    made = await aside(setup, case)
    if inspect.isawaitable(made):
        return await made
    if isinstance(made, AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    if not hasattr(made, "__enter__"):
        return made
    deps = await aside(made.__enter__)
    stack.push_async_callback(aside, made.__exit__, None, None, None)
    for variable, value in context.items():  # what the setup set holds for the rest of its trial
        variable.set(value)
    return deps
