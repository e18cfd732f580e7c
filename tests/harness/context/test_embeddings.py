"""Embedding models: a hosted one at the HTTP boundary, and the real local one."""

import os
import sys
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, Budget, Prompt, ScriptedModel, replay
from checkrein.harness.middleware import DailySpending, rate_limits
from checkrein.tracing.store import load_trace
from checkrein.versions import Example
from support.embedders import by_words
from support.model_server import Raw, failure
from support.remembering import Assistant, stored


def embeddings_of(result):
    assert tracing.flush()
    trace = load_trace(result.trace_id)
    return trace, [span for span in trace.spans if span.kind == "embedding"]


def test_tokens_are_traced_and_billed_once(embedder):
    result = Assistant().run("one two three", notes=["four five"])
    trace, spans = embeddings_of(result)
    assert [(span.usage.input_tokens, span.facts["user"]) for span in spans] == [(3, "ann"), (2, "ann")]
    assert spans[0].cost_usd == pytest.approx(3 * 0.02 / 1e6)
    assert result.cost_usd == pytest.approx(trace.cost_usd, abs=1e-12)
    assert embeddings_of(Assistant().run("one two three"))[1] == []  # its vector is cached


def test_a_server_that_gives_no_tokens_leaves_the_cost_unknown(embedder):
    embedder.respond = lambda request: Raw(200, {"data": by_words(request).body["data"]})
    result = Assistant().run("Hi")
    assert (result.cost_usd, embeddings_of(result)[0].cost_usd) == (None, None)


def test_many_long_or_empty_texts_go_in_batches_that_a_provider_takes(embedder):
    examples = [Example(f"question {n}", str(n)) for n in range(100)] + [Example("long " * 9000, "")]

    def backwards(request):
        return Raw(200, (body := by_words(request).body) | {"data": body["data"][::-1]})

    embedder.respond = backwards
    model = ScriptedModel(lambda messages: messages[1]["content"])
    agent = Agent("a", prompt=Prompt("a", "1.0.0", "", examples=examples, choose={"examples": 1}), model=model)
    assert agent.run("about 77").output == "77"
    agent.run(" ")
    assert [len(request["input"]) for request in embedder.requests] == [64, 38, 1]
    assert all(0 < len(text) <= 2000 for request in embedder.requests for text in request["input"])


def test_a_busy_server_is_asked_again(embedder):
    embedder.script = [failure(429, retry_after_ms="1")]
    Assistant().run("Hi", notes=["Likes tea"])
    assert stored() == ["Likes tea"]


def picky(examples=100, **settings):
    """Return an agent that embeds its examples, at two tokens each and 64 per call."""
    given = [Example(f"question {n}", str(n)) for n in range(examples)]
    prompt = Prompt("a", "1.0.0", "", examples=given, choose={"examples": 1})
    return Agent("a", prompt=prompt, model=ScriptedModel(lambda messages: "Hi", name="gpt-4o-mini"), **settings)


def test_each_attempt_waits_for_the_rate_limit(embedder, monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(rate_limits, "sleep", sleep)
    monkeypatch.setattr(rate_limits, "time", type("Clock", (), {"time": lambda: 1e9}))
    Path("checkrein.toml").write_text('[rate_limits."openai:text-embedding-3-small"]\nrequests_per_minute = 1')
    embedder.script = [failure(429, retry_after_ms="1")]
    _, spans = embeddings_of(picky().run("Hi"))
    assert (waits, len(embedder.requests)) == ([60, 120], 3)
    assert [span.span.attributes.get("checkrein.rate_wait_seconds") for span in spans] == [None, 60, 120]


def test_a_users_daily_budget_counts_embeddings_and_holds_for_them(embedder):
    agent = picky(user_budget=Budget(tokens=100, steps=5))
    results = [agent.run(text, user="ann") for text in ("Hi", "Hello")]
    assert [result.status for result in results] == ["stopped"] * 2 and "for today" in results[0].reason
    (today,) = use(DailySpending).today()
    assert (len(embedder.requests), today.tokens, today.steps) == (1, 127, 0) and today.usd > 0


def test_a_user_past_the_budget_causes_no_embedding_for_memory(embedder):
    assistant = Assistant(user_budget=Budget(tokens=1))
    assistant.run("one two")
    made = len(embedder.requests)
    assert (assistant.run("three four").status, len(embedder.requests)) == ("stopped", made)


@pytest.mark.parametrize("limit", [{"max_tokens": 200}, {"max_usd": 200 * 0.02 / 1e6}])
def test_a_tasks_limit_holds_between_batches(embedder, limit):
    agent = picky(1000, **limit)
    result = agent.run("Hi")
    assert (result.status, len(embedder.requests)) == ("stopped", 2)
    assert tracing.flush()
    assert replay(result.trace_id, agent).diverged_at is None


@pytest.mark.parametrize("body", [{}, {"data": []}, {"data": [{"embedding": "abc"}]}, "<html>"])
def test_a_reply_that_cannot_be_read_is_a_failed_span(embedder, body):
    embedder.script = [Raw(200, body)]
    assert "cannot be read" in embeddings_of(Assistant().run("Hi"))[1][0].error


def test_openais_key_goes_only_to_its_own_server(embedder, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-chat")
    Assistant().run("one")
    monkeypatch.setenv("OPENAI_BASE_URL", embedder.url)
    monkeypatch.delenv("CHECKREIN_EMBEDDINGS__BASE_URL")
    Assistant().run("two")
    monkeypatch.setenv("CHECKREIN_EMBEDDINGS__API_KEY", "own")
    Assistant().run("three")
    assert [headers["Authorization"] for headers in embedder.headers] == [
        "Bearer none",
        "Bearer for-chat",
        "Bearer own",
    ]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setenv("CHECKREIN_EMBEDDINGS__MODEL", "local:some/model")
    with pytest.raises(CheckreinError, match=r"`pip install 'huggingface-hub>=\S+ 'onnxruntime>=\S+ 'tokenizers>=\S+`"):
        Assistant().run("Hi")


@pytest.mark.slow
def test_the_real_embedder_finds_meaning_without_shared_words(real_embedder):
    assistant = Assistant()
    notes = ["Is allergic to peanuts", "Drives an old Volvo", "Prefers window seats on planes"]
    _, spans = embeddings_of(assistant.run("Hi", notes=notes))
    assert [(span.usage.input_tokens > 0, span.cost_usd) for span in spans] == [(True, 0)] * 2
    for asked, note in zip(("Suggest a snack", "My car broke down", "Book a flight " * 500), notes, strict=True):
        assert assistant.recalls(asked)[0] == note
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

    examples = [Example("Where is my parcel?", "shipping"), Example("I want my money back", "refund")]
    prompt = Prompt("a", "1.0.0", "", examples=examples, choose={"examples": 1})
    agent = Agent("a", prompt=prompt, model=ScriptedModel(lambda messages: messages[1]["content"]))
    assert [agent.run(text).output for text in ("Reimburse me", "Track the delivery")] == ["refund", "shipping"]


@pytest.mark.slow
def test_a_model_can_be_loaded_from_a_folder(real_embedder):
    from huggingface_hub import try_to_load_from_cache

    Path("checkrein.toml").write_text('[embeddings]\nmodel = "local:encoder"\n')
    Path("encoder/onnx").mkdir(parents=True)
    with pytest.raises(CheckreinError, match=r"a folder that holds onnx/model\.onnx and tokenizer\.json"):
        Assistant().run("Hi")
    for file in ("onnx/model.onnx", "tokenizer.json"):
        Path("encoder", file).symlink_to(try_to_load_from_cache("Xenova/all-MiniLM-L6-v2", file))
    Assistant().run("Hi", notes=["Likes tea"])
    assert Assistant().recalls("A drink") == ["Likes tea"]
