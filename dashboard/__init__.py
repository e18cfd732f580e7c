"""The Streamlit dashboard. Pages call checkrein's services and draw the results: they hold no SQL and no statistics.

- `launch` starts the dashboard in a `child` process, where Streamlit runs `app.draw` for each view.
- `pages/` has one module per page. `panels/` has sections of pages, many of which several pages share.
- `markup`, `elements`, `charts` and `filters` are the building blocks. `view` reads and builds URLs.
- `actions` handles the buttons that change stored data, and `downloads` handles download buttons. `live` refreshes a
  page automatically.
- `access` checks whether a visitor may see a page. `gate` checks plain HTTP requests, such as downloads. Both look up
  the visitor's session in `sessions`.
- A session starts when a visitor enters an API key, or signs in through OpenID Connect. `sign_in_routes` has the HTTP
  routes for signing in and out, `openid` talks to the OpenID provider, and `people` works out a person's roles.

To add a page, write a module with a `draw()` function in `pages/`, and list it in `app.PAGES`.
"""

from .launch import HOST, KEYS_VARIABLE, SCRIPT, Dashboard, is_port_free, run_dashboard

__all__ = ["HOST", "KEYS_VARIABLE", "SCRIPT", "Dashboard", "is_port_free", "run_dashboard"]
