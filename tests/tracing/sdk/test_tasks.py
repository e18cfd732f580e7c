import asyncio
import os
import socket
import threading

import pytest

from checkrein import tracing
from checkrein.core.errors import CheckreinError, UnavailableError
from checkrein.tracing.sdk import Outbox
from checkrein.tracing.store import load_trace
from support.collector import collector
from support.commands import python
from support.spans import select

ONE_TASK = """
    from checkrein import tracing
    with tracing.task("support", input="hi") as task:
        task.output = "done"
    print(task.output)
"""


def stored(query):
    assert tracing.flush()
    return [tuple(row.values()) for row in select(query)]


def test_a_nested_task_is_a_step_that_inherits():
    with tracing.task("outer", input={"q": 1}, user="u7", metadata={"tenant": "acme"}) as outer:
        with pytest.raises(KeyError), tracing.task("inner"):
            tracing.score("resolved", True)
            raise KeyError("x")
        outer.output = "done"
    assert stored("SELECT agent, \"user\", metadata->>'tenant', error FROM spans ORDER BY start_ns") == [
        ("outer", "u7", "acme", None),
        ("inner", "u7", "acme", "KeyError: 'x'"),
    ]
    trace = load_trace(outer.trace_id)
    assert (trace.status, trace.input, trace.output, trace.scores) == ("completed", {"q": 1}, "done", {"resolved": 1})


def test_the_decorator_records_every_kind_of_function():
    @tracing.task("1 sync")
    def plain(text):
        return text.upper()

    @tracing.task("2 async")
    async def awaited(text):
        return text * 2

    @tracing.task("3 generator")
    def generated(text):
        yield from text

    @tracing.task("4 async generator")
    async def streamed(text):
        for letter in text:
            yield letter

    async def both():
        return await awaited("ab"), [letter async for letter in streamed("ab")]

    left = generated("xy")
    assert (next(left), plain("ab"), list(generated("ab"))) == ("x", "AB", ["a", "b"])
    assert asyncio.run(both()) == ("abab", ["a", "b"])
    left.close()
    assert stored("SELECT input, output, status FROM traces ORDER BY agent, input") == [
        ("ab", "AB", "completed"),
        ("ab", "abab", "completed"),
        ("ab", "ab", "completed"),
        ("xy", "x", "stopped"),
        ("ab", "ab", "completed"),
    ]


def test_the_decorator_takes_the_ids_of_the_user_and_the_conversation_from_the_arguments():
    @tracing.task("support")
    def answer(question, user=None, conversation=None):
        return question

    answer("a", "u7", conversation=9)
    answer("b", user={"name": "no id"})
    answer("c")
    assert stored('SELECT output, "user", conversation FROM traces ORDER BY output') == [
        ("a", "u7", "9"),
        ("b", None, None),
        ("c", None, None),
    ]


@pytest.mark.parametrize("host", ["", "trace.set_tracer_provider(TracerProvider())"])
def test_init_records_other_instrumentations_and_links_a_task_to_the_current_span(host):
    python(f"""
        import sys
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from checkrein import tracing
        {host}
        tracing.init()
        tracing.init()
        tracer = trace.get_tracer("web")
        with tracer.start_as_current_span("request"), tracing.task("support", user="u7"):
            tracer.start_span("query").end()
        assert tracing.flush() and not {{"duckdb", "pandas", "scipy", "streamlit"}} & set(sys.modules)
    """)
    request, task, query = select("SELECT *, links->>'$[0].span_id' AS link FROM spans ORDER BY start_ns")
    assert request["trace_id"] != task["trace_id"] == query["trace_id"]
    assert (task["link"], query["parent_id"], query["user"]) == (request["span_id"], task["span_id"], "u7")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_children_lose_and_duplicate_no_span(method, project):
    (project / "job.py").write_text(
        "from checkrein import tracing\n@tracing.task('job')\ndef work(n):\n    tracing.score('n', n)\n"
    )
    python(f"""
        import multiprocessing, job
        job.work(0)
        children = [multiprocessing.get_context("{method}").Process(target=job.work, args=(n,)) for n in (1, 2)]
        for child in children:
            child.start()
        for child in children:
            child.join()
    """)
    assert stored("SELECT input, value FROM spans JOIN scores USING (trace_id) ORDER BY 1") == [
        (str(n), n) for n in range(3)
    ]


def test_a_collector_gets_a_copy(monkeypatch):
    with collector(monkeypatch) as received:
        python(ONE_TASK)
    assert stored("SELECT span_id FROM spans") == [tuple(span.span_id.hex() for span in received)]


@pytest.mark.slow
def test_a_dead_collector_loses_no_local_span_and_lets_the_process_exit(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "dropped 1 spans for the OTLP endpoint" in python(ONE_TASK).stderr
    assert stored("SELECT output FROM traces") == [("done",)]


@pytest.mark.slow
def test_an_unwritable_workspace_never_fails_the_task(project, monkeypatch):
    (project / "file").touch()
    monkeypatch.setenv("CHECKREIN_HOME", os.fspath(project / "file" / "home"))
    done = python(ONE_TASK + "    print(tracing.flush())")
    assert done.stdout.split() == ["done", "False"]
    assert "dropped 1 spans" in done.stderr and "Traceback" not in done.stderr


def test_a_flush_waits_for_a_recovered_receiver_however_slow_it_is(monkeypatch):
    monkeypatch.setattr("checkrein.tracing.sdk.outbox.EXIT_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr("checkrein.tracing.sdk.outbox.MAX_PAUSE_SECONDS", 0)
    faults, answered = [UnavailableError("down")], threading.Event()

    def send(batch):
        if faults:
            raise faults.pop()
        answered.wait(100)

    outbox = Outbox("things", send)
    outbox.put(1)
    assert not outbox.flush()
    threading.Timer(0.1, answered.set).start()
    assert outbox.flush(receiver_recovered=True)


def test_a_flush_reports_what_was_dropped_before_it():
    def refuse(batch):
        raise ValueError("no")

    outbox = Outbox("things", refuse)
    outbox.put(1)
    while not outbox.dropped:
        threading.Event().wait(0.01)
    assert [outbox.flush(), outbox.flush()] == [False, True]


@pytest.mark.slow
def test_a_burst_and_a_normal_exit_lose_no_span():
    python("""
        from opentelemetry import trace
        from checkrein import tracing
        tracing.init()
        tracer = trace.get_tracer("burst")
        for _ in range(1_000):
            with tracing.task("burst"):
                for _ in range(99):
                    tracer.start_span("step").end()
    """)
    assert stored("SELECT count(*), count(DISTINCT trace_id) FROM spans") == [(100_000, 1_000)]


def test_the_decorator_without_a_name_says_how_to_write_it():
    with pytest.raises(CheckreinError, match=r'@tracing\.task\("NAME"\)'):
        tracing.task(lambda question: question)
