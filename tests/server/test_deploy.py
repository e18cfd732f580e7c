"""The files in deploy/, with a real promtool and a real Prometheus."""

import itertools
import json
import re
import subprocess
import time

import pytest
import urllib3
import yaml

from checkrein.core.backend import use
from checkrein.rollouts import RolloutPlan, Rollouts
from support.hosting import name_targets
from support.otlp import send
from support.outside import CHECKOUT, program
from support.server import Server, eventually
from support.spans import call, task, tool_call
from support.traffic import register

DEPLOY = CHECKOUT / "deploy"
RULES = [rule for group in yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"] for rule in group["rules"]]


def roll_back_and_start_another():
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan())
    use(Rollouts).rollback("support")
    use(Rollouts).start("support@1.1.0", RolloutPlan(mode="shadow"))
    use(Rollouts).check("support")


def test_promtool_passes_the_rules_and_each_is_seen_to_fire():
    for command in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        done = subprocess.run([program("promtool"), *command], cwd=DEPLOY, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    tests = yaml.safe_load((DEPLOY / "alerts.test.yml").read_text())["tests"]
    fired = {each["alertname"] for test in tests for each in test["alert_rule_test"] if each.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in RULES}


def test_metrics_hold_each_rollouts_state_and_no_unknown_spend(server, monkeypatch):
    server.connect(monkeypatch)
    roll_back_and_start_another()
    lines = server.request("/metrics", scope="read").data.decode().splitlines()
    assert sorted(line for line in lines if re.match("checkrein_rollout_state.* 1.0", line)) == [
        f'checkrein_rollout_state{{candidate="1.1.0",mode="{mode}",prompt="support",state="{state}"}} 1.0'
        for mode, state in (("canary", "rolled_back"), ("shadow", "running"))
    ]
    assert not any(line.startswith("checkrein_rollout_spent_usd") for line in lines)


@pytest.mark.slow
def test_prometheus_raises_a_rollback_and_answers_every_query_of_the_dashboard(project, monkeypatch):
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    variables = {"$agent": ".*", "$__rate_interval": "10m", "$__range": "1h"}
    queries = [re.sub(r"\$\w+", lambda v: variables[v[0]], t["expr"]) for panel in panels for t in panel["targets"]]
    with Server(project / "host") as server:
        name_targets(server.folder, "support")
        server.connect(monkeypatch)
        roll_back_and_start_another()
        config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
        config |= {"rule_files": [str(DEPLOY / "alerts.yml")], "global": {"evaluation_interval": "2s"}}
        targets = [{"targets": [f"127.0.0.1:{server.port}"]}]
        config["scrape_configs"][0] |= {"scrape_interval": "3s", "static_configs": targets}
        (project / "prometheus.yml").write_text(json.dumps(config))
        command = [program("prometheus"), "--storage.tsdb.path=series", "--web.listen-address=127.0.0.1:0"]
        with subprocess.Popen([*command, "--config.file=prometheus.yml"], stderr=subprocess.PIPE) as prometheus:
            try:
                listening = next(line for line in prometheus.stderr if b"Listening on" in line).decode()
                url, numbers = f"http://{listening.partition('address=')[2].split()[0]}/api/v1", itertools.count(1)

                def ask(query):
                    reply = urllib3.request("GET", f"{url}/query", fields={"query": query})
                    assert reply.status in (200, 503), reply.data
                    found = reply.json()["data"]["result"] if reply.status == 200 else []
                    return [each["metric"] for each in found if each["value"][1] != "NaN"]

                def all_have_data():
                    send(server, task(number := next(numbers)), call(number), tool_call(number, 3, "refund"))
                    time.sleep(1)
                    return all(map(ask, queries))

                eventually(all_have_data)
                (alert,) = eventually(lambda: ask('ALERTS{alertname="CheckreinRolledBack", alertstate="firing"}'))
                assert (alert["prompt"], alert["candidate"], alert["mode"]) == ("support", "1.1.0", "canary")
                assert server.request("/v1/traces", b"{").status == 400
                for name in {name for rule in RULES for name in re.findall(r"checkrein_\w+", rule["expr"])}:
                    eventually(lambda name=name: ask(name))
            finally:
                prometheus.kill()
