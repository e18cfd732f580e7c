import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.evals.runs import RunInfo, RunLog, Trial
from checkrein.tracing import names
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.scores import Score
from checkrein.tracing.storage import compaction, file_storage
from checkrein.tracing.store import SpanWriter, Store, load_trace, maintenance_lock, start_due_maintenance
from support.disk import files_holding
from support.in_process import checkrein, checkrein_json
from support.server import eventually
from support.spans import NOON, SECOND, call, keep, select, span, task, total, trace_id

pytestmark = pytest.mark.both_engines

DAY = 86_400 * SECOND
SECRET = "the-secret-of-ann"


@pytest.fixture
def ann_and_bob(monkeypatch, engine):
    """Ann's text lies in a finalized, a retired and a raw segment, in a staged row, in scores and in a trial."""
    monkeypatch.setattr(file_storage, "MIN_SEGMENT_SPANS", 2)
    ann = {names.USER: "ann", names.CONVERSATION: "c1", names.INPUT: SECRET, names.RUN: "r"}
    keep(task(1, ann), task(2, {names.USER: "bob", names.INPUT: "bob's own"}, start=NOON + 2 * DAY))
    compaction.compact(current_workspace(), 2) if engine == "files" else use(Store).compact()
    keep(call(1, more={names.OUTPUT_MESSAGES: SECRET * 999}), call(2, start=NOON + 2 * DAY))
    events = [{"name": "e", "time_ns": NOON, "attributes": {"said": SECRET}}]
    keep(span(1, 3, 1, {"db.statement": SECRET}, events=events, status_code=2, status_message=SECRET))
    scores = [Score("ok", 1, trace_id(1), comment=SECRET), Score("stars", 2, conversation="c1", comment=SECRET)]
    use(SpanWriter).add_scores([*scores, Score("ok", 0, trace_id(2), comment="fine")])
    use(RunLog).create(RunInfo("r", ["ok"], 0))
    anns = Trial("c1", 0, {"ok": 1}, output=SECRET, variables={"name": SECRET}, user="ann", trace_id=trace_id(1))
    use(RunLog).add("r", [anns, Trial("c2", 0, {"ok": 1}, output="x", trace_id=trace_id(2))])


@pytest.mark.parametrize("content_only", [False, True])
@pytest.mark.parametrize("which", [{"users": ["ann"]}, {"trace_ids": ["10"]}, {"before_ns": NOON + DAY}])
def test_the_bytes_leave_the_disk(ann_and_bob, project, which, content_only):
    pruning, bill = PruneRequest(**which, content_only=content_only), total()
    planned = use(Store).prune(pruning, dry_run=True)
    assert (planned.trace_ids, planned.spans, planned.scores, planned.runs) == ([trace_id(1)], 3, 2, ["r"])
    assert len(files_holding(project, SECRET)) >= 4
    assert use(Store).prune(pruning) == planned
    assert files_holding(project, SECRET) == []
    assert (load_trace("2").input, load_trace("2").all_scores[0].comment) == ("bob's own", "fine")
    assert [(trial.output, trial.scores) for trial in use(RunLog).load("r")[1]] == [(None, {"ok": 1}), ("x", {"ok": 1})]
    assert use(RunLog).load("r")[1][0].user == ("ann" if content_only else None)
    assert len(select("FROM scores")) == (3 if content_only else 1)
    assert total() == (bill if content_only else total(where={"user": ["bob"]}))
    again = use(Store).prune(pruning, dry_run=True) if content_only else None
    assert again is None or (again.spans, again.scores) == (0, 0)


def test_a_late_span_is_finalized_with_a_trace_that_lost_its_content(ann_and_bob):
    use(Store).prune(PruneRequest(users=["ann"], content_only=True))
    keep(call(1, 4))
    assert (total(where={"user": ["ann"]}).cost_usd, load_trace("1").input) == (0.00042, None)


def test_every_condition_of_a_prune_must_hold(ann_and_bob):
    assert use(Store).prune(PruneRequest(NOON + DAY, users=["bob"])).trace_ids == []


def test_scores_without_one_trace_of_their_own():
    keep(task(1, {names.CONVERSATION: "c"}), task(2, {names.CONVERSATION: "c"}, start=NOON + 2 * DAY))
    lone = [Score("old", 1, trace_id(8), time_ns=NOON), Score("new", 1, trace_id(9), time_ns=NOON + 2 * DAY)]
    use(SpanWriter).add_scores([*lone, Score("whole", 1, conversation="c", time_ns=NOON)])
    for pruning, left in [
        (PruneRequest(users=["nobody"]), ["new", "old", "whole"]),
        (PruneRequest(NOON + DAY), ["new", "whole"]),
        (PruneRequest(trace_ids=[trace_id(9)]), ["whole"]),
        (PruneRequest(trace_ids=["2"]), []),
    ]:
        use(Store).prune(pruning)
        assert [row["name"] for row in select("FROM scores ORDER BY name")] == left


def test_a_user_whose_id_was_redacted_is_found(project):
    (project / "checkrein.toml").write_text('[privacy]\nredact = ["emails"]')
    keep(task(1, {names.USER: "ann@example.com"}), task(2, {names.USER: "bob@example.com"}))
    assert use(Store).prune(PruneRequest(users=["ann@example.com"])).trace_ids == [trace_id(1)]


def test_pruning_waits_for_compaction(ann_and_bob):
    with ThreadPoolExecutor() as pool:
        with maintenance_lock(current_workspace()):
            pruning = pool.submit(use(Store).prune, PruneRequest(users=["ann"]))
            with pytest.raises(TimeoutError):
                pruning.result(1)
        assert pruning.result().spans == 3


@pytest.mark.parametrize(
    "trigger", [lambda: keep(task(9)), start_due_maintenance], ids=["an append", "a server's timer"]
)
def test_retention_runs_by_itself(project, trigger):
    now = time.time_ns()
    for number, days in ((1, 40), (2, 10), (3, 1)):
        keep(call(number, more={names.INPUT: f"said {days} days ago"}, start=now - days * DAY))
    (project / "checkrein.toml").write_text("[retention]\ntraces_days = 30\ncontent_days = 7")
    trigger()
    eventually((project / ".checkrein" / "retention.stamp").exists)
    assert [row["input"] for row in select("FROM spans WHERE call = 'model' ORDER BY start_ns")] == [
        None,
        "said 1 days ago",
    ]
    assert files_holding(project, "0 days ago") == []


def test_the_command_says_what_it_will_delete_and_needs_a_yes(ann_and_bob):
    assert "give --before, --trace or --user" in checkrein("prune", "--yes", status=2).stderr
    refused = checkrein("prune", "--user", "ann", status=2).stderr
    assert "This deletes 1 trace (3 spans) and 2 scores" in refused and "--yes" in refused
    assert total().traces == 2
    assert checkrein_json("prune", "--user", "ann", "--yes")["trace_ids"] == [trace_id(1)]
    assert total().traces == 1
