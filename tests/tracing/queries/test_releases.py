"""A trace's release: where it comes from, and filtering and grouping by it."""

import pytest

from checkrein.core.backend import use
from checkrein.tracing.queries import CostQuery, Filter, TraceQuery
from checkrein.tracing.store import Store
from support.spans import call, keep, select, span, task, total, trace_id

COMMIT = "3fa2c1d" + "0" * 33


def releases(**where):
    page = use(Store).traces(TraceQuery(Filter(where=where)))
    return {summary.trace_id: summary.release for summary in page.traces}


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        ({"checkrein.release": "blue", "service.version": "1.4", "vcs.ref.head.revision": COMMIT}, "blue"),
        ({"service.version": "1.4", "vcs.ref.head.revision": COMMIT}, "1.4"),
        ({"service.version": "", "vcs.ref.head.name": "main", "vcs.ref.head.revision": COMMIT}, COMMIT),
        ({"vcs.repository.ref.revision": COMMIT}, COMMIT),
        ({"vcs.ref.head.name": "main"}, "main"),
        ({"service.version": 7}, "7"),
        ({"service.version": ["1.4"]}, None),
        ({"service.name": "support"}, None),
    ],
)
def test_a_release_comes_from_the_resource(resource, expected):
    keep(task(1, resource=resource), call(1, resource=resource))
    assert releases() == {trace_id(1): expected}


@pytest.mark.both_engines
@pytest.mark.parametrize("compacted", [False, True])
def test_a_release_is_a_filter_and_a_key(backend, compacted):
    for number, release in enumerate(["1.4", "1.4", COMMIT, "3fa2c1d-rc", None], 1):
        resource = {"service.version": release} if release else {}
        keep(task(number, resource=resource), call(number, resource=resource))
    if compacted:
        use(Store).compact()
    groups = use(Store).cost(CostQuery(by=["release"])).groups
    assert {group.key: group.llm_calls for group in groups} == {"1.4": 2, COMMIT: 1, "3fa2c1d-rc": 1, None: 1}
    assert set(releases(release=["1.4"])) == {trace_id(1), trace_id(2)}
    assert releases(release=[None]) == {trace_id(5): None}
    assert releases(release=["1"]) == releases(release=["3fa2"]) == {}
    assert releases(release=["3fa2c1d"]) == releases(release=[COMMIT]) == {trace_id(3): COMMIT}
    assert total(where={"release": ["3fa2c1d", None, "1.4"]}).llm_calls == 4
    assert select("SELECT count(*) AS n FROM traces WHERE release = '1.4'") == [{"n": 2}]
    assert select("SELECT count(*) AS n FROM spans WHERE release = '1.4'") == [{"n": 4}]


def test_a_trace_through_several_services_has_the_release_of_its_agent():
    gateway, agent, proxy = ({"service.version": version} for version in ("gateway", "agent", "proxy"))
    keep(span(1, 1, resource=gateway), call(1, 3, parent=2, resource=proxy))
    use(Store).compact()
    keep(span(1, 2, 1, {"gen_ai.operation.name": "invoke_agent"}, resource=agent))
    assert select("SELECT DISTINCT release FROM spans") == [{"release": "agent"}]


@pytest.mark.parametrize("attribute", ["checkrein.release", "langfuse.release"])
def test_an_attribute_of_any_span_takes_precedence_over_the_resource(attribute):
    resource = {"service.version": "1.4"}
    keep(span(1, 1, None, {attribute: "flag-on"}, resource=resource), call(1, resource=resource))
    assert select("SELECT DISTINCT release FROM spans") == [{"release": "flag-on"}]


def test_a_release_survives_redaction_and_content_off(project):
    (project / "checkrein.toml").write_text("[privacy]\ncapture_content = false\npatterns = { order = '\\d{6}' }\n")
    keep(task(1, resource={"service.version": "20260915"}), task(2, {"checkrein.release": "20260916"}))
    assert releases() == {trace_id(1): "20260915", trace_id(2): "20260916"}
