import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkrein.core.errors import CheckreinError
from checkrein.tracing import names
from checkrein.tracing.privacy import PrivacyFilter, PrivacyRules
from support.spans import call

ALL = ("keys", "emails", "cards", "phones")
redact = PrivacyFilter(PrivacyRules(redact=ALL, patterns=(("order", r"ORD-\d+"),))).text

PRIVATE = {
    "key": [
        "sk-proj-" + "aB3_" * 10,
        "AKIA" + "A1B2" * 4,
        "ghp_" + "x" * 36,
        "ck_0123abcd_" + "0f" * 32,
        "Bearer " + "t0k" * 9,
        "eyJhbGciOiJ9.eyJzdWIiOiIx.c2ln",
        "-----BEGIN RSA PRIVATE KEY-----\nMIIE\nowIB\n-----END RSA PRIVATE KEY-----",
        "password=hunter22",
    ],
    "email": ["ann.lee+shop@mail.example.co.uk", "josé@exämple.org", "ann%40example.com"],
    "card": ["4111111111111111", "5555 5555 5555 4444", "3782-822463-10005"],
    "phone": ["+44 20 7946 0958", "+14155552671", "(415) 555-2671", "415.555.2671", "020 7946 0958", "06 12 34 56 78"],
    "order": ["ORD-1042"],
}
SAMPLES = [(kind, text) for kind, texts in PRIVATE.items() for text in texts]


def test_each_kind_is_replaced_by_its_name():
    for kind, private in SAMPLES:
        assert redact(f"请 use {private} now.") == f"请 use [redacted {kind}] now."
    for name in ("Authorization", "http.request.header.authorization", "HTTP_AUTHORIZATION", "Proxy-Authorization"):
        assert redact(f'{{"{name}": "Basic YTpi"}}') == f'{{"{name}": "[redacted key]"}}'
    assert redact("in 2024 4111 1111 1111 1111") == "in 2024 [redacted card]"
    assert redact("postgres://app:pw@db.example.com/x") == "postgres://[redacted key]@db.example.com/x"


def test_lookalikes_stay():
    for text in [
        "4111111111111112",
        "0.4111111111111111",
        "1790000000123456789 ns, 1790000000123 ms, 1790000000 s",
        "2026-09-15T12:00:00.123456+05:30 and 09/15/2026 and 15.09.2026",
        "550e8400-0123-4567-8901-446655440000",
        "lat +37.7749295, host 192.168.100.200:4318",
        "claude-3-5-sonnet@20240620 support@1.0.0 task-list-of-many-long-words-in-a-row",
        '{"password": {"type": "string"}, "max_tokens": 1.50e3}',
        '{"prior_authorization": "approved", "priorAuthorization": "denied"}',
        "aB3/" * 60 + "AIza" + "aB3x" * 12,  # within an image
        "aB3_" * 60 + "-sk-" + "aB3x" * 12,  # within encrypted reasoning
    ]:
        assert redact(text) == text


@pytest.mark.parametrize(
    ("redact", "samples"),
    [
        (redact, SAMPLES),
        (PrivacyFilter(PrivacyRules(redact=("keys",))).text, [sample for sample in SAMPLES if sample[0] == "key"]),
    ],
    ids=["all", "default"],
)
@given(st.data(), st.text('"\\/\n\t é🙂{}[]:,n', max_size=8), st.lists(st.integers(0, 5), max_size=4))
def test_json_at_any_depth_is_redacted_and_stays_valid(redact, samples, data, noise, layers):
    kind, private = data.draw(st.sampled_from(samples))
    wrappers = [
        json.dumps,
        lambda text: json.dumps([{"role": "user", "n": 1.5}, {"role": "tool", "content": text}], ensure_ascii=False),
        lambda text: json.dumps({"a": [text, None]}, indent=1),
        lambda text: json.dumps({"a": text}).replace("@", "\\u0040").replace("-", "\\u002d").replace("/", "\\/"),
        lambda text: f"The tool said {json.dumps({'a': text})} and stopped.",
        lambda text: json.dumps([{"role": {"role": text}}]),
    ]
    unwrappers = [
        json.loads,
        lambda text: json.loads(text)[1]["content"],
        lambda text: json.loads(text)["a"][0],
        lambda text: json.loads(text)["a"],
        lambda text: json.loads(text.removeprefix("The tool said ").removesuffix(" and stopped."))["a"],
        lambda text: json.loads(text)[0]["role"]["role"],
    ]
    text = f"x{noise}\n{private}\n{noise}"
    for layer in layers:
        text = wrappers[layer](text)
    text = redact(text)
    assert redact(text) == text
    for layer in reversed(layers):
        text = unwrappers[layer](text)
    assert text == f"x{noise}\n[redacted {kind}]\n{noise}"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ('{"card":  4111111111111111, "n": 1.0}', '{"card":  "[redacted card]", "n": 1.0}'),
        ('{"a": "{\\"c\\": [4111111111111111]}"}', '{"a": "{\\"c\\": [\\"[redacted card]\\"]}"}'),
        ('{"ann@example.com": 1, "Api-Key": "abc"}', '{"[redacted email]": 1, "Api-Key": "[redacted key]"}'),
        ('[{"cut": "short\\nann\\u0040example.com an', '[{"cut": "short\\n[redacted email] an'),
        ('["é \\ud800 ann@example.com"]', '["é \\ud800 [redacted email]"]'),
        ('{"a": "ann@example.com\\ud800"}', '{"a": "[redacted email]\\ud800"}'),
    ],
)
def test_odd_json(text, wanted):
    assert redact(text) == wanted


def test_own_patterns_see_one_value_at_a_time_and_cut_no_number():
    own = PrivacyFilter(PrivacyRules(patterns=(("ssn", r"^\d{9}$"), ("word", "red[a-z]+"), ("quoted", 'x".*y')))).text
    once = own('{"ssn": "123456789", "n": 123456789, "t": 1790000000123, "c": "reddish", "x": "y"}')
    assert json.loads(once) == json.loads(own(once))
    assert list(json.loads(once).values()) == [*["[redacted ssn]"] * 2, 1790000000123, "[redacted word]", "y"]


@pytest.mark.parametrize(("pattern", "said"), [("(?<=a)b", "no look-around"), ("(", "is not valid"), ("a*", "empty")])
def test_a_bad_pattern_is_named(pattern, said):
    with pytest.raises(CheckreinError, match=f"'mine'.*{said}"):
        PrivacyFilter(PrivacyRules(patterns=(("mine", pattern),)))


def test_a_function_gets_plain_values_and_its_failure_leaks_nothing():
    guard = PrivacyFilter(PrivacyRules(), lambda text: {"Ann\n": 'the "user"'}[text])
    assert json.loads(guard.text('{"name": "Ann\\n", "city": "Oslo"}')) == {
        "name": 'the "user"',
        "city": "[redacted unchecked]",
    }


@given(st.lists(st.sampled_from(["hi", "ann@example.com", "long " * 500, "}]", '{"role": 4111111111111111}'])))
def test_a_growing_history_is_redacted_as_if_it_were_new(contents):
    guard = PrivacyFilter(PrivacyRules(redact=ALL))
    for length in (*range(len(contents) + 1), 1):
        messages = [{"role": "user", "content": content} for content in contents[:length]]
        wanted = [message | {"content": redact(message["content"])} for message in messages]
        (kept,) = guard.spans([call(1, more={names.INPUT_MESSAGES: json.dumps(messages)})])
        assert kept.attributes[names.INPUT_MESSAGES] == json.dumps(wanted)
        assert (names.REDACTED in kept.attributes) == (messages != wanted)
        assert redact(json.dumps({"messages": messages, "n": 1})) == json.dumps({"messages": wanted, "n": 1})
