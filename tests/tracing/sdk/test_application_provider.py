"""Tracing within an application that has its own OpenTelemetry set-up, signal handlers and web server."""

import signal
import subprocess
import sys
import textwrap

import pytest
import urllib3

from support.commands import python
from support.spans import select, total

HOST = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import SpanLimits, TracerProvider, sampling
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from checkrein import tracing
        trace.set_tracer_provider(provider := TracerProvider({options}))
        provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
        early = trace.get_tracer("early")
        tracing.init()
        early.start_span("outside").end()
        with tracing.task("support"), trace.get_tracer("late").start_as_current_span("chain"):
            chat = early.start_span("chat", attributes={{"gen_ai.usage.input_tokens": 7}})
            chat.set_attributes({{f"llm.input_messages.{{n}}.message.content": "hi" for n in range(300)}})
            chat.end()
        print(len(exporter.get_finished_spans()))
"""


@pytest.mark.parametrize(
    ("sampler", "exported", "stored"), [("sampling.ALWAYS_OFF", 0, 3), ("sampling.DEFAULT_OFF", 0, 3), ("", 4, 4)]
)
def test_a_task_is_complete_whatever_the_sampler_and_the_default_limit(sampler, exported, stored):
    done = python(HOST.format(options=sampler))
    assert (int(done.stdout), done.stderr) == (exported, "")
    assert (len(select("FROM spans")), total().input_tokens) == (stored, 7)


def test_a_limit_that_the_application_chose_is_warned_of_and_its_losses_are_counted():
    assert "limits a span to 50 attributes" in python(HOST.format(options="span_limits=SpanLimits(50)")).stderr
    assert select("SELECT name FROM spans WHERE truncated") == [{"name": "chat"}]


@pytest.mark.parametrize(("handler", "status"), [("signal.SIG_DFL", -signal.SIGTERM), ("lambda *_: os._exit(7)", 7)])
def test_sigterm_flushes_and_then_does_what_it_did_before(handler, status):
    source = f"""
        import os, signal, time
        from checkrein import tracing
        signal.signal(signal.SIGTERM, {handler})
        tracing.init()
        tracing.init()
        for _ in range(50):
            with tracing.task("support"):
                tracing.score("ok", 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
    """
    python(source, status=status)
    assert len(select("FROM traces JOIN scores USING (trace_id)")) == 50


WEB_APP = """
    import asyncio, contextlib, os, signal, socket, uvicorn
    from fastapi import FastAPI
    from fastapi.responses import StreamingResponse
    from opentelemetry import trace
    from checkrein import tracing

    @contextlib.asynccontextmanager
    async def lifespan(app):
        tracing.init()
        yield

    app, tracer = FastAPI(lifespan=lifespan), trace.get_tracer("model")

    def words():
        for word in "abc":
            tracer.start_span("step").end()
            yield word

    async def async_words():
        for word in "abc":
            await asyncio.sleep(0)
            tracer.start_span("step").end()
            yield word

    @app.get("/endpoint")
    @tracing.task("endpoint")
    def endpoint():
        return StreamingResponse(words())

    @app.get("/stream")
    async def stream():
        with tracing.task("stream") as task:
            return StreamingResponse(task.stream(async_words()))

    @app.get("/decorated")
    def decorated():
        return StreamingResponse(tracing.task("decorated")(words)())

    @app.get("/block")
    def block():
        def body():
            with tracing.task("block") as task:
                yield from words()
                tracing.score("ok", 1)
                task.output = "abc"
        return StreamingResponse(body())

    @app.get("/draining")
    async def draining():
        async def body():
            with tracing.task("draining") as task:
                os.kill(os.getpid(), signal.SIGTERM)
                await asyncio.sleep(0.3)
                async for word in async_words():
                    yield word
                task.output = "abc"
        return StreamingResponse(body())

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
"""


def test_a_task_stays_one_trace_through_a_streamed_response_even_while_the_server_stops():
    ways = ["endpoint", "stream", "decorated", "block", "draining"]
    command = [sys.executable, "-c", textwrap.dedent(WEB_APP)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as app:
        try:
            port = int(app.stdout.readline())
            assert [urllib3.request("GET", f"http://127.0.0.1:{port}/{way}").data for way in ways] == [b"abc"] * 5
            assert (app.communicate(timeout=60)[1], app.returncode) == ("", -signal.SIGTERM)
        finally:
            app.kill()
    found = select("SELECT agent, spans, output, status FROM traces WHERE agent NOTNULL ORDER BY start_time")
    assert [tuple(row.values()) for row in found] == [(way, 4, "abc", "completed") for way in ways]
    assert select("SELECT agent FROM traces JOIN scores USING (trace_id)") == [{"agent": "block"}]
