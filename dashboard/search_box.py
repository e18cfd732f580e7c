"""The filter bar's search box, which also opens a trace whose id is pasted into it."""

import streamlit as st

from ..core.backend import use
from ..tracing.queries.records import Filter, TraceQuery
from ..tracing.span import trace_id_in
from ..tracing.store import Store
from . import view


def search_box() -> None:
    """Draw the search box. If its text is the id of a stored trace, navigate to that trace's page.

    This happens only when the text has changed since the box was last drawn. Otherwise, a visitor who pressed the
    browser's Back button would be sent straight to the trace again.
    """
    text = view.text_input("Search", "q", "Any words, or a trace's id")
    is_new, st.session_state["searched"] = text != st.session_state.get("searched"), text
    if is_new and (prefix := trace_id_in(text)):
        found = use(Store).traces(TraceQuery(Filter(where={"trace": [prefix]}, all_traces=True), limit=1))
        if found.total == 1:
            view.go(view.to("trace", id=found.traces[0].trace_id, q=None))
            st.rerun()
