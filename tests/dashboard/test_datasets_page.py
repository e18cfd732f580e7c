"""The Datasets and Case pages."""

import json
import re
from html import escape
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.keys import Keys
from checkrein.core.workspace import project_workspace
from checkrein.dashboard import KEYS_VARIABLE, run_dashboard
from checkrein.evals import evaluate
from checkrein.evals.datasets import load_dataset
from checkrein.server import Projects
from support.browser import browser
from support.pages import View

SUMS = Path("datasets/sums.csv")
ROWS = b"id,input,expected,topic\r\none,1+0,1,easy\r\ntwo,1+1,2,easy\r\nthree,1+2,4,hard\r\n"


def write(name, content):
    Path("datasets").mkdir(exist_ok=True)
    Path("datasets", name).write_bytes(content)


def add(question):
    return str(sum(map(int, question.split("+"))))


def run(name, agent=add, dataset=SUMS, **options):
    return evaluate(agent, dataset, scorers=["exact"], name=name, **options)


def results(page):
    """The texts of the badges in each case's row."""
    rows = re.findall(r'<tr><td><a[^>]*><span title="([^"]*)".*?</div></td>(.*?)</tr>', page.html)
    return {case: re.findall(r'class="badge[^>]*>([^<]*)', cells) for case, cells in rows}


def task(question, answer):
    with tracing.task("sums", input=question) as traced:
        traced.output = answer
    tracing.flush()
    return traced.trace_id


def test_with_no_dataset_the_page_says_how_to_make_one(project):
    assert "checkrein dataset datasets/" in View(page="datasets").app.code[0].value
    assert not list(project.iterdir())


def test_each_case_has_its_results_over_runs_and_an_edited_one_has_none_of_its_earlier_ones(backend):
    write("sums.csv", ROWS)
    run("always-1", lambda _: "1")
    run("adder", repeats=2)
    run("unrelated", dataset=[{"id": "one", "input": "5+5", "expected": "0"}])
    page = View(page="datasets")
    assert "sums.csv has 3 cases." in page.text and "unrelated" not in page.text
    before = {"one": ["2 of 2 pass", "pass"], "two": ["2 of 2 pass", "fail"], "three": ["0 of 2 pass", "fail"]}
    assert results(page) == before

    case = page.follow("1+2")
    assert "three is in 2 runs." in case.text
    case.fill("Expected", "3").press("Save")
    assert SUMS.read_bytes() == ROWS.replace(b",4,", b",3,")
    assert (
        "three is in no run. 2 runs used a different version" in case.text and "Its expected value then4" in case.text
    )
    assert not re.search("pass|fail", case.text)
    run("again")
    assert results(View(page="datasets"))["three"] == ["pass", "case changed", "case changed"]
    assert results(View(page="datasets"))["two"] == ["pass", *before["two"]]


def test_results_follow_a_case_into_a_renamed_file_and_lead_to_its_trace():
    write("sums.csv", ROWS)
    run("adder")
    SUMS.rename("datasets/My sums.v2.csv")
    assert "1+1" in View(page="datasets").follow("two").follow("Open trace").text


def test_a_case_is_removed_and_a_case_without_an_id_is_followed_to_its_new_one():
    write("cases.jsonl", b'{"input": "Hi"}\n{"input": "Bye"}\n')
    case = View(page="datasets").follow("Hi").fill("Input", "Hello").press("Save")
    assert f"{load_dataset('datasets/cases.jsonl').cases[0].id} is in no run" in case.text
    assert "cases.jsonl has 1 case." in case.press("Yes, remove it").text
    assert Path("datasets/cases.jsonl").read_text() == '{"input": "Bye"}\n'
    assert "cases.jsonl has 0 cases." in View(page="datasets").follow("Bye").press("Yes, remove it").text


def test_a_change_is_refused_if_the_file_changed_meanwhile_and_what_was_typed_stays():
    write("sums.csv", ROWS)
    editing, removing = (View(page="case", dataset="sums.csv", id="one") for _ in range(2))
    theirs = ROWS.replace(b"1,easy", b"1,trivial") + b"four,2+2,4,easy\r\n"
    SUMS.write_bytes(theirs)
    assert "has changed since it was read" in editing.fill("Expected", "one").press("Save").text
    assert "has changed since it was read" in removing.press("Yes, remove it").text
    assert SUMS.read_bytes() == theirs
    assert "Saved the case" in editing.press("Save").text
    assert SUMS.read_bytes() == theirs.replace(b"1,trivial", b"one,trivial")


def test_a_file_that_cannot_be_rewritten_is_only_shown_and_a_broken_one_leaves_the_chooser():
    write("broken.jsonl", b'{"input": ')
    write("notes.yaml", b"- id: a\n  input: Hi  # a comment\n  assert: ['contains: Hello']\n")
    page = View(page="datasets")
    assert "broken.jsonl cannot be read" in page.text and "line 1" in page.text
    page.fill("Dataset", "notes.yaml").app.run()
    case = page.follow("Hi")
    assert "cannot be edited here" in page.text and "cannot be edited here" in case.text and "contains" in case.text
    assert not case.app.button and not case.app.text_area


def test_ten_thousand_cases_are_paged_and_searched():
    write("big.jsonl", "".join(f'{{"id": "c{n}", "input": "Größe {n}", "x": 1}}\n' for n in range(10_000)).encode())
    page = View(page="datasets")
    assert "big.jsonl has 10,000 cases." in page.text and list(results(page)) == [f"c{n}" for n in range(25)]
    assert next(iter(results(page.follow("Next")))) == "c25"
    assert list(results(View(page="datasets", find="GRÖSSE 9999"))) == ["c9999"]
    assert "0 match the search" in View(page="datasets", find="input").text


def test_a_visitor_reaches_no_file_outside_the_folder(project):
    write("sums.csv", ROWS)
    (project / "secret.csv").write_text("id,input\na,Classified\n")
    Path("datasets/linked.csv").symlink_to(project / "secret.csv")
    Path("datasets/up").symlink_to(project)
    for name in ("../secret.csv", str(project / "secret.csv"), "linked.csv", "up/secret.csv", "\0"):
        for page in (View(page="datasets", dataset=name), View(page="case", dataset=name, id="a")):
            assert "has no dataset named" in page.text and "Classified" not in page.html and not page.app.button


def test_a_projects_visitor_sees_and_changes_only_its_own_datasets(monkeypatch):
    def visit(**query):
        return View(**query).fill("API key", secret).press("Sign in")

    write("sums.csv", ROWS)
    write("private.csv", ROWS)
    use(Projects).create("acme")
    acme = project_workspace("acme")
    own, secret = acme.project / "datasets/sums.csv", Keys(acme).create("ann", ["admin"])[1]
    own.parent.mkdir()
    own.write_text("id,input\none,Acme asks\n")
    monkeypatch.setenv(KEYS_VARIABLE, "yes")
    assert visit(page="datasets").app.selectbox[0].options == ["sums.csv"]
    assert "has no dataset named" in visit(page="case", dataset="private.csv", id="one").text
    visit(page="case", dataset="sums.csv", id="one").press("Yes, remove it")
    assert (own.read_text(), SUMS.read_bytes()) == ("id,input\n", ROWS)


def test_only_an_admin_changes_a_case(monkeypatch):
    write("sums.csv", ROWS)
    monkeypatch.setenv(KEYS_VARIABLE, "yes")
    page = View(page="case", dataset="sums.csv", id="one")
    page.fill("API key", use(Keys).create("ann", ["read", "ingest"])[1]).press("Sign in").fill("Expected", "9")
    assert all("the scope admin" in page.press(label).text for label in ("Save", "Yes, remove it"))
    assert SUMS.read_bytes() == ROWS


def test_a_cases_text_stays_text(markup):
    write("cases.jsonl", json.dumps({"id": markup, "input": markup, "expected": markup, markup: markup}).encode())
    run(markup, lambda question: question, "datasets/cases.jsonl")
    for page in (View(page="datasets"), View(page="case", dataset="cases.jsonl", id=markup)):
        assert escape(markup) in page.html and "<img" not in page.html and not page.app.markdown
    assert [box.label for box in page.app.text_area] == ["Id", "Input", "Expected", "Field 4"]  # labels are Markdown


def test_adding_a_case_again_with_its_answer_saves_the_expected_value():
    page = View(page="trace", id=task("2+2", "4")).press("Add to dataset")
    assert "Saved this task's answer" in page.fill("Use its answer", True).press("Add to dataset").text
    case = page.follow("Open the case")
    assert next(box.value for box in case.app.text_area if box.label == "Expected") == "4"
    case.fill("Expected", "5").press("Save")
    page.press("Add to dataset")
    assert [each.expected for each in load_dataset("datasets/cases.jsonl")] == ["4"]
    View(page="case", dataset="cases.jsonl", id=load_dataset("datasets/cases.jsonl").cases[0].id).fill(
        "Input", "2+3"
    ).fill("Expected", "5").press("Save")
    assert "has an edited input" in page.press("Add to dataset").text
    assert [each.expected for each in load_dataset("datasets/cases.jsonl")] == ["5"]
    silent = View(page="trace", id=task("3+3", None)).fill("Use its answer", True).press("Add to dataset")
    assert "no recorded answer to expect" in silent.text


@pytest.mark.slow
def test_from_a_trace_to_a_case_that_is_run_edited_and_removed():
    write("cases.jsonl", b'{"id": "two", "input": "1+1", "expected": "2"}\r\n')
    path, trace_id = Path("datasets/cases.jsonl"), task("2+2", "5")
    with run_dashboard(0) as dashboard, browser() as tab:
        page = tab.page
        tab.open(dashboard.url(page="trace", id=trace_id))
        page.get_by_role("button", name="Add to dataset").click()
        tab.sees("Added this task", within=".st-key-notice")
        page.get_by_text("Use its answer").click()
        page.get_by_role("button", name="Add to dataset").click()
        tab.sees("Saved this task's answer", within=".st-key-notice")

        run("adder", dataset=path)
        page.get_by_role("link", name="Datasets", exact=True).click()
        tab.sees("cases.jsonl has 2 cases")
        tab.sees("fail", within=".cr tbody tr:last-child")
        page.get_by_role("link", name="2+2").click()
        tab.sees("is in 1 run")
        page.get_by_label("Expected").fill("4")
        page.get_by_role("button", name="Save", exact=True).click()
        tab.sees("1 run used a different version")
        assert load_dataset(path).cases[1].expected == "4"

        page.get_by_role("button", name="Remove").click()
        page.get_by_role("button", name="Yes, remove it").click()
        tab.sees("cases.jsonl has 1 case")
    assert path.read_bytes() == b'{"id": "two", "input": "1+1", "expected": "2"}\r\n'
