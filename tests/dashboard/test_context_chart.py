from checkrein.harness import ScriptedModel
from support.pages import View
from support.windows import agent_with, is_summary, splits


def test_the_trace_page_shows_what_filled_the_window_at_each_turn():
    def look(shelf: int) -> str:
        return f"Shelf {shelf} holds " + "dust, " * 80

    script = iter([*(ScriptedModel.call("look", shelf=n) for n in range(8)), "Done."])
    context = {"window": 1200, "shrink": "summary"}
    agent = agent_with(lambda sent: "Dust." if is_summary(sent) else next(script), context, tools=[look])
    trace_id = agent.run("Take stock.").trace_id
    recorded = splits(trace_id)
    of_turns = [each for each in recorded if each["tools"]]
    assert len(recorded) > len(of_turns) == 9

    page = View(page="trace", id=trace_id)
    assert "over 9 model calls. The window is 1,200. The parts are estimates." in page.text
    drawn = {series["name"]: series["y"] for series in page.charts[-1]["data"]}
    assert list(drawn) == ["system", "tools", "history", "input tokens"]
    for place, each in enumerate(of_turns):
        real, counted = drawn["input tokens"][place], each["system"] + each["tools"] + each["history"]
        assert drawn["history"][place] == each["history"] * min(real, counted) // counted
        assert sum(drawn[part][place] for part in ("system", "tools", "history")) <= real
