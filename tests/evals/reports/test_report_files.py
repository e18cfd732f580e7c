from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from checkrein.evals import compare
from checkrein.evals.comparisons import junit
from checkrein.evals.reports import html, markdown
from support.browser import browser
from support.runs import make_run, pass_fail_runs

TEXT = "<b>x</b> | ``` *y* [a](b) @team #12 $1 & ]]> \x00\x1b\n```\n# end"


@pytest.fixture
def marked_up():
    """Markup in a run's name, a case's id, its metadata and its output."""
    topics = [{"topic": TEXT}] * 4 + [{"topic": "plain"}] * 4
    runs = make_run("old", [1] * 8, metadata=topics), make_run(TEXT, [0] * 8, output=[TEXT] * 8)
    return compare(*(replace(run, trials=[replace(t, case=t.case + TEXT) for t in run.trials]) for run in runs))


def test_markdown_keeps_text_as_text(marked_up):
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown.document([marked_up.report()]))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert not {"html_block", "heading_open"} & {token.type for token in tokens}
    assert [token.content.count("<b>x</b>") for token in tokens if token.type == "fence"] == [2] * 8
    assert sum(token.type == "td_open" for token in tokens) == 7 + 2 * 6
    said = "".join(child.content for child in inline)
    assert "<b>x</b> | ``` *y* [a](b)" in said
    assert "@team" not in said
    assert "#12" not in said


def test_junit_keeps_text_as_text(marked_up):
    root = ElementTree.fromstring(junit.document([(marked_up, marked_up.gate())]).encode())
    assert root[0].get("name") == TEXT.replace("\x00\x1b", "\ufffd\ufffd")
    assert (root.get("tests"), root.get("failures")) == ("9", "9")


@pytest.mark.parametrize(("lost", "unscored", "counts"), [(2, 0, (0, 0, 0)), (9, 1, (10, 0, 1)), (2, 10, (0, 1, 10))])
def test_junit_fails_exactly_when_the_gate_does(lost, unscored, counts):
    old, _ = pass_fail_runs(0, 0, 40)
    result = compare(old, make_run("new", [0] * lost + [None] * unscored + [1] * (40 - lost - unscored)))
    root = ElementTree.fromstring(junit.document([(result, result.gate())]).encode())
    assert tuple(int(root.get(name)) for name in ("failures", "errors", "skipped")) == counts


@pytest.mark.slow
def test_the_page_needs_no_other_file_and_keeps_text_as_text(marked_up):
    with browser() as tab:
        tab.page.set_content(html.page("Report", [marked_up.full_report()]))
        assert tab.page.locator("b, script, link, img").count() == 0
        assert tab.page.locator("details").count() == 8
        assert "<b>x</b> | ```" in tab.page.locator("details td").last.text_content()
        assert not tab.hosts
