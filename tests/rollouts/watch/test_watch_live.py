"""A watch with real processes: a plain OpenTelemetry SDK, a server or the background controller, and a webhook."""

import contextlib
import json

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from checkrein.core.backend import use
from checkrein.rollouts import Rollouts, controller
from support.commands import checkrein, python
from support.hosts import OtherHost
from support.server import Server, eventually

pytestmark = pytest.mark.slow

WATCH = ("rollout", "watch", "support", "--baseline", "1.4.0", "--candidate", "1.5.0", "--since", "1h")
# Two pods behind a random split. The tasks are dated half an hour ago, so that their window has passed.
PODS = """
    import random, sys, time
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace import StatusCode

    pods = {}
    for version in ("1.4.0", "1.5.0"):
        pods[version] = TracerProvider(resource=Resource.create({"service.version": version}))
        pods[version].add_span_processor(BatchSpanProcessor(OTLPSpanExporter(sys.argv[1] + "/v1/traces")))
    chance, began = random.Random(0), time.time_ns() - 1800 * 10**9
    for number in range(200):
        version, start = chance.choice(list(pods)), began + number * 10**9
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support", "user.id": f"u{number}"}
        span = pods[version].get_tracer("shop").start_span("invoke_agent", attributes=attributes, start_time=start)
        if chance.random() < (0.6 if version == "1.5.0" else 0.05):
            span.set_status(StatusCode.ERROR)
        span.end(start + 10**9)
"""
WORSE = "[checkrein] support@1.5.0: Worse. The candidate is worse: the share of failed tasks rose"


def announced(webhook):
    return [json.loads(body)["text"] for body in webhook.requests]


def test_a_servers_verdict_reaches_the_webhook_and_the_metrics(tmp_path, monkeypatch):
    with OtherHost() as webhook, Server(tmp_path / "server", env={"CHECKREIN_ALERTS__WEBHOOK": webhook.url}) as server:
        server.connect(monkeypatch)
        python(PODS, server.url)
        checkrein(*WATCH)
        eventually(lambda: any(text.startswith(WORSE) for text in announced(webhook)))
        families = text_string_to_metric_families(server.request("/metrics").data.decode())
        samples = [each for family in families for each in family.samples if each.labels.get("mode") == "watch"]
    values = {(each.name, each.labels.get("state") or each.labels.get("guard")): each.value for each in samples}
    states = {state: value for (name, state), value in values.items() if name == "checkrein_rollout_state"}
    assert states == {"running": 0, "safe": 0, "worse": 1, "finished": 0}
    assert values["checkrein_rollout_harm_evidence", "failures"] > 1
    assert ("checkrein_rollout_share", None) not in values  # unknown, not 0


def test_with_no_server_a_background_controller_gives_the_verdict_and_exits(project, monkeypatch):
    def controllers():
        wanted = [controller.__name__, str(project), str(project / ".checkrein")]
        return [each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[-3:] == wanted]

    with Server(project) as server:
        python(PODS, server.url)
    monkeypatch.delenv("CHECKREIN_ROLLOUTS__AUTO_CONTROL")
    with OtherHost() as webhook:
        monkeypatch.setenv("CHECKREIN_ALERTS__WEBHOOK", webhook.url)
        try:
            checkrein(*WATCH)
            eventually(lambda: any(text.startswith(WORSE) for text in announced(webhook)))
            eventually(lambda: not controllers())
        finally:
            for process in controllers():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    assert use(Rollouts).status("support").rollout.state == "worse"
