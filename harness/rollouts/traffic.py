"""What agents ask and tell about live traffic."""

import time
from dataclasses import dataclass

from ...core.backend import Service, operation
from ..prompts.prompt import Prompt
from ..prompts.registry import PRODUCTION, find_prompt, split_ref
from .arms import Assignment
from .record import Rollout, running_rollout


@dataclass(frozen=True)
class Route:
    """What a version or a label stands for now, and the rollout that is running against it."""

    prompt: Prompt
    rollout: Rollout | None = None
    candidate: Prompt | None = None

    @property
    def tag(self) -> str:
        return self.prompt.version + (f" {self.rollout.id} {self.rollout.share}" if self.rollout else "")


class Traffic(Service):
    @operation("ingest", "read")
    def route(self, ref: str) -> Route:
        with self.catalog.read() as db:
            prompt = find_prompt(db, ref)
            rollout = running_rollout(db, prompt.name) if split_ref(ref)[1] == PRODUCTION else None
            if rollout is None or rollout.baseline != prompt.version:
                return Route(prompt)
            return Route(prompt, rollout, find_prompt(db, rollout.candidate_ref))

    @operation("ingest", "read")
    def changed_route(self, ref: str, tag: str) -> Route | None:
        """None if the route still has this tag."""
        route = self.route(ref)
        return None if route.tag == tag else route

    @operation("ingest")
    def record(self, assignments: list[Assignment]) -> None:
        """A second copy changes nothing. An agent's clock may be wrong, so deadlines count from the arrival."""
        now = time.time_ns()
        with self.catalog.write() as db:
            db.executemany(
                """
                INSERT OR IGNORE INTO assignments (trace_id, rollout, unit, canary, share, time_ns, arrived_ns)
                SELECT ?, id, ?, ?, ?, ?, ? FROM rollouts WHERE id = ? AND state = 'running'
                """,
                [
                    (each.trace_id, each.unit, each.canary, each.share, min(each.time_ns, now), now, each.rollout)
                    for each in assignments
                    if 0 < each.share < 1 and each.time_ns > 0
                ],
            )
