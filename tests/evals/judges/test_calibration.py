import random
from dataclasses import replace

import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.evals import Run
from checkrein.evals.judges import SampleLog, calibrate, calibrate_table, draw_sample, next_item, save_label
from checkrein.evals.runs import RunLog
from support.judging import command, command_json, read_csv, write_csv
from support.runs import make_run, store


def graded(name, grades, outputs=None, **columns):
    questions = [f"question {number}" for number in range(len(grades))]
    return store(make_run(name, grades, input=questions, output=outputs or ["answer"] * len(grades), **columns))


def label_sheet(sample, label):
    command("judge", "samples", sample, "--out", f"{sample}.csv")
    rows = [row | {"label": label(row)} for row in read_csv(f"{sample}.csv")]
    return command_json("judge", "label", sample, write_csv(f"{sample}.csv", rows))


def test_labels_overturn_a_judge_with_length_bias(backend):
    """The candidate is right less often and always longer, and the judge passes most long answers."""
    draws = random.Random(3)
    for name, rate, padding in (("old", 0.8, 1), ("new", 0.4, 20)):
        right = [draws.random() < rate for _ in range(300)]
        outputs = [("right" if is_right else "wrong") + "." * padding * draws.randint(1, 9) for is_right in right]
        graded(name, [int(each or len(text) > 40) for each, text in zip(right, outputs, strict=True)], outputs)
    command("judge", "sample", "check", "--run", "old", "--run", "new", "--size", 80, "--seed", 1)

    saved = label_sheet("check", lambda row: "Pass" if row["answer"].startswith("right") else "fail")
    found = calibrate("check")

    assert saved == {"saved": 160, "items": 160, "labelled": 160}
    assert list(read_csv("check.csv")[0]) == ["item", "request", "answer", "label"]
    assert (found.difference.cases, found.difference.labelled, found.difference.verdict) == (300, 80, "worse")
    assert found.difference.low < -0.4 < found.difference.high < 0 < found.difference.judge_only
    assert [each.low < truth < each.high for each, truth in zip(found.estimates, (0.8, 0.4), strict=True)] == [True] * 2
    assert found.agreement.sensitivity == 1 and found.agreement.specificity < 0.5
    assert "favours longer answers" in repr(found) and "new is worse" in repr(found)


def test_a_sample_is_blind_and_is_labelled_item_by_item(backend):
    graded("old", [5] * 12, ["one"] * 12, limits=(1, 5))
    graded("new", [2] * 12, ["two"] * 12, limits=(1, 5))
    draw_sample("check", ["old", "new"], size=10, seed=5)

    first = next_item("check")
    assert first.choices == ["1", "2", "3", "4", "5"] and next_item("check", [first.id]).id != first.id
    seen = []
    while item := next_item("check"):
        assert "old" not in repr(item) and "new" not in repr(item)
        seen.append(item.answers[0].text)
        save_label("check", item.id, 5 if seen[-1] == "one" else "3")

    assert set(seen[::2]) == {"one", "two"}
    found = calibrate("check")
    assert (found.agreement.items, found.agreement.agreed) == (20, 10)
    assert found.agreement.weighted_kappa.value > found.agreement.kappa.value
    assert [each.value for each in found.estimates] == [5, 3]
    assert (found.difference.judge_only, found.difference.value, found.difference.verdict) == (-3, -2, "inconclusive")
    assert [(each["name"], each["labelled"]) for each in command_json("judge", "samples")] == [("check", 20)]
    with pytest.raises(CheckreinError, match="Give one of: 1, 2, 3, 4, 5"):
        save_label("check", first.id, 6)


def test_the_corrected_figures_of_a_stopped_run_allow_for_the_stop():
    graded("old", [0, 1] * 10)
    graded("new", [1] * 20)
    draw_sample("check", ["old", "new"], size=20, seed=5)
    while item := next_item("check"):
        save_label("check", item.id, "pass")
    fixed = calibrate("check").difference

    use(RunLog).update(replace(use(RunLog).load("new")[0], until_decided=True, stopped_early=True))

    assert calibrate("check").difference.high > 1.5 * fixed.high > 0


def test_failures_need_no_label_and_count_only_up_to_where_labelling_has_reached():
    graded("run", [0, 1] * 50, outcome=["failed", "completed"] * 50)
    draw_sample("check", ["run"], size=100, seed=2)
    assert calibrate("check").agreement is None and "nothing is labelled" in repr(calibrate("check"))
    for _ in range(10):
        save_label("check", next_item("check").id, "pass")

    found = calibrate("check")

    assert (found.agreement.items, found.agreement.kappa) == (10, None)
    (note,) = found.notes
    assert note.startswith(f"{found.estimates[0].labelled - 10} items counted as labelled")
    assert 10 < found.estimates[0].labelled < 35 and found.estimates[0].low < 0.5 < found.estimates[0].high
    save_label("check", next_item("check", [next_item("check").id]).id, "pass")
    assert "Skipped in the sample: 1 item" in calibrate("check").notes[0]


def test_repeats_count_as_one_case_and_labels_serve_another_judge():
    run = make_run("run", [[1, 1, 0]] * 6, input=["q"] * 6, output=["a"] * 6)
    trials = [replace(trial, scores=trial.scores | {"strict": 0, "share": 0.5}) for trial in run.trials]
    store(Run(replace(run.info, scores=["ok", "strict", "share"]), trials))
    with pytest.raises(CheckreinError, match="with --score"):
        draw_sample("check", ["run"])
    with pytest.raises(CheckreinError, match="not on a scale of at most"):
        draw_sample("check", ["run"], score="share")
    draw_sample("check", ["run"], score="ok")
    label_sheet("check", lambda row: 0)

    (estimate,) = calibrate("check").estimates

    assert (estimate.cases, estimate.labelled, estimate.judge_only) == (6, 6, pytest.approx(2 / 3))
    assert calibrate("check", "strict").agreement.share == 1


def test_labels_are_never_applied_to_other_answers():
    graded("run", [1, 0])
    draw_sample("check", ["run"])
    with pytest.raises(CheckreinError, match="exists already"):
        draw_sample("check", ["run"])
    use(RunLog).delete("run")
    anew = make_run("run", [0, 1])
    store(Run(replace(anew.info, created_ns=1), anew.trials))
    with pytest.raises(CheckreinError, match="was replaced after"):
        calibrate("check")
    command("judge", "samples", "check", "--delete")
    assert command_json("judge", "samples") == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "maybe"}, "line 3: The label is 'maybe'. Give one of: fail, pass"),
        ({"label": "0.5"}, "line 3: The label is '0.5'"),
        ({"item": "item-0"}, "line 3: The sample 'check' has no item 'item-0'"),
    ],
)
def test_a_sheet_with_a_mistake_saves_nothing(change, message):
    graded("run", [1, 0])
    command("judge", "sample", "check", "--run", "run", "--out", "sheet.csv")
    first, second = ({**row, "label": "pass"} for row in read_csv("sheet.csv"))
    with pytest.raises(CheckreinError, match=message):
        command("judge", "label", "check", write_csv("sheet.csv", [first, second | change], delimiter=";"))
    assert calibrate("check").agreement is None


def test_a_sheet_replaces_its_authors_labels_and_nobody_elses(monkeypatch):
    graded("run", [1, 0])
    command("judge", "sample", "check", "--run", "run")
    monkeypatch.setenv("LOGNAME", "ann")
    label_sheet("check", lambda row: "fail")

    def relabel(label):
        rows = [row | {"label": label} for row in read_csv("check.csv")]
        return command_json("judge", "label", "check", write_csv("check.csv", rows))

    relabel("pass")
    monkeypatch.setenv("LOGNAME", "bob")
    assert relabel("pass")["saved"] == 2
    with pytest.raises(CheckreinError, match=r"nothing was saved: .* \(by ann\)"):
        relabel("fail")
    assert {(slot.label, slot.labelled_by) for slot in use(SampleLog).load("check")[1]} == {(1, "ann")}


def test_a_sheet_holds_no_formula_and_is_never_written_over():
    graded("run", [1], ["=1+1"])
    command("judge", "sample", "check", "--run", "run", "--out", "sheet.csv")
    assert read_csv("sheet.csv")[0]["answer"] == "'=1+1"
    with pytest.raises(CheckreinError, match="File exists"):
        command("judge", "samples", "check", "--out", "sheet.csv")


def test_a_table_of_any_judges_grades_gives_the_oracles_figures():
    both = zip([1, 1, 1, 0, 0, 1, 0, 1], [1, 1, 1, 0, 1, 1, 0, 1], strict=True)
    rows = [{"Human": human, "GPT": judge} for human, judge in both]
    rows += [{"Human": None, "GPT": judge} for judge in [1] * 30 + [0] * 10] + [{"Human": 1, "GPT": "n/a"}]

    found = command_json("judge", "calibrate", write_csv("grades.csv", rows), "--map", "judge=gpt")

    (estimate,) = found["estimates"]
    assert [estimate[name] for name in ("value", "low", "high")] == pytest.approx([0.625, 0.1781, 1], abs=0.0005)
    assert found["agreement"]["table"] == [[2, 1], [0, 5]]
    assert "Left out 1 row" in found["notes"][0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"human": 1, "verdict": 1}], "no column 'judge'"),
        ([{"human": 1, "judge": 0.7}], "'judge' is '0.7'. Give a whole grade"),
        ([{"human": 0, "judge": 80}], "from 0 to 80"),
        ([{"human": 1, "judge": 3, "judge_swapped": 1}], "Give 1, 2 or tie"),
        ([{"human": 1, "judge": 1, "case": "a"}] * 2, "the case 'a' is in"),
        ([{"human": 1, "judge": 1, "version": "a"}], "versions and no cases"),
    ],
)
def test_a_bad_table_is_refused(rows, message):
    with pytest.raises(CheckreinError, match=message):
        calibrate_table(rows)


def test_a_file_in_the_way_is_refused_before_a_sample_is_drawn(project):
    store(make_run("run", [1, 0], input=["Hi"] * 2, output=["a", "b"]))
    (project / "labels.csv").write_text("mine")
    with pytest.raises(CheckreinError, match="exists already"):
        command("judge", "sample", "check", "--run", "run", "--out", "labels.csv")
    assert "0 of 2" in command("judge", "sample", "check", "--run", "run", "--out", "other.csv")
