"""What agents ask and tell about live traffic."""

import time
from dataclasses import dataclass, field

from ...core.backend import Service, operation
from ..prompts.prompt import Prompt
from ..prompts.registry import PRODUCTION, find_prompt, split_ref
from .arms import Assignment, is_canary
from .record import Rollout, running_rollout


@dataclass(frozen=True)
class VersionRoute:
    """What a version or a label stands for now, and the rollout that is running against it."""

    prompt: Prompt
    rollout: Rollout | None = None
    candidate: Prompt | None = None
    allow_hosts: list[str] = field(default_factory=list)  # that the rollout's shadows may connect to

    @property
    def tag(self) -> str:
        return self.prompt.version + (f" {self.rollout.id} {self.rollout.share}" if self.rollout else "")


class Traffic(Service):
    @operation("ingest", "read")
    def route(self, ref: str) -> VersionRoute:
        with self.catalog.read() as db:
            prompt = find_prompt(db, ref)
            rollout = running_rollout(db, prompt.name) if split_ref(ref)[1] == PRODUCTION else None
            if rollout is None or rollout.baseline != prompt.version:
                return VersionRoute(prompt)
            query = "SELECT value FROM rollouts, json_each(plan, '$.allow_hosts') WHERE rollouts.id = ?"
            hosts = [host for (host,) in db.execute(query, (rollout.id,))] if rollout.mode == "shadow" else []
            return VersionRoute(prompt, rollout, find_prompt(db, rollout.candidate_ref), hosts)

    @operation("ingest", "read")
    def changed_route(self, ref: str, tag: str) -> VersionRoute | None:
        """None if the route still has this tag."""
        route = self.route(ref)
        return None if route.tag == tag else route

    @operation("ingest")
    def record(self, assignments: list[Assignment]) -> None:
        """Keep those assignments that the rollout could have made: at a share that it has had, in the unit's own arm.

        A second copy changes nothing. An agent's clock may be wrong, so deadlines count from the arrival.
        """
        now = time.time_ns()
        with self.catalog.write() as db:
            db.executemany(
                """
                INSERT OR IGNORE INTO assignments (trace_id, rollout, unit, canary, share, time_ns, arrived_ns)
                SELECT :trace_id, id, :unit, :canary, :share, :time_ns, :now FROM rollouts
                WHERE id = :rollout AND state = 'running' AND :share <= share
                    AND EXISTS (SELECT 1 FROM json_each(plan, '$.shares') WHERE abs(value - :share) < 1e-12)
                """,
                [
                    vars(each) | {"time_ns": min(each.time_ns, now), "now": now}
                    for each in assignments
                    if each.time_ns > 0 and each.canary == is_canary(each.rollout, each.unit, each.share)
                ],
            )
