"""What a large run will cost, from its first trials."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.display import duration, plural
from ..figures import cost_text
from .bench import Attempt

LARGE_RUN = 200  # trials
SAMPLE = 20


@dataclass(frozen=True)
class RunEstimate:
    sampled: int
    trials: int  # still to run, as are the cost and the time
    cost_usd: float | None
    notes: list[str]
    seconds: float

    def __str__(self) -> str:
        cost = f"about {cost_text(self.cost_usd, self.notes)}" if self.cost_usd is not None else "an unknown amount"
        time = f"{self.seconds / 60:,.0f} min" if self.seconds > 120 else duration(self.seconds * 1000)
        first = plural(self.sampled, "trial")
        return f"Going by the first {first}, the other {self.trials:,} will cost {cost} and take about {time}."


def estimate_run(sample: Sequence[Attempt], remaining: int, concurrency: int, rpm: float | None) -> RunEstimate:
    made = [attempt for attempt in sample if attempt.trial.outcome != "missing"]
    traces = [trace for attempt in made for trace in attempt.traces]
    sources = {span.cost_source for trace in traces for span in trace.spans}
    costs = [trace.priced_usd for trace in traces if trace.priced_usd is not None]
    scale = remaining / max(len(made), 1)
    busy = sum(attempt.trial.latency_ms or 0 for attempt in made) / 1000 / concurrency
    paced = sum(len(trace.model_calls) for trace in traces) * 60 / rpm if rpm else 0
    cost = sum(costs) * scale if costs and "unpriced" not in sources else None
    notes: list[str] = [source for source in ("inexact", "simulated") if source in sources]
    return RunEstimate(len(sample), remaining, cost, notes, max(busy, paced) * scale)
