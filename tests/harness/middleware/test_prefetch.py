import json
import threading

import pytest

from checkrein.evals import evaluate
from checkrein.harness import Agent, Budget, ScriptedModel, control, replay, tool
from checkrein.tracing import names
from support.model_server import Raw, calls, chunk, events
from support.providers import claude, claude_events
from support.thrift import marks, thrifty, trace_of

EARLY = "early_reads: true"


class Library:
    def __init__(self, **options):
        self.ran, self.began = [], threading.Event()

        @tool(**{"effect": "read", "cost": 0.01} | options)
        def look(page: int) -> str:
            self.ran.append(page)
            self.began.set()
            return f"page {page}"

        self.look = look

    def holding_back(self, start, rest, cut=False):
        """A stream that continues only once the read has begun."""

        def pieces():
            yield events(*start)
            if self.began.wait(60):
                yield events(*rest)

        return Raw(200, pieces(), cut=cut)


def asking(page, index=0, name="look"):
    text = json.dumps({"page": page})
    opening = {"index": index, "id": f"call_{index}", "function": {"name": name, "arguments": text[:4]}}
    return [chunk(tool_calls=[opening]), chunk(tool_calls=[{"index": index, "function": {"arguments": text[4:]}}])]


ENDING = [chunk("tool_calls"), {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}]


def replays_exactly(result, agent):
    again = replay(result.trace_id, agent)
    return (again.diverged_at, again.live_calls, again.output) == (None, 0, result.output)


def test_a_read_starts_before_the_reply_ends_and_is_one_ordinary_step(model_server):
    library = Library()
    agent = thrifty(EARLY, tools=[library.look])
    model_server.script = [library.holding_back(asking(1), [*asking(2, index=1), *ENDING]), "Read."]
    result = agent.run("Read")
    assert [m["content"] for m in result.messages if m["role"] == "tool"] == ["page 1", "page 2"]
    trace = trace_of(result)
    assert [(step.step, step.call) for step in trace.steps] == [(1, "model"), (2, "tool"), (3, "tool"), (4, "model")]
    assert marks(trace.tool_calls, names.EARLY) == ["used", "used"]
    assert [span.span.parent_id for span in trace.tool_calls] == [trace.top.span.span_id] * 2
    assert trace.tool_calls[0].span.start_ns < trace.model_calls[0].span.end_ns
    assert trace.cost_usd == pytest.approx(result.cost_usd) and result.cost_usd > 0.02
    assert replays_exactly(result, agent) and sorted(library.ran) == [1, 2]


@pytest.mark.slow
def test_a_read_also_starts_early_on_anthropic(model_server):
    library, block = Library(), {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {}}
    start, *_, delta, stop = claude_events()
    pieces = [{"type": "input_json_delta", "partial_json": piece} for piece in ('{"pa', 'ge": 7}')]
    call = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": piece} for piece in pieces),
        {"type": "content_block_stop", "index": 0},
    ]
    model_server.script = [library.holding_back([start, *call], [delta, stop]), Raw(200, events(*claude_events("Ok")))]
    result = thrifty(EARLY, tools=[library.look], model=claude(model_server)).run("Read")
    assert (result.output, library.ran, marks(trace_of(result).tool_calls, names.EARLY)) == ("Ok", [7], ["used"])


@pytest.mark.parametrize(("then", "ran", "used"), [(1, [1], ["used"]), (2, [1, 2], ["unused", "used"])])
@pytest.mark.slow
def test_after_a_broken_stream_no_read_runs_twice_or_goes_unrecorded(model_server, then, ran, used):
    library = Library()
    agent = thrifty(EARLY, tools=[library.look])
    model_server.script = [library.holding_back(asking(1), [], cut=True), calls(("look", {"page": then})), "Read."]
    result = agent.run("Read")
    trace = trace_of(result)
    assert (library.ran, marks(trace.tool_calls, names.EARLY)) == (ran, used)
    assert sum(span.cost_usd for span in trace.tool_calls) == pytest.approx(0.01 * len(ran))
    assert trace.cost_usd == pytest.approx(result.cost_usd)
    assert replays_exactly(result, agent) and library.ran == ran


@pytest.mark.parametrize(
    ("options", "rest", "status"), [({"retries": 0}, [], "failed"), ({"max_tokens": 5}, ENDING, "stopped")]
)
def test_a_task_that_ends_first_still_records_the_read(model_server, options, rest, status):
    library = Library()
    model_server.script = [library.holding_back(asking(1), rest)]
    result = thrifty(EARLY, tools=[library.look], **options).run("Read")
    assert (result.status, library.ran, marks(trace_of(result).tool_calls, names.EARLY)) == (status, [1], ["unused"])


@pytest.mark.slow
def test_a_read_is_not_made_again_on_resume(backend, model_server):
    @tool(approval=True)
    def tear(page: int) -> str:
        return "torn"

    library = Library()
    agent = thrifty(EARLY, tools=[library.look, tear])
    model_server.script = [library.holding_back([*asking(1, name="tear"), *asking(1, index=1)], ENDING), "Done."]
    waiting = agent.run("Read")
    control.approve(waiting.trace_id)
    done = agent.resume(waiting.trace_id)
    assert [(s.name, s.span.attributes.get(names.EARLY)) for s in trace_of(done).tool_calls if s.name == "look"] == [
        ("look", "used")
    ]
    assert replays_exactly(done, agent) and (done.output, library.ran) == ("Done.", [1])


@pytest.mark.slow
def test_a_read_that_runs_an_agent_replays(model_server):
    inner = Agent("inner", model=ScriptedModel(["found"]))

    @tool(effect="read")
    async def look(page: int) -> str:
        return (await inner.arun("Find")).output

    agent = thrifty(EARLY, tools=[look])
    model_server.script = [calls(("look", {"page": 1})), "Read."]
    result = agent.run("Read")
    assert len(trace_of(result).model_calls) == 3 and replays_exactly(result, agent)


def revoked():
    answers = [["look"]]
    return lambda: answers.pop() if answers else []


@pytest.mark.parametrize(
    ("settings", "tool_options", "options", "runs"),
    [
        ("", {}, dict, 1),
        (EARLY, {"effect": "write"}, dict, 1),
        (EARLY, {"effect": "idempotent"}, dict, 1),
        (EARLY, {"approval": True}, dict, 0),
        (EARLY, {"approval": lambda page: page > 0}, dict, 0),
        (EARLY, {}, lambda: {"allow_tools": ["other"]}, 0),
        (EARLY, {}, lambda: {"allow_tools": revoked()}, 0),
        (EARLY, {}, lambda: {"max_steps": 1}, 0),
        (EARLY, {}, lambda: {"user_budget": Budget(steps=1)}, 0),
        (f"{EARLY}\ncascade: {{model: cheap, check: not calls}}", {}, dict, 0),
    ],
)
def test_ineligible_calls_are_not_prefetched(model_server, settings, tool_options, options, runs):
    def other() -> str: ...

    library = Library(**tool_options)
    model_server.script = [calls(("look", {"page": 1}))]
    result = thrifty(settings, tools=[library.look, other], **options()).run("Read")
    assert len(library.ran) == runs and not any(marks(trace_of(result).spans, names.EARLY))


@pytest.mark.slow
def test_an_evaluation_reads_early_but_never_past_a_stand_in(model_server):
    library = Library()
    agent = thrifty(EARLY, tools=[library.look])
    model_server.script = [library.holding_back(asking(1), ENDING), "ok", calls(("look", {"page": 2}))]
    evaluate(agent, [{"input": "Read", "expected": "ok"}], scorers=["exact"])
    evaluate(agent, [{"input": "Read", "expected": "ok"}], scorers=["exact"], stand_ins={"look": lambda: "made up"})
    assert model_server.requests[-1]["messages"][-1]["content"] == "made up"
    assert library.ran == [1]
