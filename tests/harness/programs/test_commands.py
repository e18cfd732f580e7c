"""`cmd:` targets. The commands are small Python programs that use only the standard library."""

import json
import shlex
import subprocess
import sys
import textwrap
import threading
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
from openai import OpenAI

from checkrein.core import CheckreinError
from checkrein.evals import blame, evaluate
from checkrein.harness import replay
from checkrein.tracing.store import load_trace
from support.commands import CHECKREIN
from support.in_process import checkrein
from support.model_server import Raw, calls, chunk, events, failure
from support.server import eventually

PRELUDE = """
import json, os, sys
case = json.load(sys.stdin)

def post(url, body):
    import http.client, urllib.parse
    url = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(url.netloc)
    headers = {"Authorization": "Bearer " + os.environ.get("OPENAI_API_KEY", ""), "Content-Type": "application/json"}
    connection.request("POST", url.path + "?" + url.query if url.query else url.path, json.dumps(body), headers)
    return connection.getresponse()

def chat(messages, query="", **more):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions" + query
    return post(url, {"model": "gpt-5.4", "messages": messages, **more})

def ask(*messages):
    system = [{"role": "system", "content": case["prompt"]}] if "prompt" in case else []
    user = {"role": "user", "content": case["input"]}
    return json.load(chat([*system, *case.get("history", []), user, *messages]))["choices"][0]["message"]
"""
CHAT = 'print(ask()["content"])'
WITH_TOOLS = """
messages = []
while (reply := ask(*messages)).get("tool_calls"):
    call = reply["tool_calls"][0]
    print(call["function"]["name"], file=open("ran.txt", "a"))
    messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "done"}]
print(reply["content"])
"""


def command(source):
    Path("agent.py").write_text(PRELUDE + textwrap.dedent(source))
    return f"cmd:{shlex.quote(sys.executable)} -S agent.py"


def only_trial(target, case="Hi", **options):
    (trial,) = evaluate(target, [case if isinstance(case, dict) else {"input": case}], **options).trials
    return trial


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_command_gets_the_case_as_json_and_no_shell_reads_it(capsys):
    text = "$(touch made) `touch made`; touch made \"'\né"
    Path("greet.md").write_text("Greet {{ name }}.")
    full = {"input": text, "expected": "secret", "variables": {"name": "Ada"}, "user": "u1", "topic": "secret"}
    echo = command("print(json.dumps(case))")

    assert json.loads(only_trial(echo, full, prompt="greet.md").output) == {
        "input": text,
        "variables": {"name": "Ada"},
        "user": "u1",
        "prompt": "Greet Ada.",
    }
    assert only_trial(echo, {"input": {"user": 1, "history": 2}}).output == '{"input": {"user": 1, "history": 2}}'
    assert not Path("made").exists()
    notes = capsys.readouterr().err
    assert "they really run" in notes and "recorded no model call, so its cost is unknown" in notes


def test_a_conversation_is_recorded_and_replayed_turn_by_turn(model_server):
    model_server.script = ["Hello.", "Goodbye."]
    trial = only_trial(command(CHAT), {"turns": ["Hi", "Bye"]})
    assert [message["content"] for message in model_server.requests[1]["messages"]] == ["Hi", "Hello.", "Bye"]

    replayed = replay(trial.trace_id, command(CHAT), allow="command")

    assert (replayed.diverged_at, replayed.output, len(model_server.requests)) == (None, "Goodbye.", 2)


def test_a_crash_a_flood_or_a_hang_fails_only_its_own_trial():
    Path("agent.sh").write_text("""
        case $(cat) in
            *crash*) echo It broke. >&2; exit 1;;
            *flood*) yes;;
            *hang*) sleep 600 & echo $! > hang; wait;;
            *) sleep 600 & echo $! > fine; echo fine;;
        esac
    """)
    cases = [{"id": name, "input": name} for name in ("crash", "flood", "hang", "fine")]

    trials = {trial.case: trial for trial in evaluate("cmd:sh agent.sh", cases, timeout=4).trials}

    assert [trials[case["id"]].outcome for case in cases] == ["failed", "failed", "failed", "completed"]
    assert "exited with the status 1. It broke." in trials["crash"].error
    assert "more than 8 MiB" in trials["flood"].error
    assert "time limit" in trials["hang"].error
    assert trials["fine"].output == "fine"
    eventually(lambda: all(has_ended(int(Path(name).read_text())) for name in ("hang", "fine")))


def test_a_crash_is_named_by_its_error_and_its_log_is_on_the_trace_without_keys(model_server):
    log = "TypeError [ERR]: no city\n    at main\n" + "  key: 'test-key',\n" * 200 + "Node.js v20"
    trial = only_trial(command(f"sys.exit({log!r})"))

    assert trial.error == "ProgramError: The command exited with the status 1. TypeError [ERR]: no city"
    stored = repr([span.span for span in load_trace(trial.trace_id).spans])
    assert "at main" in stored and "test-key" not in stored


def test_calls_are_priced_changed_and_redacted_and_no_key_is_stored(backend, model_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "plain-words")
    (backend / "checkrein.toml").write_text('[prices."small"]\ninput = 1\noutput = 10\n')
    secret = "sk-proj-" + "a1B2" * 12
    target = command("""
        print(json.load(chat([{"role": "user", "content": case["input"]}], "?key=in-the-query"))["model"])
    """)

    trial = only_trial(target, f"My key is {secret}", model="small", params={"temperature": 0.5})

    assert (model_server.requests[0]["model"], model_server.requests[0]["temperature"]) == ("small", 0.5)
    assert model_server.headers[0]["Authorization"] == "Bearer plain-words"
    assert trial.cost_usd == pytest.approx((100 * 1 + 20 * 10) / 1e6)
    stored = repr([span.span for span in load_trace(trial.trace_id).spans])
    assert "My key is" in stored
    assert not any(text in stored for text in (secret, "plain-words", "in-the-query"))


def test_a_stream_reaches_the_command_as_it_arrives(model_server):
    def stream():
        yield events(chunk(content="One"))
        eventually(Path("seen").exists)
        yield events(chunk("stop", content=" two") | {"usage": {"prompt_tokens": 7, "completion_tokens": 2}})
        yield "data: [DONE]\n\n"

    model_server.script = [Raw(200, stream())]
    target = command("""
        reply = chat([{"role": "user", "content": "Count"}], stream=True)
        reply.readline()
        open("seen", "w").close()
        print(b"[DONE]" in reply.read())
    """)

    trial = only_trial(target)

    (call,) = load_trace(trial.trace_id).model_calls
    assert (trial.output, call.output_message["content"], call.usage.input_tokens) == ("True", "One two", 7)


def test_a_call_in_progress_when_the_command_ends_is_recorded_with_an_unknown_cost(model_server):
    released = threading.Event()

    def respond(request):
        Path("sent").touch()
        released.wait(60)
        return "late"

    model_server.respond = respond
    target = command("""
        import threading, time
        threading.Thread(target=ask, daemon=True).start()
        while not os.path.exists("sent"):
            time.sleep(0.01)
    """)
    try:
        trial = only_trial(target)
    finally:
        released.set()

    assert len(load_trace(trial.trace_id).model_calls) == 1
    assert trial.cost_usd is None


def test_an_outage_of_the_provider_leaves_the_trial_missing(model_server):
    model_server.script = [failure(503), Raw(200, "", cut=True)]
    assert [only_trial(command(CHAT)).outcome for _ in range(2)] == ["missing", "missing"]


def test_the_recorder_serves_only_the_running_trial_and_its_providers(model_server):
    target = command("""
        base = os.environ["OPENAI_BASE_URL"]
        secret = base.rpartition("/")[0]
        urls = [secret.rpartition("/")[0] + "/guess/OPENAI_BASE_URL", secret + "/OTHER", base + "/.."]
        body = {"model": "gpt-5.4", "messages": []}
        print(json.dumps([base, [post(url + "/chat/completions", body).status for url in urls]]))
    """)

    (first, statuses), (second, _) = (json.loads(t.output) for t in evaluate(target, [{"input": 1}], repeats=2).trials)

    assert first != second and statuses == [404, 404, 404]
    with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(first + "/models")
    refusal.value.close()
    assert not model_server.requests


def test_a_command_that_ignores_the_version_under_test_is_refused(model_server):
    Path("greet.md").write_text("Greet the customer.\nToday is {day}.\nBe brief.")
    assert only_trial(command('case["prompt"] = case["prompt"].format(day=1)\n' + CHAT), prompt="greet.md").output
    with pytest.raises(CheckreinError, match="did not send the `prompt`"):
        only_trial(command('case["prompt"] = "Greet the customer."\n' + CHAT), prompt="greet.md")
    with pytest.raises(CheckreinError, match="such as OPENAI_BASE_URL"):
        only_trial(command("print(1)"), model="gpt-5.4-mini")


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("cmd:", {}, "names no command"),
        ("cmd:node 'agent", {}, "cannot be split"),
        ("cmd:cat | wc", {}, r"cmd:sh -c 'cat \| wc'"),
        ("cmd:DEBUG=1 cat", {}, "needs a shell"),
        ("cmd:no-such-program", {}, "cannot be started"),
        ("cmd:cat", {"stand_ins": {"refund": print}}, "--stand-in cannot replace refund"),
    ],
)
def test_what_cannot_work_is_refused(target, options, message):
    with pytest.raises(CheckreinError, match=message):
        only_trial(target, **options)


def test_a_base_url_that_only_a_dotenv_file_has_is_not_replaced_silently():
    Path(".env").write_text("OPENAI_BASE_URL=http://127.0.0.1:9/v1\n")
    with pytest.raises(CheckreinError, match="Export OPENAI_BASE_URL"):
        only_trial("cmd:cat")


def test_other_commands_refuse_a_program():
    assert "Only `eval`, `blame` and `improve` take" in checkrein("run", "cmd:cat", "Hi", status=2).stderr


def test_scorers_see_the_tool_calls_of_a_command_that_sends_no_spans(model_server):
    model_server.script = [calls(("get_order", {"id": 7})), calls(("refund", {})), "Refunded."]

    trial = only_trial(
        command(WITH_TOOLS), {"input": "Hi", "expected": ["get_order", "refund"]}, scorers="tool_calls=exact"
    )

    steps = load_trace(trial.trace_id).steps
    assert trial.scores == {"tool_calls": 1} and len(steps) == 5
    assert (steps[1].name, steps[1].arguments, steps[1].result) == ("get_order", {"id": 7}, "done")


def test_a_replay_waits_for_allow_and_calls_no_provider(backend, model_server, monkeypatch):
    model_server.script = [calls(("refund", {})), "Refunded."]
    target = command(WITH_TOOLS + 'print(os.environ["OPENAI_API_KEY"], post(os.environ["OPENAI_BASE_URL"], {}).status)')
    model_server.respond = lambda request: Raw(200, {})
    trace_id = only_trial(target).trace_id
    sent = len(model_server.requests)

    for allow in ((), "command"):
        with pytest.raises(CheckreinError, match="add --allow refund"):
            replay(trace_id, target, allow=allow)
    assert Path("ran.txt").read_text() == "refund\n"
    replayed = replay(trace_id, target, allow="refund")

    assert (replayed.diverged_at, replayed.output, replayed.trace.cost_usd) == (None, "Refunded.\nreplay 403", 0)
    assert len(model_server.requests) == sent
    assert load_trace(replayed.trace_id).top.facts["purpose"] == "replay"


def test_a_replay_reports_a_change_and_a_fork_runs_live(model_server):
    Path("old.md").write_text("Be brief.")
    Path("new.md").write_text("Be kind.")
    model_server.script = [calls(("refund", {})), "Refunded.", "Gladly refunded.", calls(("delete", {}))]
    target = command(WITH_TOOLS)
    trace_id = only_trial(target, prompt="old.md").trace_id

    assert replay(trace_id, target, allow="refund").diverged_at is None
    assert replay(trace_id, target, allow="refund", prompt="new.md").diverged_at == 1
    fork = replay(trace_id, target, allow="refund", fork=2, prompt="new.md", model="gpt-5.4-mini")
    assert (fork.output, fork.live_calls, model_server.requests[-1]["model"]) == ("Gladly refunded.", 1, "gpt-5.4-mini")
    with pytest.raises(CheckreinError, match="add --allow delete"):
        replay(trace_id, target, allow="refund", fork=2)
    assert "delete" not in Path("ran.txt").read_text()
    with pytest.raises(CheckreinError, match="HTTP target cannot be replayed or forked"):
        replay(trace_id, model_server.url, allow="refund")


def test_a_command_replays_a_trace_that_no_command_made(model_server):
    def answer(question):
        with OpenAI() as client:
            client.chat.completions.create(model="gpt-5.4", messages=[{"role": "user", "content": question}])

    trace_id = only_trial(answer).trace_id

    with pytest.raises(CheckreinError, match="add --allow command"):
        replay(trace_id, command(CHAT))
    assert replay(trace_id, command(CHAT), allow="command").output == "ok"
    silent = replay(trace_id, command("print(1)"), allow="command")
    assert silent.diverged_at == 1 and "OPENAI_BASE_URL" in silent.notes[0]
    assert len(model_server.requests) == 1


@pytest.mark.slow
def test_a_command_dies_with_checkrein():
    target = command("import time\nprint(os.getpid(), file=open('pid', 'w'), flush=True)\ntime.sleep(600)")
    Path("cases.csv").write_text("input\nHi\n")
    with subprocess.Popen([CHECKREIN, "eval", target, "--dataset", "cases.csv"], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: Path("pid").exists() and Path("pid").read_text())
        finally:
            process.kill()
    eventually(lambda: has_ended(int(Path("pid").read_text())))


@pytest.mark.slow
def test_blame_finds_the_paragraph_that_broke_a_command(model_server):
    Path("old.md").write_text("You answer questions.\n\nBe exact.\n\nSign as Ada.")
    Path("new.md").write_text("You answer all questions.\n\nGuess freely.\n\nSign as Ada.")
    model_server.respond = lambda request: "no" if "Guess" in request["messages"][0]["content"] else "yes"
    cases = [{"input": f"Question {n}", "expected": "yes"} for n in range(10)]
    runs = evaluate(command(CHAT), cases, prompt=["old.md", "new.md"])

    (culprit,) = blame(*runs).culprits

    assert "Guess freely." in str(culprit)


@pytest.mark.slow
def test_a_command_that_uses_checkrein_itself_counts_once_and_never_as_production(model_server):
    Path("agent.py").write_text(
        "import json, sys\nfrom checkrein.harness import Agent\n"
        "print(Agent('inner', model='gpt-5.4', instructions='Help.').run(json.load(sys.stdin)['input']).output)"
    )

    trace = load_trace(only_trial(f"cmd:{shlex.quote(sys.executable)} agent.py").trace_id)

    assert "invoke_agent inner" in [span.name for span in trace.spans]
    assert (len(trace.model_calls), trace.tokens("input_tokens")) == (1, 200)
    assert trace.trace_id[:12] not in (listed := checkrein("traces").stdout) and "inner" not in listed
