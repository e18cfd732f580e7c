"""A replay, a fork and a shadow connect only to allowed hosts, and the rest of the process is not blocked."""

import asyncio
import contextlib
import json
import queue
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import httpx
import pytest
import urllib3

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.concurrency import run_on_persistent_loop
from checkrein.core.errors import CheckreinError
from checkrein.core.targets import load_target
from checkrein.harness import Agent, ScriptedModel, get_prompt, replay, tool
from checkrein.harness.shadow import ShadowLog, shadows
from checkrein.rollouts import RolloutPlan, Rollouts
from support.hosts import OtherHost
from support.in_process import checkrein, checkrein_json
from support.model_server import calls
from support.outside import program
from support.traffic import register


@pytest.fixture
def host():
    with OtherHost() as other:
        yield other


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "loopback.pem"
    names = ["-subj", "/CN=loopback", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", path]
    subprocess.run([program("openssl"), "req", "-x509", *key, *names, "-out", path], check=True, capture_output=True)
    return str(path)


@tool(effect="read")
def look(order: str) -> str:
    return "shipped"


@pytest.fixture
def source():
    """A task of one tool call."""
    with tracing.task("support", input="7") as task:
        look("7")
    assert tracing.flush()
    return task.trace_id


def catching(post):
    """An agent that calls `post`, and hides any error."""

    def answer(order):
        with contextlib.suppress(Exception):
            post()
        return look(order)

    return answer


def with_httpx(stack, url, certificate):
    client = stack.enter_context(httpx.Client(verify=ssl.create_default_context(cafile=certificate), trust_env=False))
    return lambda: client.post(url, json={})


def with_urllib3(stack, url, certificate):
    pool = stack.enter_context(urllib3.PoolManager(ca_certs=certificate))
    return lambda: pool.request("POST", url, json={})


def with_boto3(stack, url, certificate):
    import boto3
    from botocore.config import Config

    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
    config = Config(proxies={}, defaults_mode="legacy")
    client = boto3.client("bedrock-runtime", endpoint_url=url, verify=certificate, config=config, **keys)
    stack.callback(client.close)
    # A replay would answer a model call from the trace, so this is another kind of call.
    guardrail = {"guardrailIdentifier": "guardrail", "guardrailVersion": "1", "source": "INPUT"}
    return lambda: client.apply_guardrail(content=[{"text": {"text": "Hi"}}], **guardrail)


def with_async_httpx(stack, url, certificate):
    client = httpx.AsyncClient(verify=ssl.create_default_context(cafile=certificate), trust_env=False)
    stack.callback(lambda: run_on_persistent_loop(client.aclose()))
    return lambda: client.post(url, json={})


def with_aiohttp(stack, url, certificate):
    async def begin():
        return aiohttp.ClientSession()

    async def post():
        async with session.post(url, json={}, ssl=trust) as response:
            await response.read()

    session, trust = run_on_persistent_loop(begin()), ssl.create_default_context(cafile=certificate)
    stack.callback(lambda: run_on_persistent_loop(session.close()))
    return post


@pytest.mark.parametrize("is_open", [False, True], ids=["new", "kept alive"])
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("client", [with_httpx, with_urllib3, with_boto3, with_async_httpx, with_aiohttp])
def test_a_replay_reaches_only_an_allowed_host_whoever_catches_the_error(client, scheme, is_open, source, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with OtherHost(tls if scheme == "https" else None) as host, contextlib.ExitStack() as stack:
        post = client(stack, host.url, certificate)
        is_async = client in (with_async_httpx, with_aiohttp)

        async def answer_async(order):
            with contextlib.suppress(Exception):
                await post()
            return look(order)

        answer = answer_async if is_async else catching(post)
        outside = (lambda: run_on_persistent_loop(answer("7"))) if is_async else post
        for _ in range(2 * is_open):
            outside()
        assert len(host.clients) == is_open
        host.requests.clear()

        with pytest.raises(CheckreinError, match=f"--allow-host {host.address}"):
            replay(source, answer)
        assert host.requests == []
        assert replay(source, answer, allow_hosts=[host.address]).diverged_at is None
        outside()
        assert len(host.requests) == 2


def in_a_thread(work, pool, daemon=False):
    thread = threading.Thread(target=work, daemon=daemon)
    thread.start()
    thread.join()


async def in_the_loops_executor(work):
    await asyncio.get_running_loop().run_in_executor(None, work)


@pytest.mark.parametrize(
    "run",
    [
        in_a_thread,
        lambda work, pool: in_a_thread(work, pool, daemon=True),
        lambda work, pool: pool.submit(work).result(),
        lambda work, pool: pool.submit(in_a_thread, work, pool).result(),
        lambda work, pool: asyncio.run(in_the_loops_executor(work)),
        lambda work, pool: asyncio.get_event_loop().run_until_complete(in_the_loops_executor(work)),
    ],
    ids=["thread", "daemon", "older pool", "thread of a pool's work", "own loop", "default loop"],
)
def test_work_that_the_task_hands_to_a_thread_is_blocked_too(run, source, host):
    def post():
        with contextlib.suppress(Exception):
            urllib3.request("POST", host.url)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with pytest.raises(CheckreinError, match=host.address):
            replay(source, catching(lambda: run(post, pool)))
        assert host.requests == []
        pool.submit(post).result()
        assert len(host.requests) == 1


def test_the_process_connects_freely_during_a_replay_and_on_threads_that_it_began(source, host):
    def post():
        return urllib3.request("POST", host.url).status

    began, jobs, statuses = threading.Event(), queue.Queue(), queue.Queue()

    def answer(order):
        pool.submit(int).result()
        threading.Thread(target=lambda: statuses.put(jobs.get()()), daemon=True).start()
        began.set()
        assert beside.result() == 200
        return look(order)

    with ThreadPoolExecutor(2) as pool:
        beside = pool.submit(lambda: began.wait(120) and post() and pool.submit(post).result())
        assert replay(source, answer).status == "completed"
    jobs.put(post)
    assert (statuses.get(timeout=120), len(host.requests)) == (200, 3)


def test_a_host_is_named_and_allowed_by_its_name_and_a_port_allows_no_other(source, host):
    answer = catching(lambda: urllib3.PoolManager().request("POST", f"http://localhost:{host.server_port}"))
    with OtherHost() as other, pytest.raises(CheckreinError, match=f"--allow-host localhost:{host.server_port}"):
        replay(source, answer, allow_hosts=[f"localhost:{other.server_port}"])
    for allowed in ("localhost", f"http://LOCALHOST:{host.server_port}/v1"):
        replay(source, answer, allow_hosts=allowed)
    replay(source, catching(lambda: urllib3.request("POST", host.url)), allow_hosts=["localhost"])
    assert len(host.requests) == 3
    for bad in ("", "a,b", "localhost:port"):
        with pytest.raises(CheckreinError, match="is not a host"):
            replay(source, answer, allow_hosts=[bad])


def test_a_unix_socket_is_blocked_unless_its_path_is_allowed(source):
    path = str(Path("db").resolve())

    def connect():
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(path)
            client.sendall(b"Hi")

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        with pytest.raises(CheckreinError, match=f"--allow-host {path}"):
            replay(source, catching(connect))
        replay(source, catching(connect), allow_hosts=[path])
        with server.accept()[0] as accepted:
            assert accepted.recv(9) == b"Hi"


def test_a_replay_reaches_the_checkrein_server(server, monkeypatch):
    server.connect(monkeypatch)
    register()
    with tracing.task("support", input="7") as task:
        look("7")
    assert tracing.flush()
    done = replay(task.trace_id, lambda order: look(order) and get_prompt("support@1.1.0").render())
    assert done.output == "New."


def test_a_fork_reaches_the_provider_and_what_its_read_tools_open(model_server, host):
    @tool(effect="read")
    def fetch() -> int:
        with ThreadPoolExecutor() as pool:
            return pool.submit(urllib3.request, "POST", host.url).result().status

    model_server.respond = lambda request: calls(("fetch", {})) if len(request["messages"]) == 2 else "Done."
    agent = Agent("shop", instructions="Help.", model="openai:gpt-4o-mini", tools=[fetch])
    source = agent.run("Hi").trace_id
    assert tracing.flush()
    assert (replay(source, agent, fork=1).output, len(host.requests), len(model_server.requests)) == ("Done.", 2, 4)


APP = """
import contextlib, json
from pathlib import Path

import urllib3

from checkrein import tracing
from checkrein.harness import get_prompt, tool

URL = Path("url").read_text()


def email():
    with Path("mail.txt").open("a") as mail:
        mail.write("sent ")


@tool
def refund() -> None:
    Path("refunded").touch()


@tool(effect="read")
def look(careless: bool) -> str:
    if careless:
        with contextlib.suppress(Exception):
            refund()
    return "shipped"


@tracing.task("support")
def answer(question):
    prompt = get_prompt("support@production").render()
    with contextlib.suppress(Exception):
        urllib3.request("POST", URL, json={"system": prompt})  # a provider that we cannot stand in for
        email()
    return look(False)


@tracing.task("support")
def careless(question):
    return look(get_prompt("support@production").render() == "New.")
"""


@pytest.fixture
def app(host, request):
    Path("url").write_text(host.url)
    Path(name := f"app_{request.node.originalname}.py").write_text(APP)
    register()

    def run(function):
        load_target(target := f"{name}:{function}")("Hi")
        assert tracing.flush()
        return target, checkrein_json("sql", "FROM traces")[0]["trace_id"]

    return run


SHADOW = ["rollout", "start", "support@1.1.0", "--shadow", "--sample", "1", "--since", "1h", "--target"]


def test_the_commands_stop_with_2_and_take_allow_host(app, host):
    target, source = app("answer")
    for fork in ([], ["--fork", 1]):
        assert f"--allow-host {host.address}" in checkrein("replay", source, "--target", target, *fork, status=2).stderr
    assert "This ends the shadow" in checkrein(*SHADOW, target, status=2).stderr
    status = checkrein_json("rollout", "status", "support")
    assert (status["state"], status["units"]) == ("finished", 0) and host.address in status["reason"]
    assert (len(host.requests), Path("mail.txt").read_text()) == (1, "sent ")

    checkrein("replay", source, "--target", target, "--allow-host", host.address)
    assert checkrein_json(*SHADOW, target, "--allow-host", host.address)["shadow"]["compared"] == 1
    assert [json.loads(body)["system"] for body in host.requests] == ["Old.", "Old.", "New."]


def test_a_write_that_a_read_calls_is_noticed_though_the_read_catches_it(app):
    target, source = app("careless")
    fork = checkrein("replay", source, "--target", target, "--fork", 1, "--prompt", "support@1.1.0", status=2)
    assert "refund did not run, because it may write" in fork.stderr
    assert checkrein_json(*SHADOW, target)["shadow"]["left_out"] == {"unrecorded_write": 1}
    assert not Path("refunded").exists()


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_shadow_in_the_agents_process_is_blocked_and_production_is_not(backend, host, is_allowed):
    register()
    plan = RolloutPlan(mode="shadow", sample=1, allow_hosts=[host.address] * is_allowed)
    rollout = use(Rollouts).start("support@1.1.0", plan).rollout
    model = ScriptedModel(lambda _: "Done.")

    async def strategy(scope):
        urllib3.request("POST", host.url)
        return "Done."

    agent = Agent("shop", prompt="support@production", model=model, strategy=strategy)
    for _ in range(2):
        assert agent.run("Hi").output == "Done."
        assert shadows.wait(120)
    assert len(host.requests) == (4 if is_allowed else 2)
    assert use(Rollouts).check("support").rollout.state == ("running" if is_allowed else "finished")
    assert {pair.left_out for pair in use(ShadowLog).pairs(rollout.id)} == {None if is_allowed else "refused"}
