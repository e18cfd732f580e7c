"""Middleware: the features that wrap every model call and tool call, such as limits, retries, caching and tracing.

There are two kinds. Step middleware wraps one call, and is a function `async def name(step: Step, proceed: Proceed) ->
Answer`. It may change the step, call `proceed` any number of times, or answer by itself with `spans.answer_with`. Turn
middleware wraps a whole turn of the conversation, and is a function `async def name(scope: Scope, request:
ModelRequest, ask: Ask) -> ModelReply`.

To add a middleware, write it in a module here (`retries.py` is a short example) and insert it in a list in
`harness/pipeline.py`, whose comments explain the order. Keep state between steps in `scope.state(...)`. If the
middleware also runs for steps that are answered from a recording, it must get any value that can vary between runs
through `scope.recorded`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
