"""The Streamlit dashboard. Pages call the services below and draw the results: they hold no SQL and no statistics.

- `launch` starts the dashboard in a `child` process, where Streamlit runs `app.draw` for each view.
- `pages/` has one module per page, and `panels/` has the sections that several pages share.
- `markup`, `elements`, `charts` and `filters` are the building blocks. `view` reads and builds URLs.
- `actions` handles the buttons that change things, `downloads` those that give a file, and `live` automatic refresh.
- `access` admits a visitor to a page, and `gate` to anything else. Both use the `sessions` that an API key or
  `sign_in_routes` started. `openid` talks to the OpenID provider, and `people` applies the roles.

To add a page, write a module with a `draw()` function in `pages/`, and list it in `app.PAGES`.
"""

from .launch import HOST, KEYS_VARIABLE, SCRIPT, Dashboard, is_port_free, run_dashboard

__all__ = ["HOST", "KEYS_VARIABLE", "SCRIPT", "Dashboard", "is_port_free", "run_dashboard"]
