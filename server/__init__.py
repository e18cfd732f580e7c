"""The process behind `checkrein serve`.

Start at `serve.py`, which sets the process up, and `routes.py`, which lists the HTTP routes. Then:

- `otlp.py`, `scores_api.py` and `prompts_api.py` serve agents in any language.
- `services.py` lists the services that a remote backend may call. Add a new service there.
- `rest_app.py` serves the REST routes: `tasks_api/` for hosted agents, and `read_api/` for stored data.
- `mcp_api/` is `checkrein mcp`, a separate process that serves a coding assistant. It shares `selection.py` and
  `readings.py` with `read_api/`.
- `access.py`, `limits.py` and `errors.py` apply to every request, through `context.py`.
- `metrics.py` builds /metrics, and `jobs.py` lists the periodic jobs.
- `destination.py` is where the routes store data: a workspace, or ClickHouse alone with `ingest_only.py`.
- `project_admin.py` creates, backs up and deletes projects. `context.py` puts each request in its key's project.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
