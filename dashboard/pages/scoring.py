"""A person's score on a trace."""

import streamlit as st

from ...core.backend import use
from ...core.errors import CheckreinError
from ...tracing.scores import Score
from ...tracing.store import Store
from ...tracing.trace import Trace
from ..access import require
from ..markup import show, tag
from ..parts import heading

_OUTCOME = "score-outcome"


def score_form(trace: Trace) -> None:
    show(heading("Give a score", "1 is a pass and 0 a fail, or use any scale. The latest of a name is what counts."))
    with st.form(f"score-{trace.trace_id}", border=False):
        name, value, comment, save = st.columns([2, 1.3, 5, 1.2], vertical_alignment="bottom")
        name.text_input("Name", "correct", key="score-name")
        value.number_input("Value", value=None, step=1.0, format="%g", key="score-value")
        comment.text_input("Comment", key="score-comment")
        save.form_submit_button("Save score", on_click=_save, args=[trace.trace_id], width="stretch")
    if outcome := st.session_state.pop(_OUTCOME, None):
        show(outcome)


def _save(trace_id: str) -> None:
    name, value, comment = (st.session_state[f"score-{part}"] for part in ("name", "value", "comment"))
    try:
        require("ingest")
        if value is None:
            raise CheckreinError("A score needs a value, such as 1 or 0.")
        use(Store).add_scores([Score(name.strip(), value, trace_id, source="person", comment=comment.strip() or None)])
    except CheckreinError as error:
        st.session_state[_OUTCOME] = tag("div.problem", f"Nothing was saved. {error}")
    else:
        st.session_state.update({_OUTCOME: f"Saved {name} = {value:g}.", "score-value": None, "score-comment": ""})
