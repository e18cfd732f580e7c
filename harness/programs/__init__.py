"""Program targets: agents in any language, which checkrein runs as a command or reaches at an HTTP address.

| module          | job                                                                               |
| --------------- | --------------------------------------------------------------------------------- |
| `base`          | `ProgramTarget`: the JSON that a program gets, and the span of each request.      |
| `command`       | `CommandTarget`: the command's arguments and environment.                         |
| `process`       | Runs a process in a group of its own, with a limit on its output.                 |
| `http_target`   | `HttpTarget`: the request, and the wait for spans that arrive after the reply.    |
| `loopback`      | The local server that serves `recorder` and `span_receiver` at secret paths.      |
| `recorder`      | The proxy that passes a command's model calls through the HTTP hooks' handlers.   |
| `span_receiver` | The OTLP endpoint, which adds a program's own spans to the task's trace.          |
| `tool_spans`    | Builds the spans of a command's tool calls from its model calls.                  |
| `errors`        | `ProgramError`, whose message is taken from what a failed program wrote.          |
| `loading`       | `load_program`, which reads `cmd:COMMAND` or a URL.                               |

`replays.commands` replays a command.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
