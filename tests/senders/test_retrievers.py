"""The retriever spans of real instrumentations give their query and documents."""

import pytest

from checkrein.tracing.store import load_trace
from support import frameworks
from support.billing_provider import BillingProvider
from support.senders import PROGRAMS, run_offline, senders_python
from support.spans import keep, select

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("sender", ["langchain", "llama_index", "opentelemetry", "langfuse", "langsmith", "mlflow"])
def test_a_search_shows_its_documents(sender, project):
    with BillingProvider() as collector:
        if sender in ("langchain", "llama_index"):
            frameworks.run(sender, PROGRAMS / "retrieve.py", collector.url, sender)
        else:
            run_offline(senders_python(), PROGRAMS / "retrieve.py", collector.url, sender)
    keep(*collector.spans)
    (trace_id,) = {span.trace_id for span in collector.spans}
    trace = load_trace(trace_id)
    assert [search.query for search in trace.retrievals] == ["When is my refund paid?"]
    assert [document.id for document in trace.documents] == ["refunds", "shipping"]
    if sender != "opentelemetry":  # which records only ids and scores
        assert [(document.name, document.text) for document in trace.documents] == [
            ("refunds.md", "Refunds take five days."),
            ("shipping.md", "Parcels ship on Mondays."),
        ]

    (project / "checkrein.toml").write_text("[privacy]\ncapture_content = false\n")
    for span in collector.spans:
        span.trace_id = "f" * 32
    keep(*collector.spans)
    assert load_trace("f" * 32).retrievals and load_trace("f" * 32).documents is None
    stored = str(select("SELECT * FROM spans WHERE trace_id LIKE 'ffffffff%'"))
    assert not any(word in stored for word in ("five days", "refund paid", "refunds.md"))
