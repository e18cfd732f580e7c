"""What the eval runner adds to the time that the model takes: python benchmarks/runner.py

The model is a process of its own on loopback, and is called through the `openai` package.
"""

import argparse
import asyncio
import json
import math
import multiprocessing
import os
import socket
import tempfile
import time
from contextlib import suppress

from checkrein.evals import evaluate
from checkrein.harness import Agent, OpenAIModel

REPLY = json.dumps(
    {
        "id": "reply",
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "yes"}}],
        "usage": {"prompt_tokens": 20, "completion_tokens": 1},
    }
).encode()
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(REPLY)


def serve(listener: socket.socket, seconds: float) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                await asyncio.sleep(seconds)
                writer.write(HEAD + REPLY)

    async def listen() -> None:
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    asyncio.run(listen())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=0.5, help="that the model takes")
    options = parser.parse_args()
    cases = [{"id": number, "input": f"Is {number} a number?", "expected": "yes"} for number in range(options.cases)]
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as home:
        multiprocessing.Process(target=serve, args=(listener, options.seconds), daemon=True).start()
        os.environ["CHECKREIN_HOME"] = home
        model = OpenAIModel("gpt-4o-mini", base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", api_key="none")
        agent = Agent("bench", instructions="Answer yes or no.", model=model)
        began = time.perf_counter()
        evaluate(agent, cases[:1])
        print(f"One case, with the libraries' first loading: {time.perf_counter() - began:.1f} s")
        began, cpu_began = time.perf_counter(), time.process_time()
        run = evaluate(agent, cases, concurrency=options.concurrency)
        wall, cpu = time.perf_counter() - began, time.process_time() - cpu_began
    if (right := sum(trial.score("exact") == 1 for trial in run.trials)) != options.cases:
        raise SystemExit(f"Only {right} of {options.cases} cases passed.")
    ideal = math.ceil(options.cases / options.concurrency) * options.seconds
    print(f"{options.cases:,} cases: {wall:.1f} s, {wall / ideal - 1:.1%} over the ideal {ideal:.1f} s")
    print(f"CPU: {cpu / options.cases * 1000:.1f} ms a case, the model's client and the storing of traces included")


if __name__ == "__main__":
    main()
