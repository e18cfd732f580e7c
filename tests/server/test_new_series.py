"""Prometheus counts the value that a series first appears with."""

import json
import subprocess
import time

import pytest
import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from support.otlp import send
from support.outside import CHECKOUT, program
from support.server import Server, eventually
from support.spans import call, task

PRICES = "[prices.own]\ninput = 25000\noutput = 0\n"  # $25 a call


def spend(server, trace, agent):
    now = time.time_ns()
    send(server, task(trace, agent=agent, start=now), call(trace, model="own", start=now))


def counters(server, scraper, agent):
    """The distinct values of an agent's counters and histograms, once the store has been read again."""
    headers, asked = {"Accept": "text/plain;version=0.0.4", "User-Agent": scraper} if scraper else {}, time.time()

    def samples(headers):
        text = server.request("/metrics", headers=headers).data.decode()
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    eventually(lambda: any("counted_timestamp" in each.name and each.value > asked for each in samples({})))
    return {each.value for each in samples(headers) if each.labels.get("agent") == agent}


def test_each_scraper_gets_a_new_series_at_zero_once_and_old_series_unchanged(project):
    with Server(project / "host") as server:
        (server.folder / "checkrein.toml").write_text(PRICES)
        spend(server, 1, "old")
        assert all(25 in counters(server, scraper, "old") for scraper in ("a", "b"))

        spend(server, 2, "new")
        assert 25 in counters(server, None, "new")
        assert [counters(server, scraper, "new") for scraper in ("a", "b")] == [{0}, {0}]
        assert all(25 in counters(server, scraper, "new") for scraper in ("a", "b"))

        spend(server, 3, "newer")
        server.stop()
        server.start()
        assert counters(server, "a", "newer") == {0}
        assert all(25 in counters(server, "a", agent) for agent in ("old", "new", "newer"))


@pytest.mark.slow
def test_a_series_that_appears_at_25_dollars_fires_the_rule_in_a_real_prometheus(project):
    with Server(project / "host") as server:
        (server.folder / "checkrein.toml").write_text(PRICES)
        config = yaml.safe_load((CHECKOUT / "deploy/prometheus.yml").read_text())
        config |= {"rule_files": [str(CHECKOUT / "deploy/alerts.yml")], "global": {"evaluation_interval": "1s"}}
        targets = [{"targets": [f"127.0.0.1:{server.port}"]}]
        config["scrape_configs"][0] |= {"scrape_interval": "3s", "static_configs": targets}
        (project / "prometheus.yml").write_text(json.dumps(config))
        assert server.request("/metrics").status == 200  # the first count is slow, and a scrape could time out
        command = [program("prometheus"), "--storage.tsdb.path=series", "--web.listen-address=127.0.0.1:0"]
        with subprocess.Popen([*command, "--config.file=prometheus.yml"], stderr=subprocess.PIPE) as prometheus:
            try:
                listening = next(line for line in prometheus.stderr if b"Listening on" in line).decode()
                url = f"http://{listening.partition('address=')[2].split()[0]}/api/v1/query"

                def ask(query):
                    reply = urllib3.request("GET", url, fields={"query": query})
                    return reply.json()["data"]["result"] if reply.status == 200 else []

                eventually(lambda: ask("up == 1"))
                spend(server, 1, "support")
                send(server, call(2, model="nameless"))
                for name in ("CheckreinSpendIsHigh", "CheckreinCallsAreUnpriced"):
                    eventually(lambda name=name: ask(f'ALERTS{{alertname="{name}", alertstate="firing"}}'), 60)
                assert ask('{__name__=~"checkrein_.*(_total|_count|_sum|_bucket)", agent="support"} > 0')
                assert not ask(
                    "min_over_time(checkrein_tasks_total[1h]) > 0 or resets(checkrein_cost_usd_total[1h]) > 0"
                )
            finally:
                prometheus.kill()
