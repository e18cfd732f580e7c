"""What recording model calls costs in CPU, memory and disk: python benchmarks/recording.py

Each way of tracing runs in a new process that calls the `openai` package, whose transport answers from memory. CPU is
that of the whole process, so it includes storing the spans in a local workspace. A machine's speed drifts, so traced
and untraced blocks of calls alternate, and the figure is the median difference. Memory is compared with that of a
process that never imports checkrein.

For disk, the ingest benchmark's conversations are made as real calls, and compared with that benchmark's own spans.
"""

import argparse
import gzip
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import httpx2
import openai
import psutil

WAYS = ("untraced", "recorder", "openinference")
REQUEST_BYTES, STREAM_CHUNKS = 10_000, 50
BLOCK, STREAMED_BLOCK = 100, 20  # calls
Figures = dict[str, Any]


class Provider:
    """A client of the `openai` package that is answered with `message`."""

    def __init__(self) -> None:
        self.message: dict[str, Any] = {"role": "assistant", "content": "Your flight is confirmed. " * 10}
        self._random = random.Random(0)
        http_client = httpx2.Client(transport=httpx2.MockTransport(self._answer))
        self.create = openai.OpenAI(api_key="none", http_client=http_client).chat.completions.create

    def _answer(self, request: httpx2.Request) -> httpx2.Response:
        sent, received = len(request.content) // 4, len(json.dumps(self.message)) // 4
        usage = {
            "prompt_tokens": sent,
            "completion_tokens": received,
            "total_tokens": sent + received,
            "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
        }
        head = {
            "id": f"chatcmpl-{self._random.randbytes(15).hex()}",
            "created": int(time.time()),
            "model": "gpt-4.1-2025-04-14",
            "service_tier": "default",
            "system_fingerprint": "fp_3502f4eb73",
        }
        if b'"include_usage"' not in request.content:
            reason = "tool_calls" if self.message.get("tool_calls") else "stop"
            choice = {"index": 0, "message": self.message, "logprobs": None, "finish_reason": reason}
            body = json.dumps(head | {"object": "chat.completion", "choices": [choice], "usage": usage})
            return httpx2.Response(200, headers={"content-type": "application/json"}, content=iter([body.encode()]))
        deltas = [{"delta": {"role": "assistant", "content": "word "}}] * STREAM_CHUNKS
        chunks = [{"choices": [{"index": 0} | each]} for each in (*deltas, {"delta": {}, "finish_reason": "stop"})]
        events = (
            f"data: {json.dumps(head | each)}\n\n".encode() for each in (*chunks, {"choices": [], "usage": usage})
        )
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=events)


def start_tracing(way: str) -> Any:
    """Set up one of `WAYS`, and return the function that waits for its spans to be stored."""
    if way == "untraced":
        return lambda: True
    os.environ["CHECKREIN_RECORD_MODEL_CALLS"] = str(way == "recorder")
    from checkrein import tracing

    tracing.init(instrument="openai" if way == "openinference" else None)
    return tracing.flush


@contextmanager
def switched(way: str, is_on: bool) -> Iterator[None]:
    """Trace the block's calls in the given way and in no other, or not at all."""
    from opentelemetry.instrumentation.utils import suppress_instrumentation

    from checkrein.tracing.sdk.hooks import bypass_hooks

    with (
        nullcontext() if is_on else suppress_instrumentation(),
        nullcontext() if is_on and way == "recorder" else bypass_hooks(),
    ):
        yield


def measure_process(way: str, rounds: int) -> Figures:
    provider, flush, rng = Provider(), start_tracing(way), random.Random(0)
    words = ["flight", "booking", "refund", "the", "to", "seat", "baggage", "cancel", "please", "Oslo"]
    turns = [" ".join(rng.choices(words, k=400))[: REQUEST_BYTES // 10 - 30] for _ in range(10)]

    def cpu_ms_a_call(count: int, **options: Any) -> float:
        began = time.process_time()
        for number in range(count):
            messages = [{"role": ("assistant", "user")[n % 2], "content": text} for n, text in enumerate(turns)]
            messages[-1]["content"] += str(number)
            reply = provider.create(model="gpt-4.1", messages=messages, **options)
            for _ in reply if options else ():
                pass
        if not flush():
            raise SystemExit("Some spans were not stored.")
        return (time.process_time() - began) / count * 1000

    def on_and_off(count: int, options: dict[str, Any]) -> tuple[float, float]:
        with switched(way, True):
            on = cpu_ms_a_call(count, **options)
        with switched(way, False):
            return on, cpu_ms_a_call(count, **options)

    figures = {}
    stream = {"stream": True, "stream_options": {"include_usage": True}}
    for name, count, options in (("call", BLOCK, {}), ("streamed_call", STREAMED_BLOCK, stream)):
        cpu_ms_a_call(count, **options)  # warm-up
        if way != "untraced":
            pairs = [on_and_off(count, options) for _ in range(rounds)]
            figures[f"added_cpu_ms_a_{name}"] = round(statistics.median(on - off for on, off in pairs), 2)
            figures[f"untraced_cpu_ms_a_{name}"] = round(statistics.median(off for _, off in pairs), 2)
    return figures | {"mb": round(psutil.Process().memory_info().rss / 2**20, 1)}


def measure_disk(way: str) -> Figures:
    """Store the ingest benchmark's spans. Unless `way` is "untraced", each model call is made instead of copied."""
    from opentelemetry import trace
    from serving import BATCH, otlp_load

    from checkrein.core.backend import use
    from checkrein.tracing.ingest import decode_traces
    from checkrein.tracing.queries import CostQuery
    from checkrein.tracing.store import SpanWriter, Store

    totals = otlp_load.Totals()
    requests = otlp_load.requests(None, True, BATCH, 1, totals)
    spans = [span for body in requests for span in decode_traces(body, "protobuf").spans]
    calls = [span for span in spans if span.name.startswith("chat ")] if way != "untraced" else []
    use(SpanWriter).append([span for span in spans if not (calls and span.name.startswith("chat "))])
    if calls:
        provider, flush = Provider(), start_tracing(way)
        runs = [run["traj"] for run in json.loads(gzip.decompress(otlp_load.CORPUS.read_bytes()))]
        turns = [
            ({"messages": run[:n]}, turn) for run in runs for n, turn in enumerate(run) if turn["role"] == "assistant"
        ]
        for span, (history, provider.message) in zip(calls, turns, strict=True):
            ids = trace.SpanContext(int(span.trace_id, 16), int(span.parent_id, 16), False, trace.TraceFlags(1))
            with trace.use_span(trace.NonRecordingSpan(ids)):
                provider.create(model=span.attributes["gen_ai.request.model"], messages=[], extra_body=history)
        flush()
    use(Store).compact()
    if (counted := use(Store).cost(CostQuery()).total.llm_calls) != totals.llm_calls:
        raise SystemExit(f"{totals.llm_calls:,} calls were made, and the report counts {counted:,}.")
    return {"bytes_a_span": round(sum(path.stat().st_size for path in Path().glob("*/segments/*")) / totals.spans)}


def in_new_process(*arguments: str) -> Figures:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("CHECKREIN_", "OTEL_"))}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).resolve(), *arguments]
        variables["CHECKREIN_HOME"] = str(Path(folder, ".checkrein"))
        return dict(json.loads(subprocess.check_output(command, cwd=folder, env=variables)))


def measure(rounds: int) -> Figures:
    figures = {way: in_new_process(f"--process={way}", f"--rounds={rounds}") for way in WAYS}
    for way in WAYS[1:]:
        figures[way]["added_mb"] = round(figures[way]["mb"] - figures["untraced"]["mb"], 1)
    figures["ingest_benchmark"] = in_new_process("--disk=untraced")
    figures["recorder"] |= in_new_process("--disk=recorder")
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="pairs of blocks")
    parser.add_argument("--process", choices=WAYS, help="measure only this way's CPU and memory, in this process")
    parser.add_argument(
        "--disk", choices=("untraced", "recorder"), help="measure only this way's disk, in this process"
    )
    given = parser.parse_args()
    if given.process:
        print(json.dumps(measure_process(given.process, given.rounds)))
    else:
        print(json.dumps(measure_disk(given.disk) if given.disk else measure(given.rounds), indent=2))
