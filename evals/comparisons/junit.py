"""Gate results as JUnit XML. A test fails exactly when its gate fails, so the file agrees with the exit status."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..runs.run import Run
from .comparison import Comparison
from .gates import Gate
from .report import case_fields, left_out_causes

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TAGS = {"pass": "system-out", "fail": "failure", "undecided": "error"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_Test = tuple[str, str | None, str]  # its name, the XML tag of its result, and the result's text


def document(results: Sequence[tuple[Comparison | Run, Gate]]) -> str:
    """Return a JUnit XML document for `results`, each of which is a comparison or a run with its gate.

    Each result becomes a test suite, with a test for each of the gate's checks. A comparison's suite also has a test
    for each case.
    """
    root = Element("testsuites", name="checkrein")
    for result, gate in results:
        name = result.name if isinstance(result, Run) else result.candidate.name
        suite = SubElement(root, "testsuite", name=name)
        _add(suite, f"{name}.gate", ((check.name, _TAGS[check.outcome], check.summary) for check in gate.checks))
        if isinstance(result, Comparison):
            _add(suite, f"{name}.cases", _cases(result, gate))
    for element in (root, *root):
        element.attrib |= {count: str(len(element.findall(f".//{tag}"))) for count, tag in _COUNTS.items()}
    indent(root)
    return _NOT_XML.sub("\ufffd", tostring(root, encoding="unicode", xml_declaration=True)) + "\n"


def _cases(comparison: Comparison, gate: Gate) -> Iterator[_Test]:
    left_out = {case: cause for cause, cases in left_out_causes(comparison) for case in cases}
    moved = {change.case: change for change in (*comparison.changes, *comparison.flaky_changes)}
    failing = set(comparison.regressed if gate.checks[0].outcome == "fail" else ())
    for case in comparison.baseline.cases | comparison.candidate.cases:
        if case in left_out:
            yield case, "skipped", f"Left out: a case {left_out[case]}."
        elif case in moved:
            shown = case_fields(moved[case], comparison.metrics[0])
            yield case, "failure" if case in failing else "system-out", "\n".join([shown.text, *shown.lines])
        elif case in comparison.paired:
            yield case, None, ""
        else:
            yield case, "skipped", "The run was stopped before this case."


def _add(suite: Element, group: str, tests: Iterator[_Test]) -> None:
    for name, tag, text in tests:
        test = SubElement(suite, "testcase", classname=group, name=name)
        if tag:
            SubElement(test, tag, {} if tag == "system-out" else {"message": text.partition("\n")[0]}).text = text
