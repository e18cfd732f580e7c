"""The query for the spans in which failures began.

One exception fails every span that it propagates through, and each instrumentation records it in a different place: in
`error.type`, in an `exception` event, or only in the status message, with or without a traceback.
"""

from ..names import RECORDER
from ..span import STATUS_ERROR


def _after_last(key: str) -> str:
    """Return SQL for the part of the JSON column `events` that follows the last occurrence of `"<key>":`.

    That text starts with the value of the attribute `key`. The SQL gives NULL if no event has the attribute.
    """
    return f"""if(contains(events, '"{key}":'), split_part(events, '"{key}":', -1), NULL)"""


_FAILED = rf"""
    SELECT trace_id, span_id, parent_id, start_ns, end_ns, sender, kind AS span_kind, events,
        if(kind IN ('llm', 'embedding'), 'model', call) AS failed_call,
        coalesce(if(kind = 'tool', tool, NULL), name) AS step,
        nullif(regexp_extract({_after_last("exception.type")}, '^"(?:[^"]*\.)?([^".]+)"', 1), '') AS raised,
        nullif(json_extract_string(
            nullif(regexp_extract({_after_last("exception.message")}, '^("(?:[^"\\]|\\.)*")', 1), ''), '$'
        ), '') AS raised_text,
        nullif(split_part(status_message, 'Traceback (most recent call last):', 1), '') AS status_text,
        error_type, if(status = 'stopped', status, NULL) AS stopped
    FROM whole WHERE status_code = {STATUS_ERROR} OR status IN ('failed', 'stopped')
"""

_NAMED = rf"""
    SELECT * EXCLUDE (failed_call, raised, raised_text, status_text, error_type, stopped), failed_call AS call,
        coalesce(error_type, raised, nullif(regexp_extract(status_text, '^([\w.]+)(?:: |\()', 1), ''), stopped)
            AS named,
        coalesce(raised_text, status_text) AS text,
        if(raised IS NULL OR raised_text IS NULL, status_text, concat(raised, ': ', raised_text)) AS message
    FROM ({_FAILED})
"""


def _within(inner: str, outer: str) -> str:
    """Return an SQL condition that the span `inner` ran within the time of the span `outer`, in the same trace.

    `inner` must be strictly shorter, so that two spans with equal times are not each within the other.
    """
    return f"""{inner}.trace_id = {outer}.trace_id
        AND {inner}.start_ns >= {outer}.start_ns AND {inner}.end_ns <= {outer}.end_ns
        AND {inner}.end_ns - {inner}.start_ns < {outer}.end_ns - {outer}.start_ns"""


# An HTTP server's span gives only a status code, such as 500, as its error type, so any child's error may be the cause.
# A span's traceback also names the earlier exceptions in its chain, which may include a child's.
_NAMES_NO_CAUSE = "(span.named IS NULL OR regexp_matches(span.named, '^[0-9]+$'))"
_PASSES_ON_CHILD = f"""{_NAMES_NO_CAUSE} OR child.named = span.named OR contains(span.message, child.text)
    OR contains(span.events, concat(coalesce(child.named, 'no name'), ': '))"""

# Parallel calls can fail in the same way, and each counts as a failure.
_PASSES_ON_NESTED = f"""NOT ((nested.call = span.call AND nested.sender = span.sender) IS TRUE) AND (
    contains(span.message, nested.text) OR (nested.text IS NULL AND nested.named = span.named)
    OR (span.call IS NULL AND span.text IS NULL AND {_NAMES_NO_CAUSE})
)"""

# These failed spans are excluded, in order:
# 1. The HTTP requests of a failed model call. They include checkrein's own recordings of a call that an instrumentation
#    also reports, since the instrumentation's span names the exception that the application saw.
# 2. A parent that propagates its child's error.
# 3. A span that propagates the error of one that ran within its time. LangGraph has these, since it records a node's
#    function as a sibling of the steps that it runs, rather than as their parent.
FAILURES = f"""
    WITH failed AS MATERIALIZED ({_NAMED}),
    steps AS MATERIALIZED (
        SELECT span.* FROM failed span ANTI JOIN (FROM failed WHERE call = 'model') model
            ON {_within("span", "model")} AND (
                (span.span_kind = 'other' AND span.call IS NULL)
                OR (span.sender = '{RECORDER}' AND coalesce(model.sender, '') != '{RECORDER}')
            )
    ),
    innermost AS MATERIALIZED (
        SELECT span.* EXCLUDE (events) FROM steps span ANTI JOIN steps child
            ON child.trace_id = span.trace_id AND child.parent_id = span.span_id AND ({_PASSES_ON_CHILD})
    )
    SELECT span.*, coalesce(span.named, 'error') AS kind, concat(kind, ' in ', span.step) AS failure
    FROM innermost span ANTI JOIN innermost nested ON {_within("nested", "span")} AND {_PASSES_ON_NESTED}
"""
