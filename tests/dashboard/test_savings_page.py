import pytest

from support.pages import View
from support.thrift import thrifty, trace_of


@pytest.mark.slow
def test_the_cost_page_shows_savings_and_a_trace_marks_a_cached_step(model_server):
    agent = thrifty("cache: 1h\ncascade: gpt-4o-mini")
    _, cached = (trace_of(agent.run("Hi")) for _ in range(2))
    text = View(page="cost").text
    assert "The cache answered 1 call. That saved $0.000042." in text
    assert "The cascade gave 1 call to its cheap model. For the same tokens, that saved $0.000658." in text
    assert "cached" in View(page="trace", id=cached.trace_id).text
