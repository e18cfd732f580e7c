import runpy
import time

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.evals import Run
from checkrein.evals.judges import draw_sample
from checkrein.evals.runs import RunInfo, Trial
from checkrein.harness import Agent, Prompt, ScriptedModel, tool
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing.sdk import observe
from checkrein.tracing.span import STATUS_ERROR
from checkrein.versions import PromptRegistry
from support.runs import store
from support.shop import shop
from support.spans import keep, task, trace_id
from support.traffic import register

CASES = 12
BROKEN = (3, 7)
MARKUP = '<img src="http://localhost:9/a.png"> ![x](http://localhost:9/b.png) **bold** <b>tag</b> %{x} $1$'
PARCELS = """
from checkrein.harness import Agent, ModelError, ScriptedModel, tool

@tool(effect="read")
def track(parcel: int) -> str:
    return "???"

def reply(messages):
    last = messages[-1]
    if last["role"] == "user":
        return ScriptedModel.call("track", parcel=7)
    return ModelError("The reply is garbled.") if last["content"] == "???" else f"It is {last['content']}."

agent = Agent("parcels", instructions="Help.", model=ScriptedModel(reply, name="gpt-4o-mini"), tools=[track], retries=0)
"""


@tool(effect="read")
def get_order(order_id: int) -> dict:
    """Look up an order."""
    if order_id < 0:
        raise LookupError(f"There is no order {order_id}.")
    return {"order": order_id, "status": "shipped"}


def _run(name, version, broken):
    use(PromptRegistry).add(Prompt("support", version, template=f"Help the customer.\nYou are {name}."))
    trials = []
    for case in range(CASES):
        reply = "I cannot find it." if case in broken else f"Order {case} has shipped."
        script = [ScriptedModel.call("get_order", order_id=-case if case in broken else case), reply]
        model = ScriptedModel(script, name="gpt-4o-mini")
        agent = Agent("support", prompt=f"support@{version}", model=model, tools=[get_order])
        question, scores = f"Where is order {case}?", {"ok": float(case not in broken)}
        with observe("eval", name, f"c{case}", 0):
            result = agent.run(question, user=f"u{case % 3}", conversation=f"{name}-{case % 4}")
        tracing.score("ok", scores["ok"], trace_id=result.trace_id)
        trials.append(Trial(f"c{case}", 0, scores, input=question, output=result.output, trace_id=result.trace_id))
    return store(Run(RunInfo(name, ["ok"], time.time_ns(), f"support@{version}"), trials))


@pytest.fixture
def two_runs():
    """A real agent's runs on two prompt versions. The new one breaks two cases."""
    runs = _run("old", "1.0.0", ()), _run("new", "1.1.0", BROKEN)
    tracing.flush()
    return runs


@pytest.fixture
def failed_task(project):
    """The id of a task that failed at step 3, with its agent named in checkrein.toml."""
    (project / "parcels.py").write_text(PARCELS)
    (project / "checkrein.toml").write_text('[targets]\nparcels = "parcels.py:agent"\n')
    result = runpy.run_path("parcels.py")["agent"].run("Where is parcel 7?")
    tracing.flush()
    return result.trace_id


@pytest.fixture
def markup():
    """Text that a careless page would draw, or fetch an image for."""
    return MARKUP


@pytest.fixture
def marked_up_views():
    """Views of a task that has that text wherever users' text can be."""
    model = ScriptedModel([MARKUP], name="gpt-4o-mini")
    result = Agent("support", instructions="Help.", model=model).run(MARKUP, user=MARKUP, metadata={"note": MARKUP})
    asks = ScriptedModel([ScriptedModel.call("refund", order_id=MARKUP, amount=20)], name="gpt-4o-mini")
    shop(model=asks).run(MARKUP, user=MARKUP)
    tracing.score(MARKUP, 1, trace_id=result.trace_id, comment=MARKUP)
    tracing.flush()
    for name, value in ((MARKUP, 0), ("plain", 1)):
        trial = Trial(MARKUP, 0, {MARKUP: value}, input=MARKUP, output=MARKUP, trace_id=result.trace_id, cost_usd=1)
        store(Run(RunInfo(name, [MARKUP], time.time_ns()), [trial]))
    use(PromptRegistry).add(Prompt("support", "1.0.0", template=MARKUP))
    keep(task(1, start=time.time_ns(), status_code=STATUS_ERROR, status_message=MARKUP))
    draw_sample(MARKUP, ["plain"])
    register("till")
    use(Rollouts).rollback(use(Rollouts).start("till@1.1.0", RolloutPlan()).rollout.id, MARKUP, MARKUP)
    return [
        *({"page": page} for page in ("overview", "traces", "runs", "compare", "prompts")),
        {"page": "run", "name": MARKUP},
        {"page": "trace", "id": result.trace_id},
        {"page": "replay", "id": result.trace_id},
        {"page": "diff", "id": result.trace_id, "other": trace_id(1)},
        {"page": "review"},
        {"page": "label"},
        {"page": "rollouts"},
        {"page": "sql", "query": "SELECT input FROM traces"},
        {"page": "cost", "by": "user"},
    ]
