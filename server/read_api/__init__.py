"""The read API: traces, scores, cost, runs, comparisons, rollouts and problems.

- `routes.py` has the routes, and `paging.py` splits their results into pages.
- `trace_models.py`, `run_models.py`, `rollout_models.py` and `problem_models.py` have the pydantic models of the
  responses. Clients rely on these models, so a field may be added, but never removed, renamed or given another type or
  meaning. `fields.py` has the parts that the models share.
"""

from .routes import router

__all__ = ["router"]
