"""Projects on a real `checkrein serve`."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from checkrein.core.keys import Keys
from checkrein.core.wire import PROJECT_HEADER
from checkrein.tracing import names
from checkrein.tracing.clickhouse import ClickHouseClient
from checkrein.tracing.store import load_trace
from support.commands import CHECKREIN
from support.disk import files_holding
from support.hosting import name_targets, obedient, working
from support.in_process import checkrein, checkrein_json
from support.judging import grade
from support.otlp import as_json, as_message, send, send_by_grpc
from support.projects import create_project, create_server_wide_key, on_host
from support.server import Server, eventually
from support.spans import call, select, task, trace_id


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A server that requires no keys, so that anything which lost its project would land in the default one."""
    with Server(tmp_path_factory.mktemp("projects"), env={"CHECKREIN_STORE": ""}) as server:
        yield server


def tokens(server):
    return server.request("/v1/cost").json()["total"]["input_tokens"]


def metric(server, name, **labels):
    samples = (
        s for each in text_string_to_metric_families(server.request("/metrics").data.decode()) for s in each.samples
    )
    return sum(s.value for s in samples if s.name == f"checkrein_{name}" and labels.items() <= s.labels.items())


def test_the_key_picks_the_project_for_otlp_remote_mode_and_metrics(host, monkeypatch):
    shop, lab = create_project(host, "web-shop"), create_project(host, "lab")
    (lab.workspace.project / "checkrein.toml").write_text("[privacy]\ncapture_content = false")
    send(shop, task(1, {names.INPUT: "hello"}), call(1, tokens=(5, 1)))
    send_by_grpc(lab, as_message(task(1, {names.INPUT: "hello"}), call(1, tokens=(7, 1)), call(1, 3, tokens=(4, 1))))
    assert [tokens(each) for each in (host, shop, lab)] == [None, 5, 11]
    assert [metric(each, "input_tokens_total") for each in (host, shop, lab)] == [0, 5, 11]
    assert [metric(each, "otlp_records_total") for each in (host, shop, lab)] == [0, 2, 3]
    for seen, stored in ((shop, "hello"), (lab, None)):
        seen.connect(monkeypatch)
        assert select("SELECT input FROM traces") == [{"input": stored}]
    assert checkrein_json("--project", "lab", "cost")["total"]["input_tokens"] == 11
    assert "belongs to the project lab" in checkrein("--project", "web-shop", "cost", status=2).stderr


def test_a_server_without_keys_still_needs_them_for_its_other_projects(host):
    shop = create_project(host, "guarded")
    assert host.request("/v1/cost", headers={PROJECT_HEADER: "guarded"}).status == 403
    assert host.request("/api/Projects/existing", {}).status == 403
    assert shop.request("/v1/cost", scope="ingest").status == 403
    Keys(shop.workspace).revoke("ingest")
    assert shop.request("/v1/traces", as_json(call(1)), scope="ingest").status == 401
    with pytest.raises(grpc.RpcError, match="unknown or revoked"):
        send_by_grpc(shop, as_message(call(1)), "ingest")
    assert (tokens(host), tokens(shop)) == (None, None)


def test_only_a_server_wide_key_manages_projects_and_only_the_host_makes_one(host, monkeypatch, project):
    create_project(host, "other").connect(monkeypatch)
    for command in (["list"], ["cost"], ["create", "a"], ["backup", project / "b"], ["delete", "other", "--yes"]):
        assert "needs a server-wide key" in checkrein("projects", *command, status=2).stderr
    assert "belongs to the project other" in checkrein("keys", "create", "--project", "default", status=2).stderr
    assert checkrein_json("keys", "create")["project"] == "other"

    monkeypatch.setenv("CHECKREIN_API_KEY", create_server_wide_key(host))
    assert "on the host" in checkrein("keys", "create", "--server-wide", status=2).stderr
    checkrein("projects", "create", "made")
    assert checkrein_json("keys", "create", "--project", "made")["key"].endswith("_made")
    assert {"default", "other", "made"} <= checkrein_json("projects", "cost")["projects"].keys()
    assert "absolute path" in checkrein("projects", "backup", "copies", "made", status=2).stderr
    checkrein("projects", "backup", project / "copies", "made")
    assert (project / "copies" / "made" / "catalog.sqlite").exists()
    checkrein("projects", "delete", "made", "--yes")
    assert "made" not in [each["name"] for each in checkrein_json("projects", "list")]


def test_deleting_a_project_under_load_leaves_nothing_and_disturbs_no_other(host):
    doomed, kept, sending = create_project(host, "doomed"), create_project(host, "kept"), threading.Event()

    def flood():
        for number in range(1, 10**6):
            status = doomed.request("/v1/traces", as_json(task(number, {names.INPUT: "doomed-text"}))).status
            if status == 401:
                return
            sending.set()

    with ThreadPoolExecutor(3) as pool:
        floods = [pool.submit(flood) for _ in range(3)]
        assert sending.wait(120)
        with on_host(host):
            checkrein("projects", "delete", "doomed", "--yes")
        send(kept, call(1))
        [each.result() for each in floods]
    eventually(lambda: not doomed.workspace.project.exists())
    assert (files_holding(host.workspace.home, "doomed-text"), tokens(kept), tokens(host)) == ([], 1000, None)


@pytest.mark.slow
def test_hosted_tasks_are_queued_run_and_streamed_in_their_own_project(host, monkeypatch):
    teams = [create_project(host, name) for name in ("first", "second")]
    for each in teams:
        name_targets(each.workspace.project, "support")
    ids = [each.request("/v1/tasks", {"agent": "support", "input": "hi"}).json()["id"] for each in teams]
    with ThreadPoolExecutor(2) as pool:
        streams = [pool.submit(each.request, f"/v1/tasks/{id}/events") for each, id in zip(teams, ids, strict=True)]
        for each, stream, waiting in zip(teams, streams, (["queued"], ["completed"]), strict=True):
            each.connect(monkeypatch)
            with working(support=obedient()):
                assert b"completed" in stream.result().data
            assert [task["status"] for task in teams[1].request("/v1/tasks").json()["tasks"]] == waiting


@pytest.mark.slow
def test_the_servers_jobs_judge_and_prune_in_each_project(project, model_server, monkeypatch):
    model_server.respond = lambda request: grade(1, "It is safe.")
    with Server(project / "host") as host:
        shop = create_project(host, "shop")
        shop.workspace.settings_file.write_text(
            "[judge]\nmodel = 'openai:gpt-4o-mini'\n[judge.live]\nrubrics = ['safety']\nsample = 1\ndaily_usd = 1\n"
            "[retention]\ntraces_days = 1"
        )
        start = time.time_ns() - 600 * 10**9
        texts = {names.INPUT: "Hello", names.OUTPUT: "Hi"}
        for each in (host, shop):
            send(each, task(1, texts, start=start), call(1, start=start), task(2, start=start - 10**15))
        shop.connect(monkeypatch)
        assert eventually(lambda: load_trace(trace_id(1)).scores) == {"safety": 1}
        eventually(lambda: select("SELECT count(*) AS n FROM traces WHERE purpose = 'judge'") == [{"n": 1}])
        eventually(lambda: select("SELECT count(*) AS n FROM traces WHERE purpose = 'production'") == [{"n": 1}])
        host.connect(monkeypatch)
        assert select("SELECT purpose FROM traces") == [{"purpose": "production"}] * 2
        assert (select("FROM scores"), metric(shop, "job_runs_total", outcome="failed")) == ([], 0)


@pytest.mark.slow
def test_each_project_has_its_own_clickhouse_database_also_on_a_receiver(clickhouse_url, project, monkeypatch):
    store, clickhouse = {"CHECKREIN_STORE": clickhouse_url}, ClickHouseClient(clickhouse_url)
    with Server(project / "main", keys=True, env=store) as main:
        shop, wide = create_project(main, "web-shop"), create_server_wide_key(main)
        shop.workspace.settings_file.write_text("[privacy]\nredact = ['emails']")
        assert (
            len(shop.request("/api/Receivers/config", {}).json())
            == len(main.request("/api/Receivers/config", {}).json())
            == 1
        )
        with on_host(main):  # a copy that has the same keys' hashes, and whose settings are invalid
            checkrein("projects", "backup", project / "copies", "web-shop")
            (project / "copies" / "web-shop" / "project" / "checkrein.toml").write_text("nonsense")
            checkrein("projects", "create", "web-test", "--from", project / "copies" / "web-shop")
        variables = store | main.variables() | {"CHECKREIN_API_KEY": wide}
        with Server(project / "receiver", "--ingest-only", "--require-keys", env=variables) as receiver:
            for each, used in ((main, 3), (shop, 5)):
                receiver.keys = each.keys
                send(receiver, task(1, {names.INPUT: "I am ann@example.com"}), call(1, tokens=(used, 1)))
            assert (tokens(main), tokens(shop)) == (3, 5)
            assert ["ann@" in each.request("/v1/traces").data.decode() for each in (main, shop)] == [True, False]
            shop.connect(monkeypatch)
            assert "settled" in checkrein("sql", f"FROM {clickhouse.database}.settled", status=2).stderr

            monkeypatch.setenv("CHECKREIN_API_KEY", wide)
            databases = {each["database"] for each in checkrein_json("projects", "list")[:2]}

            def existing():
                return databases & set(clickhouse.read("SELECT name FROM system.databases")["name"].to_pylist())

            assert len(existing()) == 2
            checkrein("projects", "delete", "web-shop", "--yes")
            eventually(lambda: receiver.request("/v1/traces", as_json(call(1))).status == 401)
            assert (existing(), tokens(main)) == ({clickhouse.database}, 3)
    assert not receiver.workspace.home.exists()


@pytest.mark.slow
def test_an_mcp_server_answers_from_its_own_project(host):
    from mcp import Client, StdioServerParameters

    shop = create_project(host, "assisted")
    send(shop, task(1, agent="assisted-agent"), call(1))

    async def listing(variables):
        async with Client(StdioServerParameters(command=str(CHECKREIN), args=["mcp"], env=variables)) as client:
            return str(await client.call_tool("traces", {"since": "2020-01-01"}))

    local = {"CHECKREIN_HOME": str(host.workspace.home)}
    ways = (shop.variables("read"), local | {"CHECKREIN_PROJECT": "assisted"}, local)
    assert ["assisted-agent" in asyncio.run(listing(variables)) for variables in ways] == [True, True, False]
