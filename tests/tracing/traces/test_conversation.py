import pytest

from checkrein.core.messages import ToolCall, assistant_message, message_text, tool_message
from checkrein.tracing import names
from checkrein.tracing.genai import encode_input, encode_output
from checkrein.tracing.store import load_trace
from checkrein.tracing.traces import first_difference, turns
from support.spans import NOON, call, keep, task, tool_call, trace_id

SYSTEM, YES = {"role": "system", "content": "Help."}, {"role": "user", "content": "yes"}
LOOK = assistant_message(None, [ToolCall("a", "look", '{"id":7}')])


def chat(trace, number, sent, answer):
    more = {names.INPUT_MESSAGES: encode_input(sent), names.OUTPUT_MESSAGES: encode_output(answer)}
    return call(trace, number, more=more, start=NOON + number)


def stored(trace, *spans):
    keep(task(trace), *spans)
    return load_trace(trace_id(trace))


def test_messages_come_back_as_they_were_written():
    picture = {"role": "user", "content": [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {}}]}
    broken = assistant_message("Hm", [ToolCall("b", "look", '{"id":')])
    sent = [SYSTEM, picture, LOOK, tool_message("a", '{"n": 1}'), broken]
    (span,) = stored(1, chat(1, 2, sent, LOOK)).model_calls
    assert (span.input_messages, span.output_messages) == (sent, [LOOK])


@pytest.mark.parametrize("recorded", ['[{"role": "user", "parts": [{"ty', "7", '[null, {"role": "user"}]', 3])
def test_other_content_gives_no_messages(recorded):
    (span,) = stored(1, call(1, more={names.INPUT_MESSAGES: recorded})).model_calls
    assert span.input_messages == []


def test_each_message_appears_once_unless_it_was_sent_twice():
    sure, done = assistant_message("Sure?"), assistant_message("Done.")
    trace = stored(
        1,
        chat(1, 2, [SYSTEM, YES], sure),
        chat(1, 3, [SYSTEM, YES, sure, YES], LOOK),
        tool_call(1, 4, "look", more={names.TOOL_CALL_ID: "a", names.TOOL_RESULT: "all of it"}, start=NOON + 4),
        chat(1, 5, [SYSTEM, YES, sure, YES, LOOK, tool_message("a", "all…")], done),
    )
    told = [(message_text(turn.message), turn.span and turn.span.step) for turn in turns(trace)]
    assert told == [
        ("Help.", None),
        ("yes", None),
        ("Sure?", 1),
        ("yes", None),
        ("", 2),
        ("all of it", 3),
        ("Done.", 4),
    ]


def test_the_first_difference_prefers_tool_calls_to_messages():
    def said(trace, greeting, action):
        return list(
            turns(stored(trace, chat(trace, 2, [YES], assistant_message(greeting)), chat(trace, 3, [], action)))
        )

    other = assistant_message(None, [ToolCall("a", "look", '{"id":8}')])
    old, reworded, changed = said(1, "Hi", LOOK), said(2, "Hello", LOOK), said(3, "Hello", other)
    assert first_difference(old, changed) == ("tool call", (old[2], changed[2]))
    assert first_difference(old, reworded) == ("message", (old[1], reworded[1]))
    assert first_difference(old, old)[1] == (None, None)
