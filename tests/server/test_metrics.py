import json
import subprocess
import time

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from checkrein.server import MAX_DAILY_LABEL_SETS
from checkrein.tracing import names
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.store import Store
from support.otlp import send
from support.outside import program
from support.server import Server, eventually
from support.spans import NOON, SECOND, call, span, task, tool_call, trace_id


def scrape(server):
    """Return a function that sums the samples of a name with some labels, or is None where there are none."""
    asked = time.time()

    def counted_since():
        text = server.request("/metrics", scope="read").data.decode()
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        return samples if any("counted_timestamp" in s.name and s.value > asked for s in samples) else None

    samples = eventually(counted_since)

    def figure(name, **labels):
        values = [s.value for s in samples if s.name == f"checkrein_{name}" and labels.items() <= s.labels.items()]
        return sum(values) if values else None

    figure.samples = samples
    return figure


def test_tasks_errors_latency_tokens_and_cost_by_agent_version_and_model(server):
    (server.folder / "checkrein.toml").write_text("[prices.own]\ninput = 1000\noutput = 10000\n")
    version = {names.PROMPT_NAME: "support", names.PROMPT_VERSION: "1.2.0"}
    send(server, task(1, version), call(1, model="own"), tool_call(1, 3, "refund", status_code=2))
    send(server, task(2, agent='a "b"\n', status_code=2, seconds=45), call(2, model="nameless"))
    figure = scrape(server)
    support = {"agent": "support", "version": "support@1.2.0", "purpose": "production"}
    assert [figure("tasks_total", status=status, **support) for status in ("completed", "failed")] == [1, 0]
    assert figure("tasks_total", agent='a "b"\n', status="failed") == 1
    assert figure("tool_calls_total", status="failed", **support) == 1
    assert [figure("task_duration_seconds_bucket", le=le) for le in ("5.0", "10.0", "60.0", "+Inf")] == [0, 1, 2, 2]
    assert (figure("task_duration_seconds_sum"), figure("model_call_duration_seconds_count")) == (54, 2)
    assert (figure("input_tokens_total", model="own", **support), figure("output_tokens_total")) == (1000, 200)
    assert (figure("cost_usd_total", model="own"), figure("unpriced_calls_total", model="own")) == (2, 0)
    assert (figure("cost_usd_total", model="nameless"), figure("unpriced_calls_total", model="nameless")) == (None, 1)
    assert figure("otlp_records_total", signal="traces", outcome="kept") >= 5


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (1, 0, 2)])
def test_tokens_count_once_whatever_arrives_between_scrapes(server, order):
    spans = [task(1, {names.INPUT_TOKENS: 3000}), call(1, 2, tokens=(1000, 1)), call(1, 3, tokens=(2000, 1))]
    seen = []
    for index in (*order, order[0]):
        send(server, spans[index])
        figure = scrape(server)
        seen.append(figure("input_tokens_total"))
    assert (seen, seen[-1], figure("tasks_total")) == (sorted(seen), 3000, 1)


def test_a_running_trace_waits_for_the_root_that_names_its_agent(server):
    send(server, call(1, start=time.time_ns()))
    assert scrape(server)("input_tokens_total") is None
    send(server, task(1, start=time.time_ns()))
    assert scrape(server)("input_tokens_total", agent="support") == 1000


def test_counters_keep_rising_after_old_traces_are_deleted(server):
    send(server, task(1), call(1))
    assert scrape(server)("input_tokens_total") == 1000
    assert Store(server.workspace).prune(PruneRequest(trace_ids=[trace_id(1)])).spans == 2
    send(server, task(2, start=time.time_ns()), call(2, tokens=(7, 1), start=time.time_ns()))
    assert scrape(server)("input_tokens_total") == 1007


def test_work_after_a_deletion_counts_at_once_on_the_same_day(server):
    send(server, *(each for n in (1, 2, 3) for each in (task(n), call(n))))
    assert scrape(server)("input_tokens_total") == 3000
    Store(server.workspace).prune(PruneRequest(trace_ids=[trace_id(1), trace_id(2)]))
    assert scrape(server)("input_tokens_total") == 3000
    send(server, task(4), call(4, tokens=(7, 1)))
    figure = scrape(server)
    assert (figure("input_tokens_total"), figure("tasks_total")) == (3007, 4)


def test_health_checks_that_format_1_counted_as_tasks_do_not_hide_new_tasks(server):
    with server.workspace.catalog.write() as db:
        row = (NOON // (86_400 * SECOND), "task", json.dumps(["", "", "", "production"]), "completed", 500)
        db.execute("INSERT INTO tallies VALUES (?, ?, ?, ?, ?)", row)
    send(server, task(1), span(2, 1, name="GET /healthz"))
    figure = scrape(server)
    assert (figure("tasks_total", agent="support"), figure("tasks_total", agent="")) == (1, 500)


def test_label_values_are_bounded_and_nothing_is_left_out(server):
    for start in (1, 241):
        send(server, *(task(number, agent=f"{number}-" + "x" * 500) for number in range(start, start + 240)))
        figure = scrape(server)
    agents = {sample.labels["agent"] for sample in figure.samples if "agent" in sample.labels}
    assert (len(agents), max(map(len, agents))) == (MAX_DAILY_LABEL_SETS + 1, 100)
    assert (figure("tasks_total"), figure("tasks_total", agent="(other)")) == (480, 480 - MAX_DAILY_LABEL_SETS)


def test_promtool_accepts_the_metrics(server):
    send(server, task(1), call(1), tool_call(1, 3, "refund"))
    assert scrape(server)("tasks_total") == 1
    text = server.request("/metrics").data
    checked = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


@pytest.mark.slow
def test_a_real_prometheus_scrapes_with_a_read_key(project):
    with Server(project / "host", keys=True) as server:
        send(server, task(1), call(1))
        job = {
            "job_name": "checkrein",
            "scrape_interval": "3s",
            "authorization": {"credentials": server.keys["read"]},
            "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}],
        }
        (project / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=series"]
        with subprocess.Popen([*command, "--web.listen-address=127.0.0.1:0"], stderr=subprocess.PIPE) as prometheus:
            try:
                listening = next(line for line in prometheus.stderr if b"Listening on" in line).decode()
                address = listening.partition("address=")[2].split()[0]

                def tokens():
                    reply = urllib3.request("GET", f"http://{address}/api/v1/query?query=checkrein_input_tokens_total")
                    return reply.status == 200 and reply.json()["data"]["result"]

                assert [(s["metric"]["agent"], s["value"][1]) for s in eventually(tokens)] == [("support", "1000")]
            finally:
                prometheus.kill()
