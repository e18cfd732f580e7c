"""Imports a framework, and then uses the parts of checkrein that depend on packages that frameworks limit.

usage: python smoke.py MODULE
"""

import importlib
import json
import os
import subprocess
import sys
from urllib.request import urlopen

CHECKREIN = sys.executable, "-c", "from checkrein.cli.main import main; main()"


def send_spans(url, grpc_url):
    os.environ["CHECKREIN_URL"] = url
    importlib.import_module(sys.argv[1])

    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    from checkrein import tracing
    from checkrein.harness import Agent, ScriptedModel, tool

    @tool(effect="read")
    def weather(city: str) -> str:
        """Tell the weather in a city."""
        return "Rain"

    tracing.init()
    assert (
        Agent("by-http", instructions="Be brief.", model=ScriptedModel(["Hi"]), tools=[weather]).run("Hi").output
        == "Hi"
    )
    tracing.flush()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(grpc_url)))
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "by-grpc"}
    provider.get_tracer("smoke").start_span("invoke_agent", attributes=agent).end()


def main():
    command = *CHECKREIN, "serve", "--json", "--port=0", "--grpc-port=0", "--no-dashboard"
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            listening = json.loads(server.stdout.readline())
            send_spans(listening["url"], listening["grpc_url"])
            table = subprocess.check_output([*CHECKREIN, "traces"], text=True)
            assert "by-http" in table and "by-grpc" in table, table
            assert json.load(urlopen(listening["url"] + "/v1/openapi.json"))["paths"]
        finally:
            server.kill()
    importlib.import_module("checkrein.dashboard.app")


if __name__ == "__main__":
    main()
