"""The Streamlit dashboard. Pages call the services below and draw the results: they hold no SQL and no statistics.

- `launch` starts the dashboard in a `child` process, where Streamlit runs `app.draw` for each view.
- `pages/` has one module per page, and `panels/` has the sections that several pages share.
- `markup`, `elements`, `charts` and `filters` are the building blocks. `view` reads and builds URLs.
- `access` handles sign-in, `actions` the buttons that change things, and `live` automatic refresh.

To add a page, write a module with a `draw()` function in `pages/`, and list it in `app.PAGES`.
"""

from .launch import HOST, KEYS_VARIABLE, SCRIPT, Dashboard, is_port_free, run_dashboard

__all__ = ["HOST", "KEYS_VARIABLE", "SCRIPT", "Dashboard", "is_port_free", "run_dashboard"]
