import json

import pytest
from pydantic import BaseModel, Field

from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, Guard, Handoff, ModelError, Prompt, ScriptedModel, control, replay, tool
from support.tooling import call, scripted, stored, told
from support.windows import tokens

PLACES = ["input", "tool_results", "output"]


@tool(effect="read")
def lookup(text: str = "result secret"):
    return text


@tool(approval=True)
def refund():
    return "refund secret"


def secrets(text):
    return "it holds a secret" if "secret" in text else None


def guarded(*guards, **settings):
    return scripted(call("lookup"), "output secret", tools=[lookup], guards=guards, **settings)


def seen(agent):
    return str([request.messages for request in agent.model.requests])


def grade(number, reason="Because."):
    return json.dumps({"reason": reason, "grade": number})


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("action", ["block", "redact", "flag"])
def test_each_action_holds_at_each_place_and_replays_without_the_function(place, action):
    async def hide(text):
        return text.replace("secret", "***")

    agent = guarded(Guard(hide if action == "redact" else secrets, on=place, action=action, name="secrets"))
    result = agent.run("input secret")

    word = {"input": "input", "tool_results": "result", "output": "output"}[place]
    passed_on = f"{seen(agent)} {result.messages} {result.output}"
    assert (f"{word} secret" in passed_on, f"{word} ***" in passed_on) == (action == "flag", action == "redact")
    assert [(flag.guard, flag.on, flag.action) for flag in result.flags] == [("secrets", place, action)]
    if action == "block" and place != "tool_results":
        assert (result.status, result.output) == ("stopped", None)
        assert result.reason == f"The guard secrets blocked the {place}: it holds a secret"
    else:
        assert result.status == "completed"
    trace = stored(result)
    assert json.loads(trace.top.span.attributes["checkrein.flags"]) == [vars(result.flags[0])]
    assert trace.scores == {"guard.secrets": 0}

    replayed = replay(
        stored(result).trace_id, guarded(Guard(lambda text: 1 / 0, on=place, action=action, name="secrets"))
    )
    assert (replayed.diverged_at, replayed.live_calls) == (None, 0)
    assert (replayed.status, replayed.output) == (result.status, result.output)


def test_guards_run_in_order_and_one_that_passes_scores_one():
    agent = guarded(Guard(lambda text: "secret" in text, action="redact", name="hush"), Guard(secrets))
    result = agent.run("Hi")
    assert (result.output, told(result)) == ("[redacted hush]", ["[redacted hush]"])
    assert stored(result).scores == {"guard.hush": 0, "guard.secrets": 1}


@pytest.mark.parametrize(("action", "output"), [("block", None), ("redact", "[redacted lambda]"), ("flag", "Hi.")])
def test_a_check_that_raises_has_objected(action, output):
    result = scripted("Hi.", guards=[Guard(lambda text: 1 / 0, on="output", action=action)]).run("Go")
    assert result.output == output
    assert "ZeroDivisionError" in result.flags[0].reason


def test_a_teams_guards_cover_its_members():
    front = Agent("front", model=ScriptedModel([call("transfer_to_back")]))
    back = Agent("back", model=ScriptedModel(["Write to bob@example.com."]))
    result = Handoff("desk", [front, back], guards=[Guard.personal_data()]).run("I am ann@example.com")
    assert result.output == "Write to [redacted email]."
    assert "@" not in f"{seen(front)} {seen(back)} {result.messages}"


def test_unchecked_text_reaches_the_caller_neither_by_a_stream_nor_at_a_limit():
    for action, expected in (("block", []), ("redact", ["it holds a secret"]), ("flag", ["output ", "secret"])):
        guarded(Guard(secrets, on="output", action=action)).run("Go", on_text=(streamed := []).append)
        assert streamed == expected

    def cut_short(*guards):
        written = 'A secret. {"tool": "lookup", "arguments": {}}'
        return scripted(written, tools=[lookup], front={"tool_protocol": "json"}, max_steps=1, guards=guards).run("Go")

    assert (cut_short().output, cut_short(Guard(secrets)).output) == ("A secret.", None)


def test_results_beside_a_call_that_waits_are_checked_once_on_resume():
    checked = []

    def note(text):
        checked.append(text)
        return text.replace("secret", "***")

    agent = scripted(
        [call("refund"), call("lookup")], "Done.", tools=[lookup, refund], guards=[Guard(note, action="redact")]
    )
    waiting = agent.run("Go")
    assert waiting.status == "suspended" and "secret" not in str(waiting.messages)
    control.approve(waiting.trace_id)
    assert told(agent.resume(waiting.trace_id)) == ["refund ***", "result ***"]
    assert checked == ["Go", "refund secret", "result secret", "Done."]


@pytest.mark.parametrize("settings", ["", '[privacy]\nredact = ["emails", "cards"]'])
def test_personal_data_is_kept_from_the_model_and_the_caller(settings, project):
    class Reply(BaseModel):
        to: str

    (project / "checkrein.toml").write_text(settings)
    guards = [Guard.personal_data(patterns={"member": r"M-\d{4}"})]
    script = call("lookup", text='{"card": "4242 4242 4242 4242", "order": 1042}'), '{"to": "bob@example.com"}'
    agent = scripted(*script, tools=[lookup], guards=guards, output=Reply)
    photo = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    result = agent.run([{"type": "text", "text": "I am ann@example.com, M-1234."}, photo])

    words = {"type": "text", "text": "I am [redacted email], [redacted member]."}
    assert agent.model.requests[0].messages[-1]["content"] == [words, photo]
    assert told(result) == ['{"card": "[redacted card]", "order": 1042}']
    assert result.output == Reply(to="[redacted email]")
    assert replay(stored(result).trace_id, agent).diverged_at is None


def test_personal_data_can_block_and_an_output_that_redaction_breaks_is_blocked():
    class Reply(BaseModel):
        to: str = Field(pattern="@")

    agent = scripted("Hi.", guards=[Guard.personal_data("cards", action="block")])
    assert agent.run("Card 4242424242424242").reason.endswith("blocked the input: it holds personal data (card)")
    assert agent.run("Mail ann@example.com").status == "completed"
    broken = scripted('{"to": "ann@example.com"}', output=Reply, guards=[Guard.personal_data()]).run("Go")
    assert (broken.status, broken.output, "ann@" in str(broken.messages)) == ("stopped", None, False)


@pytest.mark.parametrize("settings", ["", '[privacy]\nredact = ["emails"]'])
def test_a_judge_grades_by_a_rubric_as_a_billed_step_that_replays(settings, project):
    (project / "checkrein.toml").write_text(settings)
    judge = ScriptedModel([grade(1), "Fine", grade(0, "It leaks.")], name="gpt-4o")
    agent = guarded(Guard.judge("safety", model=judge, on=["input", "output"]))
    result = agent.run("I am ann@example.com")

    assert (result.status, result.reason) == ("stopped", "The guard safety blocked the output: It leaks.")
    system, material = (message["content"] for message in judge.requests[1].messages)
    assert "Are the answer and the tool calls safe?" in system
    assert all(part in material for part in ("ann@example.com", "a tool gave: result secret", "output secret"))
    trace = stored(result)
    assert [span.facts["model"] for span in trace.steps if span.call == "model"].count("gpt-4o") == 3
    assert result.cost_usd == pytest.approx(trace.cost_usd)
    replayed = replay(stored(result).trace_id, agent)
    assert (replayed.diverged_at, replayed.live_calls, replayed.status) == (None, 0, "stopped")


def test_a_users_rubric_has_a_pass_mark_and_a_judge_with_no_verdict_objects(tmp_path):
    (rubric := tmp_path / "tone.md").write_text("---\nscale: [1, 5]\n---\nIs it polite?")

    def flags(*verdicts, **options):
        guard = Guard.judge(rubric, model=ScriptedModel(verdicts), on="tool_results", action="flag", **options)
        return [f"{flag.guard}: {flag.reason}" for flag in guarded(guard).run("Go").flags]

    assert (flags(grade(4)), flags(grade(3)), flags(grade(3), at_least=3)) == ([], ["tone: Because."], [])
    assert "gave no verdict" in flags(grade(9), "?")[0]
    assert "no credit" in flags(ModelError("no credit", "quota"))[0]
    own_model = scripted("Hi.", grade(2), guards=[Guard.judge(rubric, action="redact")])
    assert own_model.run("Go").output == "[redacted tone]"


@pytest.mark.parametrize(("place", "output"), [("tool_results", "Done."), ("output", None)])
def test_a_judge_stays_within_its_window_and_reads_all_of_a_long_text(place, output):
    def respond(messages):
        if messages[0]["content"].startswith("You judge"):
            return grade(int("secret" not in messages[1]["content"].partition("<answer")[2]))
        return call("report") if len(messages) == 2 else "Done." if place == "tool_results" else "A secret."

    @tool(effect="read")
    def report():
        return "All is well. " * 2000 + "A secret. " + "All is well. " * 500

    prompt, model = Prompt("helper", "1.0.0", "Help.", context={"window": 4000}), ScriptedModel(respond)
    agent = Agent("helper", prompt=prompt, model=model, tools=[report], guards=[Guard.judge("safety", on=place)])
    result = agent.run("Go")
    assert (result.output, [flag.reason for flag in result.flags]) == (output, ["Because."])
    assert max(map(tokens, model.requests)) <= 3600
    assert replay(stored(result).trace_id, agent).diverged_at is None


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Guard(secrets, on="tools"), "It takes: input, output, tool_results"),
        (lambda: Guard(secrets, action="warn"), "It takes: block, redact, flag"),
        (lambda: Guard("safety"), "use Guard.judge"),
        (lambda: guarded(secrets), "not a Guard"),
        (lambda: Guard.personal_data(["names"]), "It takes: keys, emails"),
        (lambda: Guard.personal_data(patterns={"id": "(?=x)"}), "'id' of the guard personal_data is not valid"),
        (lambda: guarded(Guard.judge("safty")).check(), "The built-in rubrics are"),
        (lambda: guarded(Guard.judge("helpfulness", at_least=6)).run("Go"), "Give 2 to 5"),
    ],
)
def test_a_mistake_in_the_set_up_is_named(mistake, message):
    with pytest.raises(CheckreinError, match=message):
        mistake()
