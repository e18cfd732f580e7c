"""Plan and execute: make a plan, carry out its first step, and plan the rest again from the result."""

from ..loop import react
from ..scope import Scope
from .primitives import decide, draft, tell

PLAN = """Plan the task above as a few short steps, {steps} at most. Do not carry any out yet. Your tools will be:
{tools}
Reply with JSON: {{"steps": ["..."]}}"""
STEP = "The plan: {plan}\nCarry out only its next step, and say what came of it: {step}"
REPLAN = """These steps of the plan were left: {left}
Given what has happened, which steps are needed now? Change the plan if a step failed or showed something new.
Reply with JSON: {{"steps": ["..."]}}. The list is empty if only the final answer is left."""
FINISH = "Now finish the task, and give your final answer in the form that was asked for."


async def plan(scope: Scope, *, steps: int = 6) -> str:
    """Make a plan, carry out at most `steps` steps, and then answer. Revise the remaining plan between steps."""
    from .schemas import Plan

    tools = "\n".join(f"- {spec.name}: {spec.description}" for spec in scope.specs) or "none"
    remaining = (await decide(scope, PLAN.format(steps=steps, tools=tools), Plan)).steps
    for taken in range(1, steps + 1):
        if not remaining:
            break
        await draft(scope, STEP.format(plan="; ".join(remaining), step=remaining[0]))
        if taken < steps:
            remaining = (await decide(scope, REPLAN.format(left="; ".join(remaining[1:]) or "none"), Plan)).steps
    tell(scope, FINISH)
    return await react(scope)
