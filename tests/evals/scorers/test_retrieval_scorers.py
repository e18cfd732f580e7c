"""The scorers of retrieval, and the rubric that grades the retrieved documents."""

import math
from pathlib import Path

import pytest
from openai import OpenAI

from checkrein import tracing
from checkrein.core import CheckreinError
from checkrein.core.backend import use
from checkrein.evals import evaluate, judge, judge_pair, score_run
from checkrein.harness import Agent, Guard, ScriptedModel, replay
from checkrein.tracing.store import Store, load_trace
from support.judging import choice, grade, parts

SCORERS = ["recall", "mrr", "ndcg"]


def agent(searches):
    """Make each of the searches that the input lists. A letter stands for a document with that id."""
    for found in searches:
        with tracing.retrieval("help") as search:
            search.documents = [{"id": id, "text": f"About {id}."} for id in found] if isinstance(found, str) else found
    return "An answer."


def trial_of(searches, expected, scorers=SCORERS):
    return evaluate(agent, [{"input": searches, "expected_documents": expected}], scorers=scorers).trials[0]


def gain(*ranks):
    return sum(1 / math.log2(rank + 1) for rank in ranks)


@pytest.mark.parametrize(
    ("searches", "expected", "scores"),
    [
        (["abc"], ["b", "a"], (1, 1, 1)),
        (["xaxb"], "a, b, c", (2 / 3, 1 / 2, gain(2, 4) / gain(1, 2, 3))),
        (["xy"], ["a"], (0, 0, 0)),
        ([""], ["a"], (0, 0, 0)),
        (["aab"], '["a", "a", "b"]', (1, 1, gain(1, 3) / gain(1, 2))),
        (["ab"], "['a', 'b']", (1, 1, 1)),
        (["ab"], "a; b;", (1, 1, 1)),
        (["xxa", "ax"], "a", (1, 1, 1)),
        (["a", "b"], ["a", "b"], (1, 1, 1)),
        (["x7"], 7, (1, 1 / 2, gain(2))),
    ],
)
def test_the_scores(searches, expected, scores):
    assert list(trial_of(searches, expected).scores.values()) == pytest.approx(scores)


def test_a_setting_limits_the_ranks(backend):
    trial = trial_of(["xaby"], ["a", "b", "c"], ["recall=2", "recall=3", "mrr=1", "ndcg=2"])
    assert trial.scores == pytest.approx({"recall=2": 1 / 3, "recall=3": 2 / 3, "mrr": 0, "ndcg": gain(2) / gain(1, 2)})
    assert trial.reasons["recall=2"] == "missed b, c; retrieved x, a"


@pytest.mark.parametrize(
    ("expected", "recall"),
    [
        ("n1", 1),
        ("refunds.md", 1),
        ("help/refunds.md", 1),
        ("funds.md", 0),
        ({"text": "FIVE days"}, 1),
        ({"text": "six days"}, 0),
        ({"id": "n1", "page": "3"}, 1),
        ({"source": "/srv/help/refunds.md", "page": 4}, 0),
    ],
)
def test_the_ways_to_name_a_document(expected, recall):
    found = {"id": "n1", "text": "It takes five\ndays.", "metadata": {"source": "/srv/help/refunds.md", "page": 3}}
    assert trial_of([[found]], [expected], "recall").scores == {"recall": recall}


@pytest.mark.parametrize(
    ("searches", "expected", "reason"),
    [
        ([], ["a"], "has no retrieval"),
        (["a", None], ["a"], "were not recorded"),
        ([["Only text."]], ["a"], "has no id or source"),
        ([[{"id": "a"}]], [{"text": "five days"}], "has no text"),
        (["a"], [], "has no `expected_documents`"),
        (["a"], '["a"', "not valid JSON"),
        (["a"], [{"text": " "}], "neither a document's name"),
    ],
)
def test_what_is_unknown_is_not_zero(searches, expected, reason):
    trial = trial_of(searches, expected)
    assert trial.scores == dict.fromkeys(SCORERS) and reason in trial.reasons["recall"]


def test_mistakes_are_refused_before_any_trial():
    with pytest.raises(CheckreinError, match=r"--map metadata\.expected_documents=COLUMN"):
        evaluate(agent, [{"input": ["a"], "sources": "a"}], scorers="recall")
    with pytest.raises(CheckreinError, match="--scorer recall"):
        evaluate(agent, [{"input": ["a"], "expected_documents": "a"}])
    for setting in ("0", "five", "-1", ""):
        with pytest.raises(CheckreinError, match="Write recall=5"):
            trial_of(["a"], "a", f"recall={setting}")


def test_a_spreadsheet_and_a_mapped_column():
    Path("cases.csv").write_text('input,Expected Documents,sources\nab,"a, c",b\n')
    assert evaluate(lambda found: agent([found]), "cases.csv", scorers="recall").trials[0].scores == {"recall": 0.5}
    Path("cases.csv").write_text("input,sources\nab,b\n")
    mapping = {"metadata.expected_documents": "sources"}
    run = evaluate(lambda found: agent([found]), "cases.csv", scorers="mrr", mapping=mapping)
    assert run.trials[0].scores == {"mrr": 0.5}


def test_a_stored_run_is_scored_from_its_traces(backend):
    run = evaluate(agent, [{"input": ["xa"], "expected_documents": "a"}], scorers="completed")
    rescored = score_run(run, ["mrr", lambda trace: len(trace.documents)])
    assert rescored.trials[0].scores == {"completed": 1, "mrr": 0.5, "lambda": 2}


def test_with_content_off_a_trial_is_scored_and_no_document_is_stored(project):
    (project / "checkrein.toml").write_text("[privacy]\ncapture_content = false\n")

    def fixed(question):
        return agent([[{"id": "salaries.md", "text": "Private."}, {"id": "a"}]])

    trial = evaluate(fixed, [{"input": "Pay?", "expected_documents": "a, b"}], scorers="recall").trials[0]
    assert trial.scores == {"recall": 0.5}
    tracing.flush()
    use(Store).compact()
    stored = b"".join(path.read_bytes() for path in project.rglob("*") if path.is_file())
    assert b"salaries" not in stored and load_trace(trial.trace_id).documents is None


def test_the_rubric_shows_the_judge_the_documents_and_not_the_answer(model_server):
    model_server.script = [grade(4), grade(1), grade(5)]
    scorer = judge("context_relevance", model="openai:gpt-4o-mini")
    cases = [{"input": searches} for searches in (["ab", "b"], [""], [], [[{"id": "a"}]])]
    run = evaluate(agent, cases, scorers=scorer, concurrency=1)
    assert [trial.scores["context_relevance"] for trial in run.trials] == [4, 1, None, None]
    assert [parts(request)["answer"] for request in model_server.requests] == [
        "Document 1:\nAbout a.\n\nDocument 2:\nAbout b.",
        "No document was found.",
    ]
    evaluate(agent, cases[:1], scorers=judge("helpfulness", model="openai:gpt-4o-mini"))
    assert "About a." not in str(model_server.requests[-1])


def test_a_guard_cannot_use_the_rubric():
    with pytest.raises(CheckreinError, match="which a guard does not see"):
        Agent("shop", model=ScriptedModel(["Hi."]), guards=[Guard.judge("context_relevance")]).run("Hello")


def test_a_replay_searches_again(model_server):
    def answering(searches):
        OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": agent(searches)}])

    replayed = replay(evaluate(answering, [{"input": ["ab"]}]).trials[0].trace_id, answering)
    assert (replayed.status, [document.id for document in replayed.trace.documents]) == ("completed", ["a", "b"])


def test_a_pair_is_judged_by_its_documents():
    first, second, unknown = (load_trace(trial_of(each, "a").trace_id) for each in (["a"], ["b"], []))
    model = ScriptedModel([choice("tie")] * 2)
    assert judge_pair(first, second, rubric="context_relevance", model=model).asked
    assert not judge_pair(first, second, rubric="helpfulness", model=model).asked
    assert judge_pair(first, unknown, rubric="context_relevance", model=model).winner is None
