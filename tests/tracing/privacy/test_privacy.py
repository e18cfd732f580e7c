import base64
import dataclasses
import itertools

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import UnavailableError
from checkrein.core.files import read_bytes
from checkrein.core.jsontext import parse_or_keep
from checkrein.evals.runs import RunInfo, RunLog, Trial
from checkrein.tracing import Trace, names
from checkrein.tracing.cost import PriceList
from checkrein.tracing.ingest import read_trace_file
from checkrein.tracing.privacy import PrivacyFilter, PrivacyRules
from checkrein.tracing.scores import Score
from checkrein.tracing.sdk import redact, send_finished
from checkrein.tracing.store import SpanWriter, load_trace
from support.collector import collector
from support.disk import files_holding
from support.outside import shared_file
from support.server import Server
from support.spans import NOON, call, keep, select, span, task, total, trace_id

pytestmark = pytest.mark.both_engines

MAIL = "ann@example.com"
EMAILS = '[privacy]\nredact = ["emails", "keys"]\n'


def configure(folder, settings):
    (folder / "checkrein.toml").write_text(settings)


def everywhere():
    free = {"text": MAIL, "list": [MAIL], "map": {"deep": {MAIL: MAIL}}, MAIL: 1}
    labels = {names.USER: MAIL, names.CONVERSATION: MAIL, names.METADATA_PREFIX + "to": MAIL, names.INPUT: MAIL}
    return dataclasses.replace(
        task(1, free | labels | {"blob": {"bytesValue": base64.b64encode(MAIL.encode()).decode()}}),
        name=MAIL,
        status_message=MAIL,
        events=[{"name": MAIL, "time_ns": NOON, "attributes": free}],
        links=[{"trace_id": trace_id(2), "span_id": "4111111111111111", "attributes": free}],
        resource=free,
        scope={"name": "x", "attributes": free},
        extras={"trace_state": f"to={MAIL}"},
    )


def test_personal_data_is_not_redacted_until_it_is_configured(project):
    keep(everywhere())
    assert load_trace("1").top.span == everywhere()
    assert files_holding(project, MAIL)


@pytest.mark.parametrize("settings", ["", '[privacy]\nredact = ["phones"]\n'])
def test_keys_are_redacted_by_default(backend, settings):
    key = "sk-proj-" + "aB3_" * 10
    configure(backend, settings)
    with tracing.task("support", input=f"My key is {key}.") as running:
        running.output = {"password": "hunter22"}
    assert tracing.flush()
    assert select("SELECT input, output FROM traces") == [
        {"input": "My key is [redacted key].", "output": '{"password":"[redacted key]"}'}
    ]
    assert not files_holding(backend, key)


def test_an_empty_list_turns_redaction_off(project):
    configure(project, "[privacy]\nredact = []\n")
    keep(task(1, {names.INPUT: "password=hunter22"}))
    assert load_trace("1").input == "password=hunter22"


def test_redaction_reaches_every_field_before_the_disk(project):
    configure(project, EMAILS)
    keep(everywhere(), call(1), span(1, 3, 1, {"http.request.header.authorization": ["Basic YTpi"]}))
    use(SpanWriter).add_scores([Score("ok", 1, conversation=MAIL, comment=f"said {MAIL}")])
    use(RunLog).create(RunInfo("r", ["ok"], 0))
    texts = dict.fromkeys(("input", "expected", "output", "error", "user"), MAIL)
    named = {field: {"a": MAIL} for field in ("metadata", "reasons", "variables")}
    use(RunLog).add("r", [Trial("c", 0, {}, **texts, **named, turns=[texts])])
    assert files_holding(project, MAIL) == files_holding(project, "YTpi") == []
    trace = load_trace("1")
    assert base64.b64decode(trace.top.span.attributes["blob"]["bytesValue"]) == b"[redacted email]"
    assert [names.REDACTED in each.span.attributes for each in trace.spans] == [True, False, True]
    assert [score.comment for score in trace.all_scores] == [redact(f"said {MAIL}")] == ["said [redacted email]"]


def test_redacted_users_stay_apart_and_can_be_found(project):
    configure(project, EMAILS)
    keep(task(1, {names.USER: MAIL}), call(1), task(2, {names.USER: "bob@example.com"}), call(2))
    assert len(select('SELECT DISTINCT "user" FROM traces')) == 2
    assert total(where={"user": [MAIL]}).llm_calls == 1


def test_a_greedy_pattern_damages_no_id_time_or_bill(project):
    configure(project, "[privacy.patterns]\ndigits = '\\d+'")
    more = {names.INPUT_TOKENS: "1000", names.RESPONSE_ID: "r-1", names.INPUT: "call 911"}
    keep(call(1, model="gpt-4o-mini-2024-07-18", more=more, events=[{"name": "e", "time_ns": NOON, "attributes": {}}]))
    kept = load_trace(trace_id(1)).top
    assert (kept.input, kept.cost_usd) == ("call [redacted digits]", pytest.approx(0.00021))
    assert (kept.span.start_ns, kept.span.events[0]["time_ns"], kept.facts["response_id"]) == (NOON, NOON, "r-1")


def test_without_capture_only_labels_and_the_bill_are_stored(project):
    configure(project, "[privacy]\ncapture_content = false")
    with pytest.raises(KeyError), tracing.task("support", input=MAIL, user="u7", metadata={"tenant": "acme"}) as run:
        send_finished(
            dataclasses.replace(call(1, more={names.INPUT_MESSAGES: MAIL, "odd": MAIL}), trace_id=run.trace_id)
        )
        tracing.score("ok", 0, comment=MAIL)
        raise KeyError(MAIL)
    assert tracing.flush() and not files_holding(project, MAIL)
    trace = load_trace(run.trace_id)
    assert (trace.top.error, trace.metadata, trace.scores) == ("KeyError", {"tenant": "acme"}, {"ok": 0})
    assert total(where={"user": ["u7"]}).cost_usd == 0.00021
    assert all(each.span.attributes[names.CONTENT_REMOVED] for each in trace.spans)


def test_a_function_beside_the_settings_is_found_from_any_folder(project, monkeypatch):
    configure(project, '[privacy]\nfunction = "name_scrubber:scrub"')
    (project / "name_scrubber.py").write_text("def scrub(text):\n    return text.replace('Ann', 'someone')")
    (project / "below").mkdir()
    monkeypatch.chdir(project / "below")
    keep(task(1, {names.INPUT: "I am Ann"}))
    assert load_trace("1").input == "I am someone"


@pytest.mark.parametrize("line", ['redact = ["email"]', 'function = "absent:scrub"', "patterns.a = '('"])
def test_faulty_rules_store_nothing_and_let_the_sender_try_again(project, line):
    configure(project, f"[privacy]\n{line}")
    with pytest.raises(UnavailableError, match=r"checkrein\.toml"):
        keep(everywhere())
    assert not files_holding(project, MAIL)


def test_a_collector_gets_redacted_spans_and_those_sent_again(project, monkeypatch):
    configure(project, EMAILS)
    with collector(monkeypatch) as received:
        with tracing.task("support", input=MAIL) as run:
            run.span.add_event("asked", {"by": MAIL})
        send_finished(everywhere())
        assert tracing.flush()
    assert [each.trace_id.hex() for each in received] == [run.trace_id, trace_id(1)]
    assert (received[1].start_time_unix_nano, received[0].events[0].name) == (NOON, "asked")
    assert MAIL not in str(received) and "[redacted email]" in str(received[0])
    assert not files_holding(project, MAIL)


def test_a_remote_agent_applies_its_own_rules_and_the_servers(project, monkeypatch):
    configure(project, "[privacy.patterns]\norder = 'ORD-\\d+'")
    server = Server(project / "server", keys=True)
    configure(server.folder, EMAILS)
    with server, collector(monkeypatch) as received:
        server.connect(monkeypatch, "ingest")
        with tracing.task("support", input=f"{MAIL} ORD-7") as run:
            tracing.score("ok", 1, comment="ORD-7")
        assert tracing.flush()
        server.connect(monkeypatch, "read")
        assert load_trace(run.trace_id).input == redact(f"{MAIL} ORD-7") == "[redacted email] [redacted order]"
    assert len(received) == 1 and MAIL not in str(received)
    assert files_holding(project, MAIL) == files_holding(project, "ORD-7") == []


def test_no_rule_changes_the_bill_or_breaks_json_in_any_public_trace_file():
    def bills(spans):
        traces = [Trace(group, PriceList()) for _, group in itertools.groupby(spans, lambda span: span.trace_id)]
        return [(t.tokens("input_tokens"), t.tokens("output_tokens"), t.priced_usd, len(t.tool_calls)) for t in traces]

    def json_values(spans):
        values = [parse_or_keep(value) for span in spans for value in span.attributes.values()]
        return [isinstance(value, dict | list) for value in values]

    greedy = PrivacyFilter(
        PrivacyRules(redact=("keys", "emails", "cards", "phones"), patterns=(("word", r"\bthe\b|\d{5,}"),))
    )
    for path in sorted(shared_file("traces").glob("*/*.json*")):
        spans = sorted(read_trace_file(read_bytes(path), path).spans, key=lambda span: span.trace_id)
        redacted = greedy.spans(spans)
        assert (
            bills(spans) == bills(redacted) == bills(PrivacyFilter(PrivacyRules(capture_content=False)).spans(spans))
        ), path
        for each in redacted:
            each.attributes.pop(names.REDACTED, None)
        assert json_values(spans) == json_values(redacted), path
