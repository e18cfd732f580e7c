"""Memory under replay, evaluation, privacy rules, pruning and forgetting."""

import dataclasses
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.evals import evaluate
from checkrein.harness import Budget, Guard, Prompt, ScriptedModel, control, replay, tool
from checkrein.harness.memory import MemoryStore
from checkrein.harness.shadow import ShadowLog, shadows
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing.store import load_trace
from checkrein.versions import PromptRegistry
from support.disk import files_holding
from support.in_process import checkrein, checkrein_json
from support.remembering import ALL, Assistant, remote_is_slow, shown, stored

pytestmark = pytest.mark.usefixtures("embedder")


@tool(approval=True)
def pay() -> str:
    return "paid"


@tool(effect="read")
def look() -> str:
    return "nothing"


def echo_memory(messages):
    return "; ".join(shown(messages)) or "nothing"


def everything():
    return use(MemoryStore).newest()


@remote_is_slow
def test_a_replay_gets_what_the_task_recalled_and_writes_nothing(backend, embedder):
    assistant = Assistant(reply=echo_memory)
    assistant.run("Hi", notes=["Likes tea"])
    result = assistant.run("I now like coffee", notes=["Likes coffee"], outdated=[1])
    assert tracing.flush()
    checkrein("memory", "forget", "--user", "ann")
    embedder.requests.clear()
    again = replay(result.trace_id, assistant.agent)
    assert (again.output, again.diverged_at, again.live_calls) == ("Likes tea", None, 0)
    assert (stored(), embedder.requests, again.trace.cost_usd) == ([], [], 0)


@pytest.mark.parametrize("limit", [{"max_steps": 2}, {"user_budget": Budget(steps=2)}, {"max_tokens": 200}])
def test_a_task_that_left_a_lesson_replays_to_the_same_stop(limit, embedder):
    assistant = Assistant(reply=ScriptedModel.call("look"), tools=[look], **limit)
    result = assistant.run("a " * 50)
    assert tracing.flush() and result.status == "stopped" and len(before := everything()) == 1
    again = replay(result.trace_id, assistant.agent)
    assert (again.status, again.differences, everything()) == ("stopped", [], before)


def test_embedding_tokens_count_against_the_limit_in_a_replay_too():
    assistant = Assistant(max_tokens=50)
    result = assistant.run("a " * 50)
    assert tracing.flush() and (result.status, assistant.model.requests) == ("stopped", [])
    assert replay(result.trace_id, assistant.agent).reason == result.reason == "It reached the limit of 50 tokens."


@remote_is_slow
def test_a_resume_keeps_what_the_task_recalled(backend):
    def reply(messages):
        return echo_memory(messages) if messages[-1]["role"] == "tool" else ScriptedModel.call("pay")

    Assistant().run("Hi", notes=["Likes tea"])
    assistant = Assistant(reply=reply, tools=[pay])
    waiting = assistant.run("Pay", notes=["Has paid"])
    Assistant().run("Hi", notes=["Likes coffee"], outdated=[1])
    assert (waiting.status, stored()) == ("suspended", ["Likes coffee"])
    control.approve(waiting.trace_id)
    done = assistant.agent.resume(waiting.trace_id)
    assert (done.output, stored()) == ("Likes tea", ["Has paid", "Likes coffee"])
    assert tracing.flush() and load_trace(done.trace_id).cost_usd == pytest.approx(done.cost_usd)


@remote_is_slow
def test_a_fork_reads_memory_as_it_was_and_writes_none(backend):
    assistant = Assistant(reply=echo_memory)
    assistant.run("Hi", notes=["Likes tea"])
    result = assistant.run("Hello", notes=["Said hello"])
    assert tracing.flush()
    before, assistant.noticed = everything(), '{"notes": [{"text": "Forked"}], "outdated": [1]}'
    fork = replay(result.trace_id, assistant.agent, fork=1)
    assert (fork.output, fork.live_calls, everything()) == ("Likes tea", 2, before)


@remote_is_slow
def test_a_shadow_does_not_remember_its_own_task_and_writes_nothing(backend):
    for version in ("1.0.0", "1.1.0"):
        use(PromptRegistry).add(Prompt("support", version, version, memory=ALL))
    use(PromptRegistry).label("support@1.0.0", "production")
    Assistant().run("Hi", notes=["Likes tea"])
    rollout = use(Rollouts).start("support@1.1.0", RolloutPlan(mode="shadow", sample=1)).rollout

    def reply(messages):
        assistant.noticed = f'{{"notes": [{{"text": "Kept by {messages[0]["content"]}"}}]}}'
        return echo_memory(messages)

    assistant = Assistant(prompt="support@production", reply=reply)
    assistant.run("Hello")
    assert shadows.wait(120) and tracing.flush()
    (pair,) = use(ShadowLog).pairs(rollout.id)
    assert (load_trace(pair.candidate.trace_id).output, len(assistant.read_again)) == ("Likes tea", 2)
    assert stored() == ["Kept by 1.0.0", "Likes tea"]


@pytest.mark.slow
def test_an_evaluation_compares_memory_with_none_and_each_trial_has_its_own(backend, monkeypatch):
    Assistant().run("Hi", notes=["Likes tea"])
    monkeypatch.setenv("CHECKREIN_EMBEDDINGS__MODEL", "openai:text-embedding-3-large")
    before, assistant = everything(), Assistant(reply=echo_memory)
    assistant.noticed = '{"notes": [{"text": "Likes coffee"}], "outdated": [1]}'
    turns = [{"input": "First", "expected": "Likes tea"}, {"input": "Second", "expected": "Likes coffee"}]
    versions = [dataclasses.replace(assistant.agent.prompt, version="0.9.0", memory=[]), assistant.agent.prompt]
    cases = [{"id": "a", "user": "ann", "turns": turns}]
    off, on = evaluate(assistant.agent, cases, prompt=versions, scorers=["exact", "max_steps=4"], repeats=2)
    assert [[turn["output"] for turn in trial.turns] for trial in on.trials] == [["Likes tea", "Likes coffee"]] * 2
    assert (off.scores["exact"].mean, on.scores["exact"].mean, on.scores["max_steps"].mean) == (0, 1, 1)
    assert everything() == before


@remote_is_slow
def test_redaction_reaches_memories_their_vectors_and_their_user(backend, embedder):
    (backend / "checkrein.toml").write_text('[privacy]\nredact = ["emails"]\n')
    assistant, user = Assistant(durable=False), "ann@example.com"
    assistant.run(
        "Mail bob@example.com", user, notes=["Writes to bob@example.com"], facts=["user|knows|bob@example.com"]
    )
    assert stored(user) == ["Writes to [redacted email]", "user knows [redacted email]"]
    assert assistant.recalls("Writes", user) == ["Writes to [redacted email]"]
    assert assistant.recalls("Writes", "bob@example.com") == []
    assert "example.com" not in str(embedder.requests) + str(everything())
    assert tracing.flush() and files_holding(backend / ".checkrein", "example.com") == []
    checkrein("prune", "--user", user, "--yes")
    assert stored() == []


def test_a_server_applies_its_rules_whatever_a_client_sends(server):
    memory = {"kind": "note", "text": "Is bob@example.com"}
    change = {"user": "ann", "changes": {"kept": [{"memory": memory, "embedder": "e", "vector": [1.0]}]}}
    for rule, kept in (("capture_content = false", []), ('redact = ["emails"]', [("Is [redacted email]", b"")])):
        (server.folder / "checkrein.toml").write_text(f"[privacy]\n{rule}\n")
        assert server.request("/api/MemoryStore/change", change, scope="memory").status == 200
        with server.workspace.catalog.read() as db:
            assert list(map(tuple, db.execute("SELECT text, vector FROM memories"))) == kept


def test_what_a_guard_holds_back_never_reaches_memory(embedder):
    hiding = Guard(lambda text: text.replace("1234", "****"), action="redact", name="hide")
    assistant = Assistant(reply="It is 1234.", guards=[hiding])
    assistant.run("My PIN is 1234")
    assert assistant.read_again[0]["exchange"] == {"user": "My PIN is ****", "assistant": "It is ****."}
    blocking = Guard(lambda text: f"it says {text}", on="output", name="block")
    assert Assistant(reply="1234", guards=[blocking]).run("Hi").status == "stopped"
    assert stored() == [] and "1234" not in str(embedder.requests)


def test_without_content_nothing_is_kept_or_paid_for():
    Path("checkrein.toml").write_text("[privacy]\ncapture_content = false\n")
    assistant = Assistant()
    assistant.run("Hi", notes=["Likes tea"])
    Assistant(reply=ScriptedModel.call("look"), tools=[look], max_steps=1).run("Hi")
    assert (stored(), assistant.read_again) == ([], [])


@pytest.mark.slow
def test_prune_takes_memories_by_user_trace_and_age(backend):
    assistant = Assistant()
    for user in ("ann", "bob", "cy", "di"):
        last = assistant.run("Hi", user, notes=[f"secret of {user}"])
    assert tracing.flush()
    assert "Agents also lose 1 memory." in checkrein("prune", "--user", "ann", "--dry-run").stdout
    assert checkrein_json("prune", "--user", "ann", "--before", "1d", "--yes")["memories"] == 0
    assert checkrein_json("prune", "--user", "ann", "--yes")["memories"] == 1
    assert files_holding(backend / ".checkrein", "secret of ann") == []
    assert checkrein_json("prune", "--trace", last.trace_id, "--yes")["memories"] == 1
    assert checkrein_json("prune", "--user", "cy", "--content-only", "--yes")["memories"] == 1
    assert stored() == ["secret of bob"]
    checkrein("prune", "--before", "2200-01-01", "--yes")
    assert stored() == []


@remote_is_slow
def test_memories_are_listed_and_forgotten(backend):
    assert "no memories yet" in checkrein("memory", "list").stdout
    Assistant().run("Hi", notes=["Likes [bold]tea", "Has a cat"], facts=["user|likes|Oslo"])
    Assistant().run("Hi", "bob", notes=["Likes coffee"])
    assert "Likes [bold]tea" in checkrein("memory", "list", "--user", "ann").stdout
    assert "newest 1" in (newest := checkrein("memory", "list", "--limit", 1)).stderr and "coffee" in newest.stdout
    (fact,) = checkrein_json("memory", "list", "--kind", "fact")
    assert (fact["user"], fact["entities"], fact["agent"]) == ("ann", ["user", "Oslo"], "helper")

    assert "Specify what to forget" in checkrein("memory", "forget", status=2).stderr
    assert "nothing was forgotten" in checkrein("memory", "forget", fact["id"], "nope", status=2).stderr
    checkrein("memory", "forget", fact["id"], "--user", "bob", status=2)
    assert checkrein_json("memory", "forget", "--user", "") == {"forgotten": 0}
    assert checkrein("memory", "forget", fact["id"]).stdout == "Forgot 1 memory.\n"
    assert checkrein("memory", "forget", "--user", "ann").stdout == "Forgot 2 memories.\n"
    assert (stored(), Assistant().recalls("tea")) == (["Likes coffee"], [])
