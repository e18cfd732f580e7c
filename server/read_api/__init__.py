"""The read API: traces, scores, cost, runs, comparisons, rollouts and problems.

- `routes.py` has the routes, and `paging.py` their cursors.
- `trace_models.py`, `run_models.py`, `rollout_models.py` and `problem_models.py` are the responses. Clients rely on
  them, so a field may be added, but never removed, renamed or given another type or meaning. `fields.py` has the parts
  that they share.
"""

from .routes import router

__all__ = ["router"]
