"""Searching a batch for keys at once redacts the same text as redacting each value of each span."""

import json
import random

import pytest

from checkrein.tracing import names
from checkrein.tracing.privacy import PrivacyFilter, PrivacyRules
from support.spans import span

KEYS = PrivacyRules(redact=("keys",))
KEY = "sk-proj-" + "aB3_" * 10
ODD_TEXTS = (
    *(KEY, "AKIA" + "A1B2" * 4, "Bearer " + "t0k" * 9, "password=hunter22", "postgres://app:pw@db/x"),
    *("-----BEGIN PRIVATE KEY-----\nMIIE", json.dumps({"api_key": "abc"}), '"\\u0073' + KEY[1:] + '"'),
    *("https://example.com", "my password", "-----BEGIN ", "PRIVATE KEY-----", "sk-", "é" * 300, "\\", ""),
)


def random_spans(rng, count):
    """Yield the spans of interleaved conversations. Now and then a text holds a key, or looks as if it might."""

    def text():
        words = rng.choices(("refund", "été", "请", "order 7", "\n"), k=rng.choice((1, 3, 3, 3, 3, 3, 900)))
        if rng.random() < 0.04:
            words.insert(rng.choice((0, len(words))), rng.choice(ODD_TEXTS))
        return " ".join(words)

    def now_and_then(value):
        return value if rng.random() < 0.04 else None

    histories = {trace: [] for trace in range(1, 5)}
    for number in range(1, count):
        messages = histories[trace := rng.randint(1, 4)]
        if messages and rng.random() < 0.2:
            del messages[rng.choice((0, slice(None)))]
        messages += [{"role": "user", "content": text()} for _ in range(rng.choice((0, 1, 1, 1, 2)))]
        attributes = {
            "gen_ai.input.messages": json.dumps(messages, ensure_ascii=trace % 2) if rng.random() < 0.8 else text(),
            "gen_ai.output.messages": text(),
            names.INPUT: now_and_then(json.dumps([{"content": rng.choice(ODD_TEXTS)}])),
            names.USER: rng.choice((text(), 7)),
            "tags": [text(), *[[KEY]] * (rng.random() < 0.02)],
            "nested": now_and_then(rng.choice(({"secret": "abc"}, {"bytesValue": "cGFzc3dvcmQ9aHVudGVyMjI="}))),
            rng.choice(("api_key", KEY)): now_and_then("abc"),
        }
        made = span(trace, number, None, {key: value for key, value in attributes.items() if value}, text())
        made.status_message = now_and_then(rng.choice(ODD_TEXTS))
        made.extras = {"flags": 256} | (now_and_then({"trace_state": KEY}) or {})
        made.events = now_and_then([{"name": rng.choice(ODD_TEXTS), "time_ns": 1, "attributes": {}}]) or []
        made.links = now_and_then([{"trace_id": "1" * 32, "span_id": "1" * 16, "attributes": {"a": KEY}}]) or []
        made.resource = {"host": KEY} if rng.random() < 0.002 else {}
        yield made


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_is_redacted_as_its_values_are(seed):
    rng = random.Random(seed)
    spans = list(random_spans(rng, 800))
    screening, thorough = PrivacyFilter(KEYS), PrivacyFilter(KEYS, function=str)  # a function must see every text
    found = []
    while len(found) < len(spans):
        found += screening.spans(spans[len(found) : len(found) + rng.choice((1, 5, 60))])

    assert found == thorough.spans(spans)
    assert 0.15 < sum(names.REDACTED in each.attributes for each in found) / len(found) < 0.6
