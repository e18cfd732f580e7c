"""Middleware: the features that wrap every model call and tool call, such as limits, retries, caching and tracing.

Step middleware is a function `async def name(step: Step, proceed: Proceed) -> Answer`. It may change the step, call
`proceed` any number of times, or answer by itself with `spans.answer_with`. Turn middleware is a function
`async def name(scope: Scope, request: ModelRequest, ask: Ask) -> ModelReply`, around a whole turn of the conversation.

To add one, write it in a module here (`retries.py` is a short example) and insert it in a list in
`harness/pipeline.py`, whose comments explain the order. Keep state between steps in `scope.state(...)`. Anything that
may vary between runs must go through `scope.recorded`, unless the middleware sees only live steps.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
