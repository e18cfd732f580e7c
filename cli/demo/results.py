"""What `checkrein demo` prints: the comparison, the rollouts' decisions, and the commands to try next."""

from collections.abc import Sequence

from ...evals import Comparison
from ...evals.reports.figures import cost_text
from ...rollouts import RolloutStatus
from ...rollouts.report import headline, to_document
from ..output import print_json, show
from . import shop


def print_results(comparison: Comparison, rollouts: Sequence[RolloutStatus] = (), *, as_json: bool) -> None:
    """Print the comparison of the support agent's prompts, and the final status of each rollout in `rollouts`."""
    if as_json:
        return print_json(comparison.to_dict() | {"rollouts": list(map(to_document, rollouts))})
    show("", comparison, "", _cost(comparison), "")
    for status in rollouts:
        show(headline(status), *(f"  {decision.reason}" for decision in status.decisions), "")
    return show(_next_steps(comparison, rollouts))


def _cost(comparison: Comparison) -> str:
    runs = comparison.baseline, comparison.candidate
    costs = (f"{cost_text(run.cost.total_usd, run.cost.notes)} for {run.name}" for run in runs)
    return f"Cost of {len(runs[0].trials):,} trials each: {' and '.join(costs)}."


def _next_steps(comparison: Comparison, rollouts: Sequence[RolloutStatus]) -> str:
    before, after = comparison.baseline.name, comparison.candidate.name
    old, new = (name.partition("+")[0] for name in (before, after))  # a run's name may end in +MODEL
    steps = {f"demo prompts diff {old} {new}": "what changed in the prompt"}
    if comparison.regressed and (trace_id := comparison.changes[0].candidate_trial.trace_id):
        steps[f"demo trace {trace_id[:12]}"] = f"{comparison.regressed[0]}, which got worse, step by step"
    if rollouts:
        steps |= {
            f"demo rollout status {rollouts[-1].rollout.candidate_ref}": "the evidence behind the last decision",
            "demo problems --since 14d": "what goes wrong in production",
            "demo cost --by release": "which release caused the spike in cost",
        }
    else:
        steps[f"demo cost --run {after} --by meta.topic"] = "where the money went"
    steps |= {
        f"demo compare {before} {after} --gate": "the verdict as an exit status, for CI",
        "init my-agent": "a small project of your own",
    }
    width = max(map(len, steps))
    lines = [f"  checkrein {step:{width}}  # {why}" for step, why in steps.items()]
    if comparison.regressed:
        allowed = " ".join(f"--allow {tool}" for tool in shop.agent.write_tools())
        lines.append(f"  checkrein demo blame {before} {after} {allowed}  # which edit made cases worse")
    apart = "The demo's data is kept apart from yours. `checkrein demo COMMAND` runs any command on it."
    return "\n".join([f"{apart} Try next:", *lines])
